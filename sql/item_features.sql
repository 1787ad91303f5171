-- What tomorrow's requests see of each item: neighbours, statistics and attributes.
WITH statistics AS (
    SELECT id AS item_id, sum(impressions) AS impressions, sum(clicks) AS clicks
    FROM counts
    WHERE entity = 'item' AND page_day > $day - $days
    GROUP BY id
),

overall AS (
    SELECT sum(clicks) / sum(impressions) AS ctr FROM statistics
),

neighborhoods AS (
    SELECT item_id, list_sort(list({ 'rank': rank, 'id': neighbor_id, 'weight': weight })) AS ranked
    FROM neighbors
    GROUP BY item_id
)

SELECT
    $day + 1 AS serves_day,
    $day_end AS valid_from,
    item_id,
    coalesce([neighbor.id FOR neighbor IN ranked], []) AS neighbors,
    coalesce([neighbor.weight FOR neighbor IN ranked], []) AS neighbor_weights,
    coalesce(impressions, 0) AS item_impressions,
    coalesce(clicks, 0) AS item_clicks,
    (item_clicks + $smoothing * overall.ctr) / (item_impressions + $smoothing) AS item_ctr,
    coalesce(categories, MAP {}) AS item_categories,
    coalesce(numbers, MAP {}) AS item_numbers
FROM statistics
FULL JOIN neighborhoods USING (item_id)
FULL JOIN items USING (item_id)
CROSS JOIN overall
ORDER BY item_id

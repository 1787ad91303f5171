-- What tomorrow's requests see of each item: neighbours, statistics and attributes.
/*
stage = "features"
reads = { counts = "window", neighbors = "D", items = "snapshot" }
gives = """
    serves_day VARCHAR, valid_from TIMESTAMPTZ, item_id VARCHAR, neighbors VARCHAR[], neighbor_weights BIGINT[],
    item_impressions BIGINT, item_clicks BIGINT, item_ctr DOUBLE,
    item_categories MAP(VARCHAR, VARCHAR), item_numbers MAP(VARCHAR, DOUBLE)"""
parameters = { days = "graph.days", smoothing = "features.smoothing" }
freezes = true
serves_next_day = true
slicing = { table = "neighbors", key = "item_id", row_bytes = 400, shared = "parts/overall" }
*/
WITH their_counts AS (
    SELECT * FROM counts WHERE entity = 'item' AND in_slice(id)
),

statistics AS ({{ parts/statistics }}),

neighborhoods AS (
    SELECT item_id, list_sort(list({ 'rank': rank, 'id': neighbor_id, 'weight': weight })) AS ranked
    FROM neighbors
    WHERE in_slice(item_id)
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
    coalesce(ctr, (SELECT ctr FROM statistics WHERE id IS NULL)) AS item_ctr,
    coalesce(categories, MAP {}) AS item_categories,
    coalesce(numbers, MAP {}) AS item_numbers
FROM (SELECT id AS item_id, impressions, clicks, ctr FROM statistics WHERE id IS NOT NULL)
FULL JOIN neighborhoods USING (item_id)
FULL JOIN (SELECT * FROM items WHERE in_slice(item_id)) USING (item_id)
ORDER BY item_id

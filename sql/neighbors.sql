-- Each item's heaviest neighbours over the window that ends today.
WITH summed AS (
    SELECT item_id, neighbor_id, sum(weight)::BIGINT AS weight
    FROM edges
    GROUP BY item_id, neighbor_id
),

both_ways AS (
    SELECT item_id, neighbor_id, weight FROM summed
    UNION ALL
    SELECT neighbor_id, item_id, weight FROM summed
)

SELECT item_id, neighbor_id, weight, row_number() OVER (PARTITION BY item_id ORDER BY weight DESC, neighbor_id) AS rank
FROM both_ways
QUALIFY rank <= $neighbors

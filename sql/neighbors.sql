-- Each item's heaviest neighbours over the window that ends today.
WITH summed AS (
    SELECT item_id, neighbor_id, sum(weight)::BIGINT AS weight
    FROM edges
    WHERE in_slice(item_id)
    GROUP BY item_id, neighbor_id
)

SELECT item_id, neighbor_id, weight, row_number() OVER (PARTITION BY item_id ORDER BY weight DESC, neighbor_id) AS rank
FROM summed
QUALIFY rank <= $neighbors

-- An item's neighbours, their top few neighbours, and the edges within the first hop.
WITH first_hop AS (
    SELECT item_id, neighbor_id, weight, rank FROM neighbors WHERE item_id = $item AND rank <= $first
)

SELECT 1 AS hop, * FROM first_hop
UNION ALL
SELECT 2, item_id, neighbor_id, weight, rank
FROM neighbors
WHERE item_id IN (SELECT neighbor_id FROM first_hop) AND neighbor_id <> $item AND rank <= $second
ORDER BY hop, rank, item_id

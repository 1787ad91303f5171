-- Each item's heaviest neighbours over the window that ends today.
-- Daily edges are summed directly: nearly three in four are distinct, so stored weekly sums would save little.
/*
stage = "graph"
reads = { edges = "window" }
gives = "item_id VARCHAR, neighbor_id VARCHAR, weight BIGINT, rank INTEGER"
parameters = { neighbors = "graph.neighbors" }
freezes = true
slicing = { table = "edges", key = "item_id", row_bytes = 300 }
*/
WITH summed AS (
    -- Doubles are exact for counts, and quicker to add than the 128-bit integers that DuckDB uses for integer sums.
    SELECT item_id, neighbor_id, sum(weight::DOUBLE)::BIGINT AS weight
    FROM edges
    WHERE in_slice(item_id)
    GROUP BY item_id, neighbor_id
),

-- Most edges weigh 1, and need not be ranked where an item has enough that weigh more.
crowded AS (
    SELECT item_id FROM summed WHERE weight > 1 GROUP BY item_id HAVING count(*) >= $neighbors
),

contenders AS (
    SELECT item_id, neighbor_id, weight FROM summed WHERE weight > 1
    UNION ALL
    SELECT item_id, neighbor_id, weight FROM summed ANTI JOIN crowded USING (item_id) WHERE weight = 1
)

SELECT item_id, neighbor_id, weight, row_number() OVER (PARTITION BY item_id ORDER BY weight DESC, neighbor_id) AS rank
FROM contenders
QUALIFY rank <= $neighbors

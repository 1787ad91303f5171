-- Today's undirected edges, each stored from both ends, so that an item's edges are contiguous.
/*
stage = "graph"
reads = { sessions = "D" }
gives = "item_id VARCHAR, neighbor_id VARCHAR, weight BIGINT"
parameters = { window = "graph.window", user_cap = "graph.user_cap" }
row_group_rows = 32_768
*/
WITH reaching_back AS (
    SELECT user_id, session, item_id, unnest(range(greatest(1, step - $window), step)) AS step
    FROM sessions
),

pairs AS (
    SELECT
        user_id,
        least(later.item_id, earlier.item_id) AS item_id,
        greatest(later.item_id, earlier.item_id) AS neighbor_id
    FROM reaching_back AS later
    INNER JOIN sessions AS earlier USING (user_id, session, step)
    WHERE later.item_id <> earlier.item_id
),

capped AS (
    SELECT item_id, neighbor_id, least(count(*), $user_cap) AS weight
    FROM pairs
    GROUP BY user_id, item_id, neighbor_id
),

summed AS (
    SELECT item_id, neighbor_id, sum(weight)::BIGINT AS weight
    FROM capped
    GROUP BY item_id, neighbor_id
)

SELECT item_id, neighbor_id, weight FROM summed
UNION ALL
SELECT neighbor_id, item_id, weight FROM summed
ORDER BY item_id

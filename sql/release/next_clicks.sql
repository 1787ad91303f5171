-- A sample of today's clicks by returning users: the item, its row in `items`, and the edges of the user's history.
WITH sampled AS (
    FROM (SELECT DISTINCT user_id, item_id FROM behaviour WHERE day = $day)
    SEMI JOIN (FROM behaviour WHERE day < $day) USING (user_id)
    ORDER BY hash(user_id, item_id)
    LIMIT $clicks
),

history AS (
    SELECT user_id, item_id
    FROM behaviour
    SEMI JOIN sampled USING (user_id)
    WHERE day < $day
    QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY event_time DESC, item_id) <= $history
),

edges AS (
    SELECT user_id, list((coalesce(neighbors, []), coalesce(neighbor_weights, [])) ORDER BY item_id) AS edges
    FROM history
    LEFT JOIN item_features USING (item_id)
    GROUP BY user_id
)

SELECT item_id, items.rowid, edges
FROM sampled
INNER JOIN items USING (item_id)
INNER JOIN edges USING (user_id)

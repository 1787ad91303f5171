-- The whole graph from the window's clicks, by Coclick's default rules.
WITH ordered AS (
    SELECT
        user_id,
        event_time::DATE AS day,
        item_id,
        string_split(query, ' ') AS terms,
        string_split(lag(query) OVER by_time, ' ') AS previous_terms,
        event_time - lag(event_time) OVER by_time AS gap,
        row_number() OVER by_time AS step
    FROM since('behaviour', getvariable('first_day'))
    WINDOW by_time AS (PARTITION BY user_id, event_time::DATE ORDER BY event_time, item_id, request_id)
),

sessions AS (
    SELECT
        user_id,
        day,
        item_id,
        step,
        count(*) FILTER (
            gap > INTERVAL 30 MINUTE
            OR len(list_intersect(terms, previous_terms)) < 0.3 * list_unique(terms || previous_terms)
        ) OVER (PARTITION BY user_id, day ORDER BY step) AS session
    FROM ordered
),

pairs AS (
    SELECT least(later.item_id, earlier.item_id) AS one, greatest(later.item_id, earlier.item_id) AS other,
        least(count(*), 5) AS weight
    FROM (SELECT * REPLACE (unnest([step - 1, step - 2, step - 3]) AS step) FROM sessions) AS later
    INNER JOIN sessions AS earlier USING (user_id, day, session, step)
    WHERE later.item_id <> earlier.item_id
    GROUP BY user_id, day, one, other
),

edges AS (
    SELECT one, other, sum(weight)::BIGINT AS weight FROM pairs GROUP BY one, other
),

nearest AS (
    SELECT one AS item_id, min({ 'lightness': -weight, 'id': other }, 20) AS ranked
    FROM (FROM edges UNION ALL SELECT other, one, weight FROM edges)
    GROUP BY one
)

SELECT item_id, [each.id FOR each IN ranked] AS neighbors, [-each.lightness FOR each IN ranked] AS neighbor_weights
FROM nearest

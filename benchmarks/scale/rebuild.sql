-- The neighbour table from a whole window of clicks, as one would write it without stored edges.
-- DuckDB and Spark both run it; rebuild.py fills in the placeholders.
WITH queries AS (
    SELECT query, {terms} AS terms
    FROM (SELECT DISTINCT query FROM behaviour)
),

ordered AS (
    SELECT
        day,
        user_id,
        item_id,
        terms,
        lag(terms) OVER by_time AS previous_terms,
        event_time > lag(event_time) OVER by_time + INTERVAL {session_gap_minutes} MINUTES AS after_gap,
        row_number() OVER by_time AS step
    FROM behaviour
    LEFT JOIN queries USING (query)
    WHERE user_id IS NOT NULL
    WINDOW by_time AS (PARTITION BY day, user_id ORDER BY event_time, item_id, request_id NULLS FIRST)
),

compared AS (
    SELECT *, {size}(terms) AS these, {size}(previous_terms) AS those, {size}(array_intersect(terms, previous_terms)) AS shared
    FROM ordered
),

sessions AS (
    SELECT
        day,
        user_id,
        item_id,
        step,
        sum(CASE
            WHEN after_gap THEN 1
            WHEN these > 0 AND those > 0 AND shared / (these + those - shared) < {query_similarity} THEN 1
            ELSE 0
        END) OVER (PARTITION BY day, user_id ORDER BY step ROWS UNBOUNDED PRECEDING) AS session
    FROM compared
),

reaching_back AS (
    SELECT day, user_id, item_id, {earlier_items} AS earlier
    FROM sessions
    WINDOW in_session AS (PARTITION BY day, user_id, session ORDER BY step)
),

pairs AS (
    SELECT day, user_id, least(item_id, other) AS item_id, greatest(item_id, other) AS neighbor_id
    FROM (SELECT day, user_id, item_id, {unnest}(earlier) AS other FROM reaching_back)
    WHERE other <> item_id
),

capped AS (
    SELECT item_id, neighbor_id, least(count(*), {user_cap}) AS weight
    FROM pairs
    GROUP BY day, user_id, item_id, neighbor_id
),

summed AS (
    SELECT item_id, neighbor_id, sum(weight)::BIGINT AS weight
    FROM capped
    GROUP BY item_id, neighbor_id
),

both_ways AS (
    SELECT item_id, neighbor_id, weight FROM summed
    UNION ALL
    SELECT neighbor_id, item_id, weight FROM summed
),

ranked AS (
    SELECT *, row_number() OVER (PARTITION BY item_id ORDER BY weight DESC, neighbor_id) AS rank
    FROM both_ways
)

SELECT * FROM ranked WHERE rank <= {neighbors}

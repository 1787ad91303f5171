-- Each user's clicks of today in order, numbered by session. No session runs past midnight.
/*
stage = "graph"
reads = { behaviour = "D" }
gives = "user_id VARCHAR, session INTEGER, step INTEGER, item_id VARCHAR"
[parameters]
gap_minutes = "graph.session_gap_minutes"
query_similarity = "graph.query_similarity"
unspaced = "terms.UNSPACED"
separators = "terms.SEPARATORS"
*/
WITH queries AS (
    SELECT
        query,
        list_distinct(list_filter(
            regexp_split_to_array(regexp_replace(lower(query), $unspaced, ' \1 ', 'g'), $separators),
            lambda term: term <> ''
        )) AS terms
    FROM (SELECT DISTINCT query FROM behaviour)
),

ordered AS (
    SELECT
        user_id,
        item_id,
        event_time,
        terms,
        row_number() OVER by_time AS step,
        lag(event_time) OVER by_time AS previous_time,
        lag(terms) OVER by_time AS previous_terms
    FROM behaviour
    LEFT JOIN queries USING (query)
    WHERE user_id IS NOT NULL
    WINDOW by_time AS (PARTITION BY user_id ORDER BY event_time, item_id, request_id NULLS FIRST)
),

compared AS (
    SELECT *, len(list_intersect(terms, previous_terms)) AS shared FROM ordered
),

breaks AS (
    SELECT
        *,
        CASE
            WHEN event_time > previous_time + to_minutes($gap_minutes) THEN 1
            WHEN
                len(terms) > 0 AND len(previous_terms) > 0
                AND shared / (len(terms) + len(previous_terms) - shared) < $query_similarity
                THEN 1
            ELSE 0
        END AS starts_session
    FROM compared
)

SELECT user_id, 1 + sum(starts_session) OVER (PARTITION BY user_id ORDER BY step) AS session, step, item_id
FROM breaks

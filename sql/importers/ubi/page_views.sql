-- A query's page is its impressions, or its hits if it has none.
WITH impressions AS (
    SELECT
        request_id,
        user_id,
        event_time,
        item_id,
        -- Each application counts from 0 or from 1. An impression with only x and y is numbered by its order.
        coalesce(
            raw_position + (min(raw_position) OVER (PARTITION BY application) = 0)::INTEGER,
            row_number() OVER (PARTITION BY request_id ORDER BY parsed_time, ordinal)
        ) AS position,
        query,
        ordinal
    FROM records
    WHERE outcome = 'page_views' AND kind <> 'query'
),

listed AS (
    SELECT request_id, user_id, event_time, unnest(hits), generate_subscripts(hits, 1), query, ordinal
    FROM records
    WHERE outcome = 'page_views' AND kind = 'query'
)

SELECT * EXCLUDE (ordinal) FROM (FROM impressions UNION ALL FROM listed) ORDER BY ordinal, position

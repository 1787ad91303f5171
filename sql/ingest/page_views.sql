-- A request keeps one row per item: its smallest position, and the time, user and query of its earliest row.
-- Minima give the same result whatever order the rows were delivered in.
WITH merged AS (
    SELECT
        request_id,
        item_id,
        min(position) AS position,
        min({ 'time': event_time, 'user_id': user_id, 'query': query }) AS earliest,
        min(coalesce(context_only, false)) AS context_only,
        min(delivery) AS delivery
    FROM repeats
    GROUP BY request_id, item_id
)

SELECT
    request_id,
    earliest.user_id,
    earliest.time AS event_time,
    earliest.query,
    item_id,
    position,
    context_only,
    delivery
FROM merged

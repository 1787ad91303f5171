-- The inputs of the samples query that make each lookup a page. All clicks since its release count as today's,
-- and none as a click on that page.
WITH pages AS (
    SELECT
        $day AS day, $day AS page_day, number::VARCHAR AS request_id, user_id, event_time, keys['query'] AS query,
        coalesce(nullif(items, []), ['']) AS item_ids, range(len(item_ids)) AS positions, []::VARCHAR[] AS context_only,
        keys
    FROM lookups
),

behaviour AS (
    SELECT * REPLACE ($day AS day, NULL::VARCHAR AS page_id) FROM later_clicks
)

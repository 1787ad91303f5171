-- The sample that each lookup would produce if it were a page of one item. All clicks since its release count
-- as today's, and none as a click on that page.
WITH pages AS (
    SELECT
        $day AS day, $day AS page_day, number::VARCHAR AS request_id, user_id, event_time, NULL AS query,
        [''] AS item_ids, [1] AS positions, []::VARCHAR[] AS context_only
    FROM lookups
),

behaviour AS (
    SELECT * REPLACE ($day AS day, NULL::VARCHAR AS page_id) FROM later_clicks
)

SELECT * FROM ({{ tables/samples }})
ORDER BY request_id::INTEGER

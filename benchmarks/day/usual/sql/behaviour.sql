-- Today's clicks, each with its query and the other items of its page.
WITH pages AS (
    SELECT request_id, any_value(query) AS query, list(item_id) AS shown FROM today('page_views') GROUP BY request_id
)

SELECT DISTINCT ON (request_id, user_id, item_id, event_time)
    user_id, item_id, event_time, request_id, query, [other FOR other IN shown IF other <> item_id][:10] AS context
FROM today('clicks')
LEFT JOIN pages USING (request_id)

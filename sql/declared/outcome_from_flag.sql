-- The impressions whose flag is set in today's page views or attributed clicks.
WITH flagged AS (
    SELECT pages.page_day, pages.request_id, flagged_views.item_id
    FROM flagged_views
    INNER JOIN pages ON flagged_views.request_id = pages.request_id AND pages.day = $day
    UNION
    SELECT page_day, page_id, behaviour.item_id
    FROM behaviour
    SEMI JOIN flagged_clicks
        ON
            behaviour.item_id = flagged_clicks.item_id AND behaviour.event_time = flagged_clicks.event_time
            AND behaviour.user_id IS NOT DISTINCT FROM flagged_clicks.user_id
            AND behaviour.request_id IS NOT DISTINCT FROM flagged_clicks.request_id
    WHERE attributed
)

SELECT DISTINCT page_day, request_id, user_id, item_id, NULL AS value
FROM flagged
INNER JOIN pages USING (request_id, page_day)
WHERE NOT list_contains(context_only, item_id)

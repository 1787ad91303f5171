-- Today's events of an outcome's own log, each on the page that it is attributed to: the one that it names, or else
-- the user's last page on which they clicked the item, or else their last that showed it.
WITH shown AS (
    SELECT
        request_id AS page_id,
        page_day,
        user_id AS page_user,
        event_time AS page_time,
        unnest([id FOR id IN item_ids IF NOT list_contains(context_only, id)]) AS page_item
    FROM (
        SELECT * FROM pages WHERE user_id IN (SELECT user_id FROM events)
        UNION ALL
        SELECT * FROM pages WHERE request_id IN (SELECT request_id FROM events)
    )
),

matched AS (
    SELECT * FROM events
    INNER JOIN shown ON request_id = page_id AND item_id = page_item
    WHERE event_time >= page_time - to_minutes($attribution_minutes)
    UNION ALL
    SELECT * FROM events
    INNER JOIN shown ON user_id = page_user AND item_id = page_item
    WHERE request_id IS NULL AND event_time >= page_time
),

first_clicks AS (
    SELECT page_id, page_day, item_id AS page_item, min(event_time) AS clicked_at
    FROM behaviour
    WHERE attributed AND item_id IN (SELECT item_id FROM events)
    GROUP BY page_id, page_day, item_id
)

SELECT page_day, page_id AS request_id, page_user AS user_id, item_id, value
FROM matched
LEFT JOIN first_clicks USING (page_id, page_day, page_item)
WHERE event_time <= page_time + to_hours(24 * $window_days)
QUALIFY row_number() OVER (
    PARTITION BY matched.user_id, matched.item_id, matched.event_time, matched.request_id
    ORDER BY coalesce(clicked_at <= event_time, false) DESC, page_time DESC, page_id DESC
) = 1

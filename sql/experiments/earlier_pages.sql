-- Samples with the user's latest earlier pages, newest first, and which of their items were clicked before the
-- cut-off. Only experiments read this; the online store has no earlier pages.
WITH first_clicks AS (
    SELECT page_id AS request_id, page_day, item_id, min(event_time) AS clicked_at
    FROM behaviour
    WHERE attributed
    GROUP BY ALL
),

clicks_by_page AS (
    SELECT request_id, page_day, map(list(item_id), list(clicked_at)) AS clicked_at, min(clicked_at) AS first_click
    FROM first_clicks
    GROUP BY ALL
),

seen AS (
    SELECT
        user_id,
        event_time,
        item_ids[1:$page_items] AS item_ids,
        clicked_at,
        row_number() OVER (PARTITION BY user_id ORDER BY event_time, request_id) AS step
    FROM pages
    LEFT JOIN clicks_by_page USING (request_id, page_day)
    SEMI JOIN samples USING (user_id)
    WHERE page_day = day
),

cut_offs AS (
    SELECT
        request_id,
        user_id,
        CASE WHEN $freshness = 'realtime' THEN least(event_time, first_click) ELSE $day_start END AS cut_off
    FROM samples
    LEFT JOIN (FROM clicks_by_page WHERE page_day = $day) USING (request_id)
),

lookback_steps AS (
    SELECT request_id, cut_offs.user_id, cut_off, unnest(range(step, greatest(0, step - $pages), -1)) AS step
    FROM cut_offs
    ASOF JOIN (SELECT user_id, event_time, max(step) AS step FROM seen GROUP BY ALL) AS steps
        ON cut_offs.user_id = steps.user_id AND cut_off > steps.event_time
),

earlier AS (
    SELECT
        request_id,
        list(item_ids ORDER BY step DESC) AS earlier_items,
        list([coalesce(clicked_at[item_id] < cut_off, false) FOR item_id IN item_ids] ORDER BY step DESC)
            AS earlier_clicks
    FROM lookback_steps
    INNER JOIN seen USING (user_id, step)
    GROUP BY request_id
)

SELECT samples.*, coalesce(earlier_items, []) AS earlier_items, coalesce(earlier_clicks, []) AS earlier_clicks
FROM samples
LEFT JOIN earlier USING (request_id)
ORDER BY event_time, request_id

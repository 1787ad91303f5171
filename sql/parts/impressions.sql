-- The impressions of the pages that were shown or clicked today, and each one's first click.
WITH active AS (
    SELECT request_id, page_day FROM pages WHERE day = $day
    UNION
    SELECT page_id, page_day FROM behaviour WHERE day = $day AND attributed
),

impressions AS (
    SELECT request_id, page_day, user_id, item_id, min(day) AS shown_on
    FROM (
        SELECT
            day,
            request_id,
            page_day,
            user_id,
            unnest([id FOR id IN item_ids IF NOT list_contains(context_only, id)]) AS item_id
        FROM pages
        SEMI JOIN active USING (request_id, page_day)
    )
    GROUP BY request_id, page_day, user_id, item_id
),

first_clicks AS (
    SELECT page_id AS request_id, page_day, item_id, min(day) AS clicked_on
    FROM behaviour
    WHERE attributed
    GROUP BY page_id, page_day, item_id
)

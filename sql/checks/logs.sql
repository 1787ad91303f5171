-- One row that describes today's logs, for Great Expectations to validate. Rates exclude bots.
WITH bots AS ({{ tables/bots }}),

human_clicks AS (
    SELECT * FROM clicks ANTI JOIN bots USING (user_id)
),

shown AS (
    SELECT request_id, user_id, item_id, event_time, true AS is_today FROM page_views
    UNION ALL
    SELECT request_id, user_id, item_id, event_time, false FROM earlier_page_views
),

requests AS (
    SELECT
        request_id,
        count(*) AS items,
        min(user_id) AS user_id,
        min(user_id) <> max(user_id) AS is_shared,
        count(query) > 0 AS has_query,
        min(event_time) AS began,
        min(item_id) AS least_item,
        max(item_id) AS greatest_item
    FROM page_views
    GROUP BY request_id
),

pages AS (
    SELECT * FROM requests ANTI JOIN bots USING (user_id)
),

by_request AS (
    SELECT request_id, user_id, item_id, event_time FROM human_clicks WHERE NOT find_page_by_time
),

by_time AS (
    SELECT user_id, item_id, event_time FROM human_clicks WHERE find_page_by_time
),

-- Each click with each page that it may be on, and the microseconds between them.
pairs AS (
    SELECT
        by_request.request_id,
        by_request.user_id,
        by_request.item_id,
        by_request.event_time,
        epoch_us(by_request.event_time) - epoch_us(CASE WHEN is_today THEN began ELSE shown.event_time END) AS gap
    FROM by_request
    INNER JOIN shown ON by_request.request_id = shown.request_id AND by_request.item_id = shown.item_id
    LEFT JOIN requests ON by_request.request_id = requests.request_id
    UNION ALL
    SELECT
        NULL,
        by_time.user_id,
        by_time.item_id,
        by_time.event_time,
        epoch_us(by_time.event_time) - epoch_us(shown.event_time)
    FROM by_time
    INNER JOIN shown ON by_time.user_id = shown.user_id AND by_time.item_id = shown.item_id
),

joined AS (
    SELECT
        request_id IS NULL AS is_by_time,
        bool_or(abs(gap) <= $attribution_minutes::BIGINT * 60000000 AND (gap >= 0 OR request_id IS NOT NULL)) AS attributed,
        min({ 'distance': abs(gap), 'gap': gap }) AS nearest
    FROM pairs
    GROUP BY request_id, user_id, item_id, event_time
),

median_gaps AS (
    SELECT attributed, nearest.gap / 1000000 AS seconds
    FROM joined
    QUALIFY
        row_number() OVER (PARTITION BY attributed ORDER BY nearest.gap) = (count(*) OVER (PARTITION BY attributed) + 1) // 2
),

-- Copies of an event differ in their ids, by a second or by whole hours, so they share a minute of the hour.
click_copies AS (
    SELECT count(*) AS copies
    FROM human_clicks
    GROUP BY coalesce(user_id, request_id), item_id, epoch_ms(event_time) // 60000 % 60
),

page_copies AS (
    SELECT count(*) AS copies
    FROM pages
    GROUP BY user_id, items, least_item, greatest_item, epoch_ms(began) // 60000 % 60
),

of_joined AS (
    SELECT
        count(*) FILTER (NOT is_by_time) AS joined_clicks,
        count(*) FILTER (is_by_time) AS joined_by_time,
        count(*) AS clicks_with_page,
        count(*) FILTER (attributed) AS attributed_clicks,
        count(*) FILTER (NOT attributed) AS untimely_clicks
    FROM joined
),

of_clicks AS (
    SELECT
        count(*) AS human_clicks,
        count(user_id) AS clicks_with_user_id,
        count(request_id) AS clicks_with_request_id,
        count(query) AS clicks_with_query
    FROM human_clicks
),

of_pages AS (
    SELECT
        count(*) AS pages,
        coalesce(sum(items), 0)::BIGINT AS human_page_views,
        count(*) FILTER (is_shared) AS shared_requests,
        count(user_id) AS pages_with_user_id,
        count(*) FILTER (has_query) AS pages_with_query
    FROM pages
)

SELECT
    (SELECT count(*) FROM clicks) AS clicks,
    (SELECT count(*) FROM page_views) AS page_views,
    (SELECT count(*) FROM candidates) AS candidates,
    (SELECT count(*) FROM quarantine WHERE log = 'clicks') AS clicks_quarantined,
    (SELECT count(*) FROM quarantine WHERE log = 'page_views') AS page_views_quarantined,
    (SELECT count(*) FROM quarantine WHERE log = 'candidates') AS candidates_quarantined,
    (SELECT coalesce(max(items), 0) FROM requests) AS largest_page,
    (SELECT count(*) FROM pages SEMI JOIN candidates USING (request_id)) AS pages_with_candidates,
    (SELECT count(*) FROM by_request) AS clicks_by_request,
    (SELECT count(*) FROM by_time) AS clicks_by_time,
    (SELECT min(seconds) FROM median_gaps WHERE attributed) AS gap_seconds,
    (SELECT min(seconds) FROM median_gaps WHERE NOT attributed) AS untimely_gap_seconds,
    (SELECT count(*) FROM click_copies) AS different_clicks,
    (SELECT count(*) FROM click_copies WHERE copies = 1) AS unrepeated_clicks,
    (SELECT count(*) FROM page_copies) AS different_pages,
    (SELECT count(*) FROM page_copies WHERE copies = 1) AS unrepeated_pages,
    -- Each item counts once per page or user, so that repeated clicks do not move the CTR.
    (SELECT count(DISTINCT (coalesce(request_id, user_id), item_id)) FROM human_clicks) AS distinct_clicks,
    of_clicks.*,
    of_joined.*,
    of_pages.*
FROM of_clicks
CROSS JOIN of_joined
CROSS JOIN of_pages

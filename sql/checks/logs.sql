-- One row that describes today's logs, for Great Expectations to judge. Rates leave bots out.
WITH bots AS (
    SELECT user_id FROM clicks GROUP BY user_id HAVING count(user_id) > $max_user_clicks
),

human_clicks AS (
    SELECT * FROM clicks ANTI JOIN bots USING (user_id)
),

shown AS (
    SELECT request_id, user_id, item_id FROM page_views
    UNION ALL
    SELECT request_id, user_id, item_id FROM earlier_page_views
),

requests AS (
    SELECT request_id, count(*) AS items, min(user_id) AS user_id, count(query) > 0 AS has_query
    FROM page_views
    GROUP BY request_id
),

pages AS (
    SELECT * FROM requests ANTI JOIN bots USING (user_id)
),

by_request AS (
    SELECT request_id, item_id FROM human_clicks WHERE NOT find_page_by_time
),

by_time AS (
    SELECT user_id, item_id FROM human_clicks WHERE find_page_by_time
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
    (SELECT count(*) FROM by_request SEMI JOIN shown USING (request_id, item_id)) AS joined_clicks,
    (SELECT count(*) FROM by_time) AS clicks_by_time,
    (SELECT count(*) FROM by_time SEMI JOIN shown USING (user_id, item_id)) AS joined_by_time,
    -- Each item once a page or a user, so that someone who clicks and clicks again moves no CTR.
    (SELECT count(DISTINCT (coalesce(request_id, user_id), item_id)) FROM human_clicks) AS distinct_clicks,
    of_clicks.*,
    of_pages.*
FROM of_clicks
CROSS JOIN of_pages

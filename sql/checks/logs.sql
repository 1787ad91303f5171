-- One row that describes today's logs, for Great Expectations to judge.
WITH shown AS (
    SELECT request_id, item_id FROM page_views
),

page_sizes AS (
    SELECT count(*) AS items FROM page_views WHERE day = $day GROUP BY request_id
),

with_request AS (
    SELECT request_id, item_id FROM clicks WHERE request_id IS NOT NULL
)

SELECT
    (SELECT count(*) FROM clicks) AS clicks,
    (SELECT count(*) FROM page_views WHERE day = $day) AS page_views,
    (SELECT count(*) FROM candidates) AS candidates,
    (SELECT count(*) FROM quarantine WHERE log = 'clicks') AS clicks_quarantined,
    (SELECT count(*) FROM quarantine WHERE log = 'page_views') AS page_views_quarantined,
    (SELECT count(*) FROM quarantine WHERE log = 'candidates') AS candidates_quarantined,
    (SELECT coalesce(max(items), 0) FROM page_sizes) AS largest_page,
    (SELECT count(*) FROM clicks WHERE NOT find_page_by_time) AS clicks_by_request,
    (SELECT count(*) FROM with_request SEMI JOIN shown USING (request_id, item_id)) AS joined_clicks

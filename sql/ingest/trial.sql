-- What `coclick init` shows of its sample: the staged pages, and the clicks of the hours in which they were shown.
WITH shown AS (
    SELECT DISTINCT ON (request_id, item_id) request_id, user_id, event_time, item_id
    FROM staged_page_views
    WHERE reason IS NULL
),

hours AS (
    SELECT DISTINCT date_trunc('hour', event_time + to_minutes(delay)) AS hour
    FROM shown, unnest([0, $attribution_minutes::BIGINT]) AS delays (delay)
),

clicks AS (
    SELECT DISTINCT request_id, user_id, event_time, item_id, find_page_by_time
    FROM staged_clicks
    WHERE reason IS NULL AND date_trunc('hour', event_time) IN (FROM hours)
),

pairs AS (
    SELECT clicks AS click, shown
    FROM clicks INNER JOIN shown USING (request_id, item_id)
    UNION ALL
    SELECT clicks, shown
    FROM (FROM clicks WHERE find_page_by_time) AS clicks
    ASOF JOIN shown USING (user_id, item_id, event_time)
)

SELECT
    (SELECT count(DISTINCT request_id) FROM shown) AS pages,
    (SELECT count(*) FROM shown) AS impressions,
    (SELECT count(*) FROM clicks) AS clicks,
    count(DISTINCT shown) AS clicked,
    count(DISTINCT click) AS found
FROM pairs
WHERE abs(epoch(click.event_time) - epoch(shown.event_time)) <= 60 * $attribution_minutes::BIGINT

-- What came of one test's answers, for each user. A page is in the test if an answer names its request or, for
-- answers that name none, if its user got one within the attribution time.
WITH mine AS (
    SELECT DISTINCT user_id, request_id, event_time, arm, model FROM answers WHERE test = $test
),

shown AS (
    SELECT day, request_id, user_id, event_time, len(labels) AS impressions, list_sum(labels::INTEGER[]) AS clicks
    FROM samples
    SEMI JOIN mine USING (user_id)
),

answered AS (
    SELECT shown.*, arm, model
    FROM shown
    INNER JOIN mine USING (user_id, request_id)
    WHERE shown.event_time BETWEEN mine.event_time - INTERVAL 12 HOUR AND mine.event_time + INTERVAL 12 HOUR
    UNION ALL
    SELECT shown.*, arm, model
    FROM shown
    ASOF JOIN (FROM mine WHERE request_id IS NULL) AS unnamed
        ON shown.user_id = unnamed.user_id AND shown.event_time + INTERVAL 1 MINUTE >= unnamed.event_time
    WHERE shown.event_time <= unnamed.event_time + to_minutes($attribution_minutes)
),

takings AS (
    SELECT page_day AS day, page_id AS request_id, sum(revenue) AS revenue, sum(order_value) AS order_value
    FROM behaviour
    INNER JOIN clicks
        ON
            behaviour.item_id = clicks.item_id AND behaviour.event_time = clicks.event_time
            AND behaviour.user_id IS NOT DISTINCT FROM clicks.user_id
            AND behaviour.request_id IS NOT DISTINCT FROM clicks.request_id
    WHERE attributed
    GROUP BY page_day, page_id
)

SELECT
    arm,
    model,
    min(day) AS first_day,
    max(day) AS last_day,
    count(*) AS pages,
    sum(impressions)::DOUBLE AS impressions,
    sum(clicks)::DOUBLE AS clicks,
    sum(revenue) AS revenue,
    sum(order_value) AS order_value
FROM (SELECT DISTINCT * FROM answered)
LEFT JOIN takings USING (day, request_id)
GROUP BY arm, model, user_id

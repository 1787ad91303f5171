-- Per-user outcomes of one A/B test. A page is in the test if a logged response has its request id or, for responses
-- without one, if its user got a response within the attribution window.
WITH responses AS (
    SELECT DISTINCT user_id, request_id, event_time, arm, model FROM answers WHERE test = $test
),

shown AS (
    SELECT day, request_id, user_id, event_time, len(labels) AS impressions, list_sum(labels::INTEGER[]) AS clicks
    FROM samples
    SEMI JOIN responses USING (user_id)
),

test_pages AS (
    SELECT shown.*, arm, model
    FROM shown
    INNER JOIN responses USING (user_id, request_id)
    WHERE shown.event_time BETWEEN responses.event_time - INTERVAL 12 HOUR AND responses.event_time + INTERVAL 12 HOUR
    UNION ALL
    SELECT shown.*, arm, model
    FROM shown
    ASOF JOIN (FROM responses WHERE request_id IS NULL) AS no_request
        ON shown.user_id = no_request.user_id AND shown.event_time + INTERVAL 1 MINUTE >= no_request.event_time
    WHERE shown.event_time <= no_request.event_time + to_minutes($attribution_minutes)
),

page_revenue AS (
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
FROM (SELECT DISTINCT * FROM test_pages)
LEFT JOIN page_revenue USING (day, request_id)
GROUP BY arm, model, user_id

-- Each shown item that one shadow model scored, with its label and both scores. A page's response is the last one with
-- its request id or, for responses without one, its user's last within the attribution window.
WITH scored AS (
    FROM responses WHERE shadow = $shadow
),

matched AS (
    SELECT samples.request_id, scored.event_time, items, scores, shadow_scores
    FROM samples
    INNER JOIN scored USING (request_id)
    UNION ALL
    SELECT samples.request_id, no_request.event_time, items, scores, shadow_scores
    FROM samples
    ASOF JOIN (FROM scored WHERE request_id IS NULL) AS no_request
        ON samples.user_id = no_request.user_id AND samples.event_time + INTERVAL 1 MINUTE >= no_request.event_time
    WHERE samples.event_time <= no_request.event_time + to_minutes($attribution_minutes)
),

scores AS (
    SELECT request_id, unnest(items) AS item_id, unnest(scores) AS answering, unnest(shadow_scores) AS shadow
    FROM (FROM matched QUALIFY row_number() OVER (PARTITION BY request_id ORDER BY event_time DESC) = 1)
),

shown AS (
    SELECT
        request_id,
        coalesce(user_id, request_id) AS user_id,
        unnest(item_ids) AS item_id,
        unnest(positions) AS position,
        unnest(labels) AS label
    FROM samples
    SEMI JOIN matched USING (request_id)
)

SELECT DISTINCT * FROM shown INNER JOIN scores USING (request_id, item_id)

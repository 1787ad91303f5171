-- Each event, with its outcome.
WITH parsed AS (
    SELECT
        rowid AS ordinal,
        parse_error,
        lower(clean_text(object ->> 'event')) AS event,
        lower(clean_text(object ->> 'type')) AS action,
        object ->> 'timestamp' AS event_time,
        usual_time(event_time) AS parsed_time,
        json_id(CASE WHEN event = 'ranking' THEN object -> 'id' ELSE object -> 'ranking' END) AS request_id,
        json_id(object -> 'user') AS own_user,
        json_id(object -> 'session') AS session,
        json_id(object -> 'item') AS item_id,
        [json_id(id) FOR id IN json_extract(object, '$.items[*].id')] AS item_ids,
        from_json(object -> 'fields', '[{"name": "VARCHAR", "value": "JSON"}]') AS fields
    FROM source
),

rankings AS (
    SELECT request_id, min(coalesce(own_user, session)) AS ranking_user FROM parsed WHERE event = 'ranking' GROUP BY ALL
)

SELECT
    *,
    coalesce(own_user, CASE WHEN event = 'interaction' THEN ranking_user END, session) AS user_id,
    [field.value ->> '$' FOR field IN fields IF field.name = 'query'][1] AS query,
    local_day(parsed_time) AS day,
    CASE WHEN event = 'user' THEN user_id ELSE item_id END AS entity_id,
    CASE WHEN event = 'interaction' THEN concat_ws(' ', event, action) ELSE coalesce(event, 'other') END AS kind,
    CASE
        WHEN parse_error IS NOT NULL THEN 'left out: ' || parse_error
        WHEN event = 'ranking' THEN CASE WHEN len(item_ids) > 0 THEN 'page_views' ELSE 'left out: no items' END
        WHEN event = 'interaction' THEN CASE WHEN list_contains($clicks, action) THEN 'clicks' ELSE 'left out: not a click' END
        WHEN event IS NULL OR event NOT IN ('item', 'metadata', 'user') THEN 'left out: not a Metarank event'
        WHEN entity_id IS NULL THEN 'left out: no id'
        WHEN parsed_time IS NULL OR parsed_time > now() THEN 'left out: its time is unreadable or in the future'
        WHEN event = 'user' THEN 'users'
        ELSE 'items'
    END AS outcome
FROM parsed
LEFT JOIN rankings USING (request_id)
ORDER BY ordinal

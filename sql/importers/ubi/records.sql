-- Each query and event, with its outcome. The bulk format's action lines are neither.
WITH documents AS (
    SELECT rowid AS ordinal, parse_error, coalesce(object -> '_source', object) AS document
    FROM source
    WHERE parse_error IS NOT NULL OR json_keys(object) NOT IN (['index'], ['create'])
),

fields AS (
    SELECT
        ordinal,
        parse_error,
        lower(clean_text(document ->> 'action_name')) AS action,
        document ->> 'application' AS application,
        json_id(document -> 'query_id') AS request_id,
        json_id(document -> 'user_id') AS record_user,
        json_id(document -> 'client_id') AS client,
        cell(document ->> 'user_query') AS record_query,
        document ->> 'timestamp' AS record_time,
        usual_time(record_time) AS parsed_time,
        json_id(document -> '$.event_attributes.object.object_id') AS item_id,
        -- Up to version 1.2, the ordinal is an object.
        whole_number(coalesce(
            document ->> '$.event_attributes.position.ordinal.index', document ->> '$.event_attributes.position.ordinal'
        )) AS raw_position,
        coalesce(
            nullif(json_extract(document, '$.query_response_hit_ids[*]'), []),
            json_extract(document, '$.query_response_object_ids[*]')
        ).apply(lambda hit: json_id(hit)) AS hits,
        action IS NULL AND (json_exists(document, 'user_query') OR json_exists(document, 'query_id')) AS is_query
    FROM documents
),

-- Only events have a user_id, so a request's records fill in each other's missing fields.
requests AS (
    SELECT
        request_id,
        min(record_user) AS request_user,
        min(client) AS request_client,
        arg_max(record_query, (is_query, parsed_time, ordinal)) AS request_query,
        arg_min(record_time, parsed_time) AS request_time,
        bool_or(action = 'impression' AND item_id IS NOT NULL) AS has_impressions
    FROM fields
    GROUP BY request_id
)

SELECT
    ordinal,
    application,
    request_id,
    coalesce(record_user, request_user, client, request_client) AS user_id,
    coalesce(record_time, CASE WHEN is_query THEN request_time END) AS event_time,
    parsed_time,
    coalesce(record_query, request_query) AS query,
    item_id,
    raw_position,
    hits,
    CASE WHEN is_query THEN 'query' ELSE coalesce(action, 'other') END AS kind,
    CASE
        WHEN parse_error IS NOT NULL THEN 'left out: ' || parse_error
        WHEN NOT is_query AND action IS NULL THEN 'left out: neither a query nor an event'
        WHEN NOT is_query AND NOT list_contains($clicks, action) AND action <> 'impression' THEN 'left out: not a click'
        WHEN NOT is_query AND item_id IS NULL THEN 'left out: no object_id'
        WHEN list_contains($clicks, action) THEN 'clicks'
        WHEN request_id IS NULL THEN 'left out: no query_id'
        WHEN NOT is_query THEN 'page_views'
        WHEN len(hits) > 0 THEN CASE WHEN has_impressions THEN 'candidates' ELSE 'page_views' END
        WHEN has_impressions THEN 'the query of its impressions'
        ELSE 'left out: no hits and no impressions'
    END AS outcome
FROM fields
LEFT JOIN requests USING (request_id)

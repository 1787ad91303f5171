-- Each item or user as known when a day ends: the latest value of each field. A list is joined by |, as tags are.
WITH latest AS (
    SELECT entity_id, field.name, arg_max_null(field.value, (parsed_time, ordinal)) AS value
    FROM (
        SELECT entity_id, parsed_time, ordinal, unnest(list_append(fields, NULL)) AS field
        FROM records
        WHERE outcome = $log AND day <= $day
    )
    GROUP BY entity_id, field.name
),

flat AS (
    SELECT
        entity_id,
        name,
        CASE WHEN json_type(value) = 'ARRAY' THEN to_json(array_to_string(value ->> '$[*]', '|')) ELSE value END AS value
    FROM latest
    WHERE name <> $key
    UNION ALL
    SELECT DISTINCT entity_id, $key, to_json(entity_id) FROM latest
)

SELECT json_group_object(name, value) FROM flat GROUP BY entity_id ORDER BY entity_id

-- Each item or user as known when a day ends: the latest value of each field. A list becomes one category.
WITH latest AS (
    SELECT described, field.name, arg_max_null(field.value, (parsed_time, ordinal)) AS value
    FROM (
        SELECT described, parsed_time, ordinal, unnest(list_append(fields, NULL)) AS field
        FROM records
        WHERE outcome = $log AND day <= $day
    )
    GROUP BY described, field.name
),

flat AS (
    SELECT
        described,
        name,
        CASE WHEN json_type(value) = 'ARRAY' THEN to_json(array_to_string(value ->> '$[*]', '|')) ELSE value END AS value
    FROM latest
    WHERE name <> $key
    UNION ALL
    SELECT DISTINCT described, $key, to_json(described) FROM latest
)

SELECT json_group_object(name, value) FROM flat GROUP BY described ORDER BY described

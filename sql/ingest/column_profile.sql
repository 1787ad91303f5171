-- What each column holds, to tell numbers from categories and decimals from thousands.
WITH value_counts AS (
    SELECT name, value, count(*) AS cells FROM profiled_cells WHERE value IS NOT NULL GROUP BY name, value
),

classified AS (
    SELECT
        *,
        bare_number(value) AS bare,
        number(value, '.') IS NOT NULL AS is_number,
        is_number AND NOT is_ambiguous(bare) AS is_clear,
        NOT is_number AND NOT is_missing(value) AS is_text
    FROM value_counts
)

SELECT
    name,
    coalesce(sum(cells) FILTER (is_number), 0) AS numbers,
    coalesce(sum(cells) FILTER (is_text), 0) AS non_numbers,
    min(value) FILTER (is_text) AS example,
    bool_or(regexp_matches(bare, '^0\d')) AS padded,
    concat(
        min('.') FILTER (is_clear AND regexp_full_match(bare, '[^.]*\.[^.,]*|.*,.*,[^.]*')),
        min(',') FILTER (is_clear AND regexp_full_match(bare, '[^,]*,[^.,]*|.*\..*\.[^,]*'))
    ) AS marks,
    min(value) FILTER (is_ambiguous(bare) AND contains(bare, '.')) AS ambiguous_point,
    min(value) FILTER (is_ambiguous(bare) AND contains(bare, ',')) AS ambiguous_comma
FROM classified
GROUP BY name
ORDER BY name

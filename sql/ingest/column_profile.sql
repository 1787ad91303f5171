-- What each column holds, to tell numbers from categories and decimals from thousands.
WITH spellings AS (
    SELECT name, value, count(*) AS cells FROM surveyed WHERE value IS NOT NULL GROUP BY name, value
),

judged AS (
    SELECT
        *,
        bare_number(value) AS bare,
        number(value, '.') IS NOT NULL AS is_number,
        is_number AND NOT is_doubtful(bare) AS is_clear,
        NOT is_number AND NOT regexp_full_match(lower(value), 'n/?a|nan|null|none|\\n|-|-?inf|#[a-z/0]+[!?]?') AS is_word
    FROM spellings
)

SELECT
    name,
    coalesce(sum(cells) FILTER (is_number), 0) AS numbers,
    coalesce(sum(cells) FILTER (is_word), 0) AS words,
    min(value) FILTER (is_word) AS word,
    bool_or(regexp_matches(bare, '^0\d')) AS padded,
    concat(
        min('.') FILTER (is_clear AND regexp_full_match(bare, '[^.]*\.[^.,]*|.*,.*,[^.]*')),
        min(',') FILTER (is_clear AND regexp_full_match(bare, '[^,]*,[^.,]*|.*\..*\.[^,]*'))
    ) AS marks,
    min(value) FILTER (is_doubtful(bare) AND contains(bare, '.')) AS doubtful_point,
    min(value) FILTER (is_doubtful(bare) AND contains(bare, ',')) AS doubtful_comma
FROM judged
GROUP BY name
ORDER BY name

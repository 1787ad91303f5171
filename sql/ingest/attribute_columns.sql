-- What each column of a snapshot holds, to tell numbers from categories.
WITH cells AS (
    SELECT
        key AS name,
        value,
        number(value) IS NOT NULL AS is_number,
        regexp_full_match(lower(value), 'n/?a|nan|null|none|-|-?inf|#[a-z/0]+[!?]?') AS is_gap
    FROM (SELECT unnest(map_entries(cells), recursive := true) FROM standing)
    WHERE value IS NOT NULL
)

SELECT
    name,
    count(*) FILTER (is_number) AS numbers,
    count(*) FILTER (NOT is_number AND NOT is_gap) AS words,
    min(value) FILTER (NOT is_number AND NOT is_gap) AS word,
    bool_or(regexp_matches(value, '^0\d')) AS padded,
    -- 1,234 is 1.234 only where another cell shows that commas are decimal.
    CASE
        WHEN NOT bool_or(regexp_matches(value, ',(\d\d?|\d{4,})(\D*)$|^-?0,'))
            THEN min(value) FILTER (regexp_full_match(value, '[^\d.,]*\d{1,3},\d{3}\D*'))
    END AS doubtful
FROM cells
GROUP BY name

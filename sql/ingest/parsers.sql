-- Macros that turn a cell's text into a value, or into NULL where it cannot be read.
CREATE MACRO cell(text) AS nullif(CASE WHEN text[1] = ' ' OR text[-1] = ' ' THEN trim(text) ELSE text END, '');

CREATE MACRO whole_number(text) AS
CASE WHEN try_cast(text AS DOUBLE) = try_cast(text AS INTEGER) THEN try_cast(text AS INTEGER) END;

-- Seconds, milliseconds, microseconds or nanoseconds: their ranges do not overlap between 1973 and 5138.
CREATE MACRO epoch_time(number) AS
make_timestamptz(try_cast(CASE
    WHEN number < 1e11 THEN number * 1000000
    WHEN number < 1e14 THEN number * 1000
    WHEN number < 1e17 THEN number
    ELSE number::HUGEINT // 1000
END AS BIGINT));

-- Zone names other than UTC are refused: they are ambiguous, and DuckDB applies one to the rows that follow it.
CREATE MACRO usual_time(text) AS
CASE
    WHEN regexp_full_match(text, '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?')
        THEN try_cast(text AS TIMESTAMPTZ)
    WHEN regexp_full_match(text, '\d{1,19}(\.\d+)?')
        THEN epoch_time(try_cast(text AS DECIMAL(28, 6)))
    ELSE try_cast(list_transform(
        [regexp_extract(
            upper(text),
            '^(\d{4})[-/.](\d\d?)[-/.](\d\d?)[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$',
            ['year', 'month', 'day', 'minute', 'second', 'zone']
        )],
        lambda part: concat(
            part.year, '-', part.month, '-', part.day, ' ', part.minute,
            coalesce(nullif(replace(part.second, ',', '.'), ''), ':00'),
            regexp_replace(part.zone, 'UTC|GMT', 'Z')
        )
    )[1] AS TIMESTAMPTZ)
END;

CREATE MACRO id_list(text) AS
CASE
    WHEN text[1] <> '[' THEN regexp_split_to_array(text, '\s*[|;,]\s*|\s+')
    WHEN json_valid(text) THEN json_extract_string(text, '$[*]')
    ELSE try_cast(text AS VARCHAR[])
END;

-- A mark groups thousands where the other mark follows it, or where it comes twice.
CREATE MACRO plain_digits(text) AS
CASE
    WHEN regexp_full_match(text, '-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})') THEN replace(text, ',', '')
    WHEN regexp_full_match(text, '-?\d{1,3}(\.\d{3})+,\d+') THEN replace(replace(text, '.', ''), ',', '.')
    WHEN regexp_full_match(text, '-?\d{1,3}(\p{Zs}\d{3})+([.,]\d+)?')
        THEN replace(regexp_replace(text, '\p{Zs}', '', 'g'), ',', '.')
    ELSE replace(text, ',', '.')
END;

CREATE MACRO number(text) AS
CASE
    WHEN regexp_full_match(text, '-?\d{1,15}(\.\d+)?') THEN text::DOUBLE
    ELSE list_filter(
        [try_cast(plain_digits(regexp_replace(text, '\p{Zs}?\p{Sc}\p{Zs}?', '')) AS DOUBLE)],
        lambda value: isfinite(value)
    )[1]
END;

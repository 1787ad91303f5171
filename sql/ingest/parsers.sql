-- Macros that turn a cell's text into a value, or into NULL where it cannot be read.
-- Each tries the most common form first. local_time() comes from coclick/ingest/parsing/time_zones.py.
CREATE MACRO cell(text) AS
CASE WHEN text < '!' OR ends_with(text, ' ') THEN nullif(trim(text), '') ELSE text END;

-- Makes text that looks the same compare equal. Never applied to ids.
CREATE MACRO clean_text(text) AS
nfc_normalize(cell(CASE WHEN contains(text, chr(160)) THEN replace(text, chr(160), ' ') ELSE nullif(text, '\N') END));

-- pandas writes whole numbers as floats once a column has a null; item 7 must not become 7.0.
CREATE MACRO json_id(value) AS
cell(CASE WHEN json_type(value) = 'DOUBLE' THEN regexp_replace(value ->> '$', '\.0$', '') ELSE value ->> '$' END);

CREATE MACRO unquoted(text) AS CASE WHEN text LIKE '"%"' THEN replace(text[2:-2], '""', '"') ELSE text END;

CREATE MACRO ascii_digits(text) AS translate(text, '０１２３４５６７８９．，－＋−：／', '0123456789.,-+-:/');

CREATE MACRO whole_number(text) AS
CASE
    WHEN try_cast(text AS DOUBLE) = try_cast(text AS INTEGER) THEN try_cast(text AS INTEGER)
    ELSE try_cast(regexp_extract(ascii_digits(text), '^(-?\d+)([.,]0\d?)?$', 1) AS INTEGER)
END;

-- A long id as a spreadsheet leaves it: 1.23457E+15.
CREATE MACRO is_rounded(id) AS CASE WHEN contains(id, '+') THEN regexp_full_match(id, '\d[.,]\d+[Ee]\+\d\d') END;

-- An empty cell is false.
CREATE MACRO yes_or_no(text) AS
CASE
    WHEN text IS NULL OR text = '0' THEN false
    WHEN lower(text) IN ('1', 'true', 't', 'yes', 'y') THEN true
    WHEN lower(text) IN ('false', 'f', 'no', 'n', 'null', '\n') THEN false
    WHEN whole_number(text) >= 0 THEN whole_number(text) > 0
END;

-- Seconds, milliseconds, microseconds or nanoseconds: their ranges do not overlap between 1973 and 5138.
CREATE MACRO epoch_time(number) AS
make_timestamptz(try_cast(CASE
    WHEN number < 100000000000 THEN number * 1000000
    WHEN number < 100000000000000 THEN number * 1000
    WHEN number < 100000000000000000 THEN number
    ELSE number::HUGEINT // 1000
END AS BIGINT));

-- Zone names other than UTC are rejected: they are ambiguous, and DuckDB applies one to the rows that follow it.
CREATE MACRO loose_iso_time(text) AS
[
    CASE
        WHEN iso.zone = '' THEN local_time(try_cast(iso.clock AS TIMESTAMP))
        ELSE try_cast(iso.clock || iso.zone AS TIMESTAMPTZ)
    END
    FOR iso IN list_transform(
        [regexp_extract(
            upper(text),
            '^(\d{4})[-/.](\d\d?)[-/.](\d\d?)[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$',
            ['year', 'month', 'day', 'minute', 'second', 'zone']
        )],
        lambda part: {
            'clock': concat(
                part.year, '-', part.month, '-', part.day, ' ', part.minute,
                coalesce(nullif(replace(part.second, ',', '.'), ''), ':00')
            ),
            'zone': regexp_replace(part.zone, 'UTC|GMT', 'Z')
        }
    )
][1];

-- Forms in which day and month cannot be swapped.
CREATE MACRO unambiguous_time(text) AS
coalesce(
    try_strptime(regexp_replace(text, '(Z| GMT| UTC)$', '+00'), [
        '%Y%m%dT%H%M%S%z', '%a, %d %b %Y %H:%M:%S%z', '%a, %d %b %Y %H:%M:%S %z', '%d/%b/%Y:%H:%M:%S %z'
    ]),
    local_time(try_strptime(replace(text, ',', ''), [
        '%Y%m%dT%H%M%S', '%Y%m%d %H:%M:%S', '%Y%m%d %H:%M', '%Y-%m-%d %I:%M:%S %p', '%Y-%m-%d %I:%M %p',
        '%d %b %Y %H:%M:%S', '%d %b %Y %H:%M', '%d-%b-%Y %H:%M:%S', '%d-%b-%Y %H:%M', '%d %B %Y %H:%M:%S', '%d %B %Y %H:%M',
        '%b %d %Y %H:%M:%S', '%b %d %Y %H:%M', '%b %d %Y %I:%M:%S %p', '%b %d %Y %I:%M %p',
        '%B %d %Y %H:%M:%S', '%B %d %Y %H:%M', '%B %d %Y %I:%M:%S %p', '%B %d %Y %I:%M %p'
    ]))
);

CREATE MACRO other_time(text) AS
CASE
    -- As epoch milliseconds, these would be six centuries away.
    WHEN strlen(text) = 14 AND regexp_full_match(text, '20\d{12}') THEN local_time(try_strptime(text, '%Y%m%d%H%M%S'))
    -- A date with no time. As epoch seconds it would be in 1970.
    WHEN strlen(text) = 8 AND regexp_full_match(text, '20\d{6}') THEN NULL
    -- A spreadsheet's days since 1900. Midnight has no fraction.
    WHEN regexp_full_match(text, '[3-6]\d{4}([.,]\d+)?')
        THEN local_time(DATE '1899-12-30' + to_milliseconds(round(replace(text, ',', '.')::DOUBLE * 86400000)))
    WHEN regexp_full_match(text, '\d{1,18}|1\d{18}') THEN epoch_time(text::BIGINT)
    WHEN regexp_full_match(text, '\d{1,19}([.,]\d+)?') THEN epoch_time(try_cast(replace(text, ',', '.') AS DECIMAL(28, 6)))
    -- Without a four-digit year, strptime would read `1 Mar 26` and `infinity`.
    WHEN regexp_matches(text, '\pN{4}') THEN coalesce(loose_iso_time(ascii_digits(text)), unambiguous_time(text))
END;

CREATE MACRO usual_time(text) AS
coalesce(
    CASE
        WHEN text LIKE '20__-__-_____:__:__Z' THEN try_cast(text AS TIMESTAMPTZ)
        WHEN text LIKE '20__-__-_____:__:__' OR regexp_full_match(text, '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d+')
            THEN local_time(try_cast(text AS TIMESTAMP))
        WHEN regexp_full_match(text, '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)')
            THEN try_cast(text AS TIMESTAMPTZ)
    END,
    other_time(text)
);

-- The entries of a list as a language prints it: with commas between them or, as NumPy does, only spaces.
CREATE MACRO printed_list(entries) AS
CASE
    WHEN regexp_matches(entries, '(^|[\s,])\.\.\.([\s,]|$)') THEN NULL  -- the middle was left out
    WHEN contains(regexp_replace(entries, '"[^"]*"|''[^'']*''', '', 'g'), ',')
        THEN try_cast('[' || regexp_replace(entries, ',\s*$', '') || ']' AS VARCHAR[])
    ELSE [
        regexp_replace(entry, '^"(.*)"$|^''(.*)''$|^(\d+)\.$', '\1\2\3')
        FOR entry IN regexp_extract_all(entries, '"[^"]*"|''[^'']*''|\S+')
    ]
END;

-- Only a flat list is read as JSON.
CREATE MACRO id_list(text) AS
CASE
    WHEN regexp_full_match(text, '\{[^{}:]*\}') THEN try_cast('[' || text[2:-2] || ']' AS VARCHAR[])
    WHEN starts_with(text, '{') THEN NULL
    -- A tuple, R's c(...), or Scala's List(...).
    WHEN ends_with(text, ')') AND regexp_full_match(text, '(c|List|WrappedArray|ArraySeq)?\([^()]*\)')
        THEN printed_list(regexp_extract(text, '\(([^()]*)\)', 1))
    WHEN NOT starts_with(text, '[') THEN regexp_split_to_array(text, '\s*[|;,]\s*|\s+')
    WHEN NOT regexp_full_match(text, '\[([^"''\[\]{}]|"([^"\\]|\\.)*"|''[^'']*'')*\]') THEN NULL
    WHEN json_valid(text) THEN json_extract_string(text, '$[*]')
    ELSE printed_list(regexp_replace(text[2:-2], 'np\.\w+\(([^()]*)\)', '\1', 'g'))
END;

CREATE MACRO is_list(id) AS
CASE WHEN starts_with(id, '[') THEN regexp_full_match(id, '(?s)\[([\d\s,]*|["''].*["'']\s*)\]') ELSE false END;

-- What databases and languages write for a missing value is no id, and a list of one id is that id.
CREATE MACRO plain_id(id) AS
CASE
    -- Twice as quick as IN.
    WHEN id = '\N' OR id = 'NULL' OR id = 'null' OR id = 'None' OR id = 'NaN' OR id = 'nan' OR id = '<NA>'
        OR id = 'undefined' OR id = '(not set)' THEN NULL
    WHEN NOT starts_with(id, '[') THEN id
    WHEN regexp_full_match(id, '\[(\d*|"[^"\\]*"|''[^''\\]*'')\]') THEN nullif(trim(id, '[]"'''), '')
    ELSE id
END;

-- One value for each of a row's `size` items, or NULL. A value may itself be a list, or contain another separator.
CREATE MACRO value_list(text, size) AS
list_filter(
    CASE
        WHEN text[1] NOT IN ('[', '{') THEN [string_split(text, mark) FOR mark IN ['|', ';', ',', ' ']]
        WHEN NOT regexp_full_match(text, '\[([^"\[\]{}]|"([^"\\]|\\.)*"|\[([^"\[\]{}]|"([^"\\]|\\.)*")*\])*\]') THEN [id_list(text)]
        WHEN json_valid(text) THEN [[json_id(entry) FOR entry IN json_extract(text, '$[*]')]]
        ELSE [try_cast(text AS VARCHAR[])]
    END,
    lambda entries: len(entries) = size
)[1];

-- The usual ways to write that there is no value.
CREATE MACRO is_missing(text) AS
regexp_full_match(lower(text), 'n/?a|nan|null|none|\\n|-|-?inf|#[a-z/0]+[!?]?|\[\]|\{\}');

-- Strips a currency sign and the spaces or apostrophes that group thousands, and moves a minus to the front.
CREATE MACRO bare_number(text) AS
CASE
    WHEN regexp_full_match(text, '-?[\d.,]+') THEN text
    ELSE regexp_replace(
        regexp_replace(
            regexp_replace(ascii_digits(text), '\p{Zs}?\p{Sc}\p{Zs}?', ''), '^\((\d.*)\)$|^(\d.*)-$', '-\1\2'
        ),
        '^(-?\d{1,3})[\p{Zs}''’](\d{3})(?:[\p{Zs}''’](\d{3}))?(?:[\p{Zs}''’](\d{3}))?([.,]\d+)?$', '\1\2\3\4\5'
    )
END;

CREATE MACRO is_ambiguous(bare) AS regexp_full_match(bare, '-?[1-9]\d{0,2}[.,]\d{3}');

-- A mark groups thousands where the other mark follows it, or where it comes twice. `mark` decides the rest.
CREATE MACRO canonical_number(bare, mark) AS
CASE
    WHEN is_ambiguous(bare) AND NOT contains(bare, mark) THEN translate(bare, '.,', '')
    WHEN regexp_full_match(bare, '-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})') THEN replace(bare, ',', '')
    WHEN regexp_full_match(bare, '-?\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,})') THEN translate(bare, ',.', '.')
    ELSE replace(bare, ',', '.')
END;

CREATE MACRO number(text, mark) AS
CASE
    WHEN mark = '.' AND regexp_full_match(text, '-?\d{1,15}(\.\d+)?') THEN text::DOUBLE
    ELSE list_filter(
        [try_cast(canonical_number(bare, mark) AS DOUBLE) FOR bare IN [bare_number(text)]], lambda value: isfinite(value)
    )[1]
END;

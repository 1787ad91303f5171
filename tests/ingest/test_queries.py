"""A log's `query`, and the formats and spellings that need none."""

import io
import json
import sys
from datetime import UTC, datetime

import fastavro
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest

from coclick import CoclickError
from tests.ingest.test_events import HEADER, NOON, as_json_lines, as_parquet

EVENTS = [
    {"who": "u1", "at": NOON, "goods": [{"id": "A"}, {"id": None}, {"id": "B"}]},
    {"who": "u2", "at": NOON, "goods": []},
    {"who": "u3", "at": "soon", "goods": [{"id": "C"}]},
]
QUERIES = [
    "SELECT who AS user_id, source.at AS event_time, unnest(goods).id AS item_id FROM source",
    'SELECT who AS user_id, "at" AS event_time, good.id AS item_id FROM source AS s, unnest(s.goods) AS t (good);',
    """WITH a AS (SELECT *, unnest(goods) AS good FROM source), b AS (FROM (FROM a))
    SELECT *, who AS user_id, "at" AS event_time, good.id AS item_id FROM b -- a comment""",
    """SELECT who AS user_id, "at" AS event_time, unnest(goods).id AS item_id FROM source WHERE who < 'u2'
    UNION ALL SELECT who, "at", unnest(goods).id FROM source WHERE who >= 'u2'""",
]


@pytest.mark.parametrize("save", [as_json_lines, as_parquet])
@pytest.mark.parametrize("query", QUERIES, ids=["unnest", "join", "nested", "union"])
def test_a_querys_rows_are_counted_and_quarantined_with_their_origin(home, query, save):
    home.write("clicks/a", save(EVENTS))
    assert home.configure(logs__clicks__query=query).ingest() == {"accepted": 2, "duplicates": 0, "quarantined": 2}
    rows = home.rows("SELECT file, line, reason, record ->> 'who' FROM quarantine ORDER BY line")
    assert rows == [("clicks/a", 1, "item_id is empty", "u1"), ("clicks/a", 3, "event_time cannot be read", "u3")]
    assert home.status()["left_out"] == {"clicks": 1}


def test_a_query_reads_text_below_a_title_with_its_folders_and_its_malformed_rows(home):
    for user in ("u1", "u%202"):
        home.write(
            f"clicks/user={user}/a.csv", "Export\nDay;Clock;sku\n2026-03-01; 12:00 ;007\nshort\n2026-03-01;x;8\n"
        )
    query = "SELECT source.user AS user_id, day || ' ' || clock AS event_time, sku AS item_id FROM source"
    home.configure(logs__clicks__query=query).ingest()
    assert home.rows("SELECT user_id, item_id, hour(event_time) FROM clicks ORDER BY 1") == [
        ("u 2", "007", 12),
        ("u1", "007", 12),
    ]
    assert home.rows("SELECT DISTINCT line, record FROM quarantine ORDER BY 1") == [(4, "short"), (5, "2026-03-01;x;8")]


def test_a_query_of_attributes_keeps_the_order_of_their_rows(home):
    home.write_day(1)
    home.write("items/a.csv", "skus,cents\nA|B,100\nB,250")
    query = "SELECT sku AS item_id, cents::INT / 100 AS price FROM source, unnest(string_split(skus, '|')) AS t (sku)"
    home.configure(logs__items__query=query).ingest()
    assert home.rows("SELECT item_id, numbers['price'] FROM items ORDER BY 1") == [("A", 1), ("B", 2.5)]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DROP TABLE source", "must be one SELECT"),
        ("FROM source; FROM source", "must be one SELECT"),
        ("SELECT 1 AS item_id", "must read FROM source"),
        ("SELECT DISTINCT * FROM source", "no GROUP BY"),
        ("FROM (SELECT user_id, min(item_id) FROM source GROUP BY ALL)", "no GROUP BY"),
        ("SELECT nothing FROM source", r"clicks/a.csv: its query failed.*nothing.*user_id, item_id"),
        ("SELECT * REPLACE (item_id::INT AS item_id) FROM source", r"convert string 'A'.*try\(\)"),
    ],
)
def test_a_query_that_cannot_work_is_refused_and_nothing_is_stored(home, query, cause):
    home.write("clicks/a.csv", f"{HEADER}\nu,A,{NOON}")
    with pytest.raises(CoclickError, match=cause):
        home.configure(logs__clicks__query=query).ingest()
    assert home.versions() == {}


ROWS = [{"user_id": 7, "item_id": item, "event_time": datetime(2026, 3, 1, 12, tzinfo=UTC)} for item in ("007", None)]


def as_avro(rows):
    types = {
        "user_id": "long",
        "item_id": ["null", "string"],
        "event_time": {"type": "long", "logicalType": "timestamp-micros"},
    }
    schema = {"type": "record", "name": "Click", "fields": [{"name": name, "type": types[name]} for name in types]}
    fastavro.writer(file := io.BytesIO(), schema, rows, codec="snappy")
    return file.getvalue()


def written_by(write):
    return lambda rows: (write(pa.Table.from_pylist(rows), file := io.BytesIO()), file.getvalue())[1]


FORMATS = {
    "avro": as_avro,
    "orc": written_by(pa.orc.write_table),
    "arrow": written_by(pa.feather.write_feather),
    "indented": lambda rows: "".join(json.dumps(row, default=str, indent=1) for row in rows),
    "zstd": lambda rows: pa.compress(
        "".join(json.dumps(row, default=str) for row in rows).encode(), "zstd", asbytes=True
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_known_by_its_content(home, name):
    home.write("clicks/export.csv.gz", FORMATS[name](ROWS))
    home.ingest()
    assert home.rows("SELECT user_id, item_id, event_time FROM clicks") == [("7", "007", ROWS[0]["event_time"])]
    assert home.rows("SELECT line, reason FROM quarantine") == [(2, "item_id is empty")]


@pytest.mark.parametrize("name", ["avro", "orc", "arrow"])
def test_a_file_that_was_cut_short_is_refused(home, name):
    home.write("clicks/export", FORMATS[name](ROWS * 50)[:-25])
    with pytest.raises(CoclickError, match=r"Cannot read .*export"):
        home.ingest()


def test_a_missing_extra_is_named(home, monkeypatch):
    home.write("clicks/a.avro", as_avro(ROWS))
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(CoclickError, match="Install the avro extra"):
        home.ingest()


@pytest.mark.parametrize(
    "listed",
    [
        "[ 7 11\n 13]",
        "['7' '11' '13']",
        "[ 7. 11. 13.]",
        "(7, 11, 13)",
        "c(7, 11, 13)",
        "[np.int64(7), np.int64(11), np.int64(13)]",
    ],
)
def test_a_printed_list_gives_its_ids(home, listed):
    home.write_csv(
        "page_views/a.csv",
        "request_id,user_id,event_time,item_ids",
        [("r", "u", NOON, listed), ("s", "u", NOON, "[1 2 ... 9]")],
    )
    assert home.ingest()["quarantined"] == 1
    assert home.rows("SELECT item_id FROM page_views ORDER BY position") == [("7",), ("11",), ("13",)]


def test_a_missing_value_or_a_list_is_never_an_id(home):
    rows = [(user, "['A']", NOON, f"r{user}") for user in ("\\N", "NULL", "None", "nan", "undefined", "NA")]
    home.write_csv("clicks/a.csv", f"{HEADER},request_id", [*rows, ("u", "[1, 2]", NOON, "r")])
    home.ingest()
    assert home.rows("SELECT user_id, item_id, count(*) FROM clicks GROUP BY ALL ORDER BY 3") == [
        ("NA", "A", 1),
        (None, "A", 5),
    ]
    assert home.rows("SELECT reason FROM quarantine") == [("an id is a list of several",)]


def test_a_backslash_before_a_closing_quote_is_no_escape(home):
    home.write("clicks/a.csv", f'{HEADER},query\nu,A,{NOON},"c:\\"\nu,B,{NOON},"a ""b"""\n')
    home.ingest()
    assert home.rows("SELECT query FROM clicks ORDER BY item_id") == [("c:\\",), ('a "b"',)]

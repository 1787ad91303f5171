import gzip
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coclick import CoclickError
from coclick.ingest import events, staging
from coclick.ingest.logged_days import logged_days
from coclick.ingest.run import ingest
from coclick.storage.lake import Lake
from coclick.storage.records import Fact
from tests.support.homes import Home, march

HEADER = "user_id,item_id,event_time"
NOON = "2026-03-01T12:00:00Z"
IDS = ["007", "18446744073709551616", "18446744073709551617", "7", "NA"]
CLEAN = f'{HEADER},query\nu1,A,{NOON},"red, big; shoes"\nu2,007,2026-03-01T12:00:01Z,\n'


def as_parquet(rows):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


def as_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_text(separator):
    return lambda rows: "\n".join(separator.join(cells) for cells in [rows[0], *(row.values() for row in rows)])


FORMATS = {
    "a.csv": as_text(","),
    "a.tsv": as_text("\t"),
    "a.csv.gz": lambda rows: gzip.compress(as_text(",")(rows).encode()),
    "a.jsonl": as_json_lines,
    "a.jsonl.zst": lambda rows: pa.compress(as_json_lines(rows).encode(), "zstd", asbytes=True),
    "dt=1/a.parquet": as_parquet,
}


@pytest.mark.parametrize("name", FORMATS)
def test_ids_stay_as_they_are_spelled(home, name):
    home.write(f"clicks/{name}", FORMATS[name]([{"user_id": "u", "item_id": item, "event_time": NOON} for item in IDS]))
    home.ingest()
    assert home.rows("SELECT item_id FROM clicks ORDER BY 1") == [(item,) for item in IDS]


def test_typed_files_give_the_same_ids_and_times(home):
    home.configure(timezone="Asia/Tokyo")
    noon = datetime(2026, 3, 1, 12, tzinfo=UTC)
    home.write("clicks/a.jsonl", as_json_lines([{"user_id": 1, "item_id": 2**64 + 1, "event_time": noon.timestamp()}]))
    home.write("clicks/b.parquet", as_parquet([{"user_id": 2, "item_id": 7.0, "event_time": noon}]))
    home.write("clicks/c.parquet", as_parquet([{"user_id": 3, "item_id": 7, "event_time": datetime(2026, 3, 1, 21)}]))
    home.ingest()
    rows = home.rows("SELECT user_id, item_id, event_time FROM clicks ORDER BY 1")
    assert rows == [("1", str(2**64 + 1), noon), ("2", "7", noon), ("3", "7", noon)]


def test_ids_saved_as_floats_are_kept_with_a_warning(home, caplog):
    home.write("clicks/a.csv", f"{HEADER}\n7.0,A,{NOON}\n")
    home.write("clicks/b.csv", f"{HEADER}\n7,v1.0,{NOON}\n")
    home.ingest()
    assert home.rows("SELECT user_id FROM clicks ORDER BY 1") == [("7",), ("7.0",)]
    assert [text.partition(",")[0] for text in caplog.messages] == ["clicks/a.csv has ids such as user_id = 7.0"]


def test_every_spelling_of_an_instant_falls_on_its_day(home):
    spellings = ["2026-03-11T01:00+02:00", "2026-03-11 01:00:00 +0200", "2026-03-10T23:00:00.000Z", "2026/3/10 23:00"]
    spellings += ["2026-03-10 23:00:00 UTC", "2026-03-10 23:00:00", "1773183600.0"]
    spellings += [str(1773183600 * 1000**power) for power in range(4)]
    home.write_csv("clicks/a.csv", HEADER, [("u", index, time) for index, time in enumerate(spellings)])
    home.ingest()
    rows = home.rows("SELECT day, event_time FROM clicks")
    assert rows == [(march(10), datetime(2026, 3, 10, 23, tzinfo=UTC))] * len(spellings)


def test_a_zone_name_does_not_leak_into_the_next_row(home):
    home.write_csv("clicks/a.csv", HEADER, [("u", "A", "2026-03-01 12:00:00 EST"), ("u", "B", "2026-03-01 12:00:00")])
    assert home.ingest()["quarantined"] == 1
    assert home.rows("SELECT item_id, hour(event_time) FROM clicks") == [("B", 12)]


def test_an_ambiguous_day_and_month_need_a_time_format(home):
    home.write_csv("clicks/a.csv", HEADER, [("u", "A", "01/03/2026 12:00")])
    with pytest.raises(CoclickError, match=r"line 2.*logs\.time_format"):
        home.ingest()
    home.configure(logs__time_format="%d/%m/%Y %H:%M").ingest()
    assert home.rows("SELECT day FROM clicks") == [(march(1),)]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Click export\n\n" + CLEAN.replace("\nu2", "\n\n,,,\n \nu2") + "\n\n",
        CLEAN.replace("\nu2", "\r\nu2"),
        CLEAN.replace(HEADER, " User ID ,ITEM_ID,eventTime"),
        f'query;extra;event_time;item_id;user_id\n"red, big; shoes";1;{NOON};A ; u1\n;2;2026-03-01T12:00:01Z;007;u2',
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(home, saved):
    home.write("clicks/clean.csv", CLEAN)
    home.ingest()
    before = home.versions()
    home.write("clicks/saved.csv", saved)
    home.write("clicks/_SUCCESS", "")
    home.write("clicks/.saved.csv.crc", b"\xff")
    assert home.ingest() == {"accepted": 0, "duplicates": 2, "quarantined": 0}
    assert home.versions() == before


@pytest.mark.parametrize("listed", ['"[""007"", 7, ""A""]"', "\"['007', '7', 'A']\"", "007|7|A", '"007, 7, A"'])
def test_a_page_may_be_one_row_with_a_list(home, listed):
    home.write("page_views/a.csv", f"request_id,user_id,event_time,item_ids\nr,u,{NOON},{listed}\n")
    home.ingest()
    assert home.rows("SELECT position, item_id FROM page_views ORDER BY 1") == [(1, "007"), (2, "7"), (3, "A")]


def test_every_row_is_accounted_for(home):
    rows = [f"u,i{number},{NOON},q" for number in range(95)]
    rows[3] = f'u,i3,{NOON},"two\nlines"'
    lines = [f"{HEADER},query", *rows[:10], "", "u,short", *rows[10:], "u,A,soon,q", *rows[:3]]
    home.write("clicks/a.csv", "\n".join(lines))

    assert home.ingest() == {"accepted": 95, "duplicates": 3, "quarantined": 2}
    assert home.status()["rows"]["clicks"] == {"accepted": 95, "duplicates": 3, "quarantined": 2}
    assert home.rows("SELECT file, line, reason, record FROM quarantine ORDER BY line") == [
        ("clicks/a.csv", 14, "malformed row: missing columns", "u,short"),
        ("clicks/a.csv", 100, "event_time cannot be read", "u,A,soon,q"),
    ]


def test_bad_rows_of_json_and_parquet_are_located(home):
    good, bad = ({"user_id": "u", "item_id": item, "event_time": NOON} for item in ("A", None))
    home.write("clicks/a.jsonl", as_json_lines([good]) + "\n{cut\n[1]\n" + as_json_lines([bad]))
    home.write("clicks/b.parquet", as_parquet([good, bad]))
    home.ingest()
    assert home.rows("SELECT file, line, reason FROM quarantine ORDER BY ALL") == [
        ("clicks/a.jsonl", 3, "malformed row: not a JSON object"),
        ("clicks/a.jsonl", 4, "malformed row: not a JSON object"),
        ("clicks/a.jsonl", 5, "item_id is empty"),
        ("clicks/b.parquet", 2, "item_id is empty"),
    ]


MANY = (HEADER + "\n" + "".join(f"u,i{number},{NOON}\n" for number in range(5000))).encode()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("z.csv.gz", gzip.compress(MANY)[:-2000], "Truncated"),
        ("z.csv", "user_id,thing,event_time\nu,A,1", r"no column item_id.*\[logs.clicks.columns\]"),
        ("z.csv", MANY + f"u,café,{NOON}\n".encode("cp1252"), r"logs\.encoding"),
        ("z.csv", f'{HEADER}\nu,"A,{NOON}\nu,B,{NOON}\n', "quote that opens on line 2"),
        ("z.jsonl", b'{"user_id": "' + b"x" * 40_000_000 + b'"}', "more than 16 MB"),
        ("z.parquet", as_parquet([{"user_id": "u"}])[:-20], "z.parquet"),
        ("z.json", '{\n"user_id": "u",\n"item_id" "A"\n}', "one object a line"),
        ("z.json", '[{"user_id": "u"},]', "not valid JSON.*trailing commas"),
    ],
    ids=["truncated", "column", "encoding", "quote", "huge", "parquet", "json", "array"],
)
def test_an_unreadable_file_is_named_and_nothing_is_stored(home, name, content, cause):
    home.write_day(1)
    home.ingest()
    before = home.stored()
    home.write_day(2)
    home.write(f"clicks/{name}", content)
    with pytest.raises(CoclickError, match=cause) as raised:
        home.ingest()
    assert name in str(raised.value)
    assert home.stored() == before


def test_columns_and_encoding_can_be_configured(home):
    home.write("clicks/a.csv", f'uid,"it\'s ""item""",event_time\nu,café,{NOON}'.encode("cp1252"))
    home.configure(
        logs__encoding="cp1252", logs__clicks__columns__user_id="uid", logs__clicks__columns__item_id='it\'s "item"'
    )
    home.ingest()
    assert home.rows("SELECT user_id, item_id FROM clicks") == [("u", "café")]


def test_out_of_range_times_are_quarantined_and_open_no_gap(home):
    home.write_day(1)
    home.write_csv("clicks/outliers.csv", HEADER, [("u", "A", 0), ("u", "A", "2099-01-01T00:00:00Z")])
    assert [day["state"] for day in home.run().status()["days"]] == ["built"]
    reasons = home.rows("SELECT day, reason FROM quarantine ORDER BY line")
    assert reasons == [(None, "event_time is before logs.start"), (None, "event_time is in the future")]


def test_an_earlier_start_restores_the_rejected_rows(home):
    home.write_day(1)
    home.write_day(2)
    assert home.configure(logs__start=march(2)).ingest()["quarantined"] == 15
    home.configure(logs__start=march(1)).ingest()
    assert home.status()["rows"]["clicks"] == {"accepted": 12, "duplicates": 0, "quarantined": 0}
    assert home.rows("FROM quarantine") == []
    assert not any(home.ingest().values())


def test_ingest_only_adds(home):
    first = f"{HEADER}\nu,A,{NOON}\nu,,{NOON}\n"
    path = home.write("clicks/clicks.csv", first)
    home.ingest()
    before = home.versions()
    home.write("clicks/again.csv", first)
    assert not any(home.ingest().values())
    assert home.versions() == before

    path.write_text(f"{first}u,B,{NOON}\n")
    home.ingest()
    path.write_text(f"{HEADER}\nu,C,2026-03-02T12:00:00Z\n")
    (home.logs / "clicks/again.csv").unlink()
    home.ingest()
    assert home.rows("SELECT day(day), item_id FROM clicks ORDER BY ALL") == [(1, "A"), (1, "B"), (2, "C")]
    assert home.rows("SELECT line FROM quarantine") == [(3,)]


def test_reingest_replaces_one_day_and_no_other(home):
    home.write_day(1)
    home.write_day(2, pages=10)
    home.write_csv("clicks/bad.csv", HEADER, [("u", "", "2026-03-02T12:00:00Z")])
    before = home.run().versions()
    (home.logs / "clicks/bad.csv").unlink()
    home.write_day(2, pages=2)

    after = home.run(days=[march(2)], reingest=True).versions()
    assert home.rows("SELECT day(day), count(*) FROM samples GROUP BY ALL ORDER BY ALL") == [(1, 9), (2, 6)]
    assert home.rows("FROM quarantine") == []
    # A day's visitors are the users of the next.
    assert {day + (table == "visitors") for table, day in before if before[table, day] != after[table, day]} == {2}


def test_a_click_may_have_revenue_and_order_value(home):
    home.write("clicks/a.csv", f"{HEADER},cpc,Order Value\nu,A,{NOON},0.25,\nu,A,{NOON},,19.9\nu,B,{NOON},n/a,")
    home.configure(logs__clicks__columns__revenue="cpc").ingest()
    assert home.rows("SELECT item_id, revenue, order_value FROM clicks ORDER BY 1") == [
        ("A", 0.25, 19.9),
        ("B", None, None),
    ]


def test_files_from_before_a_column_existed_give_null_for_it(home):
    home.write("clicks/a.csv", f"{HEADER}\nu,A,{NOON}\nu,A,2026-03-02T12:00:00Z")
    home.ingest()
    lake = Lake(home.settings)
    for path in lake.paths(lake.select("clicks")):
        pq.write_table(pq.ParquetFile(path).read().drop_columns(["revenue", "order_value"]), path)
    lake.ledger.save(*(replace(partition, checksums={}) for partition in lake.select("clicks")))
    assert home.rows("SELECT revenue, order_value FROM clicks") == [(None, None)] * 2

    home.write("clicks/b.csv", f"{HEADER},revenue\nu,B,2026-03-02T12:00:00Z,2")
    home.ingest()
    assert home.rows("SELECT revenue FROM clicks ORDER BY day, item_id") == [(None,), (None,), (2,)]


@pytest.mark.parametrize("zone", ["America/Vancouver", "Europe/Berlin", "Australia/Lord_Howe", "Africa/Casablanca"])
@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M"])
def test_one_source_of_zone_data_decides_times_and_days(home, zone, time_format):
    clocks = [datetime(2026, 12, 10, 0, 30), datetime(2026, 12, 9, 23, 30)]
    clocks += [
        datetime(2025, 10, 26, 2, 30),
        datetime(2025, 3, 30, 3),
        datetime(2025, 4, 6, 1, 45),
        datetime(2009, 7, 1),
    ]
    rows = [("u", number, f"{clock:{time_format}}") for number, clock in enumerate(clocks)]
    home.write_csv("clicks/a.csv", HEADER, rows)
    home.configure(timezone=zone, **({"logs__time_format": time_format} if "." in time_format else {})).ingest()
    expected = [(clock.date(), clock.replace(tzinfo=ZoneInfo(zone), fold=1).timestamp()) for clock in clocks]
    assert home.rows("SELECT day, epoch(event_time) FROM clicks ORDER BY item_id") == expected


def test_days_of_23_and_25_hours_are_complete(home):
    hours = [
        datetime(2025, month, day, tzinfo=UTC) + timedelta(hours=n)
        for month, day in [(3, 29), (10, 25)]
        for n in range(72)
    ]
    home.write_csv("clicks/a.csv", HEADER, [("u", "A", hour) for hour in hours])
    home.configure(timezone="Europe/Berlin").ingest()
    rows = home.rows("SELECT count(*) FROM clicks WHERE day IN ('2025-03-30', '2025-10-26') GROUP BY day ORDER BY day")
    assert rows == [(23,), (25,)]
    assert home.rows("SELECT count(*) FROM clicks WHERE day = timezone('Europe/Berlin', event_time)::DATE") == [(144,)]


@pytest.mark.parametrize(
    ("content", "overrides", "cause"),
    [
        (
            "u,A,03/12/2026 10:00\nu,A,03/13/2026 10:00",
            {"logs__time_format": "%d/%m/%Y %H:%M"},
            "day and month swapped.*line 3",
        ),
        (f"u,café,{NOON}", {"logs__clicks__encoding": "cp1252"}, "not cp1252 text.*logs.encoding"),
        (f"u,A,{NOON}", {"logs__page_views__files": "clicks"}, "no column clicked"),
    ],
)
def test_a_file_that_contradicts_the_settings_is_rejected(home, content, overrides, cause):
    home.write("clicks/a.csv", f"{HEADER}\n{content}")
    with pytest.raises(CoclickError, match=cause):
        home.configure(**overrides).ingest()


@pytest.mark.parametrize("save", [as_json_lines, as_parquet, lambda rows: json.dumps(rows, indent=2)])
def test_nested_fields_are_read_by_path(home, save):
    page = {"request_id": "r", "user": {"id": 7.0}, "it's": {'a "time"': NOON}, "hits": [{"id": "007"}, {"id": "7"}]}
    home.write("page_views/a", save([page]))
    columns = {
        "logs__page_views__columns__event_time": 'it\'s.a "time"',
        "logs__page_views__columns__item_ids": "hits.id",
    }
    home.configure(**columns).ingest()
    assert home.rows("SELECT user_id, position, item_id FROM page_views ORDER BY 2") == [("7", 1, "007"), ("7", 2, "7")]


def test_rows_past_a_limit_are_quarantined_with_their_reason(home):
    def page(items="A", **more):
        return {"request_id": "r", "user_id": "u", "event_time": NOON, "item_ids": items, **more}

    pages = [page(), page(list(range(5001))), page("x" * 1025), page(query="x" * 10_001), page("1.23457E+15")]
    deep = "[" * 200_000 + "]" * 200_000
    home.write("page_views/a.jsonl", as_json_lines([*pages, page(deep)]) + f'{{"more": {deep}}}\n')
    home.write("clicks/a.csv", f"{HEADER}\nu,{'x' * 2_100_000},{NOON}\nu,A,{NOON}\n")
    assert home.ingest()["accepted"] == 2
    assert home.rows("SELECT line, reason FROM quarantine ORDER BY log, line") == [
        (2, "malformed row: line size over maximum"),
        (2, "item_ids lists too many items"),
        (3, "an id is longer than 1024 bytes"),
        (4, "query is longer than 10000 bytes"),
        (5, "an id has lost digits to scientific notation"),
        (6, "item_id is empty"),
        (7, "malformed row: nested more than 32 deep"),
    ]


def test_a_half_written_line_waits(home):
    now = int(datetime.now(UTC).timestamp())
    path = home.write("clicks/today.csv", f"user_id,event_time,item_id\nu,{now},A\nu,{now},B1")
    assert home.ingest() == {"accepted": 1, "duplicates": 0, "quarantined": 0}
    path.write_text(path.read_text() + f"23\nu,{now},C")
    home.ingest()
    assert home.rows("SELECT item_id FROM clicks ORDER BY 1") == [("A",), ("B123",)]
    os.utime(path, (now - 3600, now - 3600))
    assert home.ingest()["accepted"] == 1


def mixed_files(home):
    """Small files of every format, in two layouts, with bad rows, a copy and an empty day."""
    good, bad = ({"user_id": "u", "item_id": item, "event_time": NOON} for item in ("A", ""))
    for number, (name, save) in enumerate(FORMATS.items()):
        home.write(f"clicks/{name}", save([good, bad, good | {"item_id": f"i{number}"}]))
    home.write("clicks/b.csv", f"Title\nevent_time,query,item_id,user_id\n{NOON},q,B,v\nshort\nsoon,q,B,v\n")
    home.write("clicks/c.json", json.dumps([good, good, bad]))
    home.write("clicks/copy.csv", (home.logs / "clicks/a.csv").read_bytes())
    home.write("clicks/empty-2026-03-02.csv", "")
    for number in range(3):
        pages = [(number, "u", NOON, "A|B"), ("", "u", NOON, "C")]
        home.write_csv(f"page_views/{number}.csv", "request_id,user_id,event_time,item_ids", pages)
    return home


def in_other_processes(work, items):
    with ProcessPoolExecutor(1, get_context("spawn")) as processes:
        return list(processes.map(work, items))


@pytest.mark.slow
def test_files_give_the_same_rows_alone_together_and_in_other_processes(tmp_path, monkeypatch):
    def outcome(name, parallel_map=None):
        home = mixed_files(Home(tmp_path / name))
        counts = ingest(home.settings, parallel_map=parallel_map)
        assert len(list(home.path.glob("lake/*/*/*"))) == len(Lake(home.settings).files())
        return counts, home.versions(), home.rows("FROM quarantine ORDER BY ALL")

    together, apart = outcome("together"), outcome("apart", in_other_processes)
    monkeypatch.setattr(staging, "BATCH_FILES", 1)
    assert together == apart == outcome("alone")
    monkeypatch.setattr(events, "BYTES_PER_ROW", 2**60)
    monkeypatch.setattr(events, "MAX_REWRITTEN_SHARE", 100)
    assert together == outcome("written file by file")
    assert together[0] == {"accepted": 14, "duplicates": 7, "quarantined": 12}


def test_a_file_that_a_task_cannot_read_is_named(home):
    home.write("clicks/z.csv.gz", gzip.compress(MANY)[:-2000])
    with pytest.raises(CoclickError, match=r"z\.csv\.gz: Truncated"):
        ingest(home.settings, parallel_map=lambda work, items: pickle.loads(pickle.dumps(list(map(work, items)))))


def test_with_nothing_new_no_file_is_opened_and_nothing_slow_is_imported(home):
    home.write_day(1)
    home.write("items/items.csv", "item_id,colour\nA,red")
    home.ingest()
    script = """
import sys
from coclick.ingest.run import ingest
from coclick.settings import Settings
sys.addaudithook(lambda event, given: event == "open" and str(given[0]).endswith(".csv") and print(given[0]))
ingest(Settings.load(sys.argv[1]))
print({"pandas", "alembic", "s3fs"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script, home.path], text=True) == "set()\n"


def test_old_logs_do_not_restore_an_expired_day(home, caplog):
    for day in (1, 2, 3, 4):
        home.write_day(day)
        home.write(f"items/{march(day)}.csv", f"item_id,colour\nA,c{day}")
    home.ingest()
    lake = Lake(home.settings)
    lake.drop(lake.select("clicks", [march(1), march(2)]), also=[Fact(name="horizon", value=str(march(3)))])
    lake.drop(lake.select("items", [march(1)]))
    assert logged_days(Lake(home.settings)) == [march(3), march(4)]

    before = home.versions()
    home.write("clicks/old.csv", f"{HEADER}\nu,A,{NOON}\nu,,{NOON}\n")
    os.utime(home.logs / "items/2026-03-01.csv", (0, 0))
    assert not any(home.ingest().values())
    assert "Skipped 2 rows of clicks from before 2026-03-03" in caplog.text
    ingest(home.settings, [march(4)], reingest=True)
    assert home.versions() == before

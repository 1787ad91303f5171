"""The cell parsers, and the fast paths of ingest, against plain Python."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick.engines.duckdb import connect
from coclick.ingest import deduplication
from coclick.ingest.parsing.times import define_parsers
from coclick.ingest.readers import read
from coclick.ingest.readers.json_objects import nested_within
from coclick.ingest.sources import find_files
from coclick.storage.lake import Lake
from tests.support.homes import Home

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("parsers")).configure(timezone=BERLIN.key)
    with connect(home.settings) as engine:
        define_parsers(engine, home.settings)
        yield home, engine


def evaluate(parsers, expression, texts):
    query = f"SELECT {expression} FROM unnest($texts::VARCHAR[]) AS given(text)"
    return [value for (value,) in parsers[1].rows(query, texts=texts)]


@settings(max_examples=30)
@given(st.datetimes(datetime(2001, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC)), st.integers(-48, 56))
def test_every_spelling_gives_the_instant(parsers, instant, quarters):
    instant = instant.replace(microsecond=0, fold=0)
    shifted, local = instant.astimezone(timezone(timedelta(minutes=15 * quarters))), instant.astimezone(BERLIN)
    texts = [str(int(instant.timestamp()) * 1000**power) for power in range(4)]
    texts += [shifted.isoformat(), f"{shifted:%Y-%m-%d %H:%M:%S.%f %z}", f"{shifted:%d/%b/%Y:%H:%M:%S %z}"]
    texts += [
        format(instant, fmt) for fmt in ("%FT%TZ", "%Ft%Tz", "%F %T UTC", "%a, %d %b %Y %T GMT", "%Y%m%dT%H%M%SZ")
    ]
    if local.replace(fold=1).utcoffset() == local.utcoffset():
        texts += [format(local, fmt) for fmt in ("%F %T", "%Y/%m/%d %T", "%Y%m%d%H%M%S", "%B %d, %Y %I:%M:%S %p")]
        texts.append(f"{(local.replace(tzinfo=None) - datetime(1899, 12, 30)) / timedelta(days=1):.10f}")
    assert evaluate(parsers, "epoch(usual_time(text))", texts) == [instant.timestamp()] * len(texts)


def test_a_spreadsheets_midnight_has_no_fraction(parsers):
    assert evaluate(parsers, "usual_time(text)", ["46095"]) == [datetime(2026, 3, 14, tzinfo=BERLIN)]


def test_ambiguous_or_invalid_times_are_not_parsed(parsers):
    texts = ["01/03/2026 10:00", "2026-03-01", "2026-02-30 10:00:00", "infinity", "1 Mar 26 10:00", "1.77E+09", "-5"]
    assert evaluate(parsers, "usual_time(text)", texts) == [None] * len(texts)


@settings(max_examples=30)
@given(st.integers(-(10**11), 10**11), st.sampled_from([0, 1, 2, 3]), st.sampled_from(".,"))
def test_numbers_are_read_in_any_locale(parsers, digits, decimals, mark):
    number = digits / 10**decimals
    groupings = ["", "," if mark == "." else ".", " ", "\N{NARROW NO-BREAK SPACE}", "'"]
    texts = [f"{number:,.{decimals}f}".translate({ord(","): group, ord("."): mark}) for group in groupings]
    texts += [f"{texts[1]} €", texts[0].translate({code: code + 0xFEE0 for code in b"0123456789-.,"})]
    texts += [f"({texts[1][1:]})", f"{texts[1][1:]}-"] if digits < 0 else []
    assert evaluate(parsers, f"number(text, '{mark}')", texts) == [number] * len(texts)


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


TRICKY = st.text('"\\[]{}a', max_size=4)


@settings(max_examples=50)
@given(st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=12))
def test_the_pattern_for_nesting_measures_depth(parsers, value):
    within = [f"regexp_full_match(text, '{nested_within(limit)}')" for limit in range(4)]
    assert evaluate(parsers, f"[{', '.join(within)}]", [json.dumps(value)]) == [[depth(value) <= n for n in range(4)]]


RECORDS = st.sampled_from(["u,good,1", "u,bad,1", "u,short", "u,too,many,cells"])


@settings(max_examples=30)
@given(st.lists(RECORDS, min_size=1) | st.lists(RECORDS | st.sampled_from(["", 'u,bad,"two\nlines"']), min_size=1))
def test_rejected_rows_are_found_on_their_lines(parsers, records):
    home, engine = parsers
    home.write("clicks/a.csv", "\n".join(["Title", "user_id,item_id,event_time", *records]))
    lines = [3 + sum(record.count("\n") + 1 for record in records[:number]) for number in range(len(records))]
    with read(engine, find_files(Lake(home.settings), "clicks", engine.scratch)[0], home.settings) as reader:
        rows = engine.rows(reader.cells(range(3)))
        reasons = {ordinal: "bad" for ordinal, row in enumerate(rows, 1) if row[1] == "bad"}
        rejected = [(row.line, row.record) for row in reader.rejected(reasons, len(rows))]
    assert rejected == [pair for pair in zip(lines, records, strict=True) if pair[1] not in ("", "u,good,1")]


def test_a_file_read_by_several_threads_keeps_its_lines_and_loses_its_duplicates(home, monkeypatch):
    monkeypatch.setattr(deduplication, "HASHES_PER_PASS", 20_000)
    random = Random(0)
    rows = [
        (
            f"r{random.randrange(30_000)}",
            "u",
            1772359200,
            random.choice("ABCDEFGH") * (number % 997 > 0),
            number,
            "x" * 300,
        )
        for number in range(60_000)
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [("request_id", "user_id", "event_time", "item_id", "position", "more"), *rows]
    )
    home.write("page_views/a.csv", text.getvalue())
    counts = home.configure(memory="200MB").ingest()

    first = {(request, item): position for request, _, _, item, position, _ in reversed(rows) if item}
    assert counts == {"accepted": len(first), "duplicates": 60_000 - 61 - len(first), "quarantined": 61}
    assert home.rows("SELECT count(*), sum(position) FROM page_views") == [(len(first), sum(first.values()))]
    assert home.rows("SELECT line FROM quarantine ORDER BY 1") == [(number + 2,) for number in range(0, 60_000, 997)]

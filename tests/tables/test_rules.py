"""The SQL gives the example's tables, and matches the Python reference of the rules on any logs."""

import csv
import json
from datetime import UTC, datetime, timedelta
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import Client
from coclick.graph.terms import query_terms
from coclick.spec.tables import STAGES, TABLES
from coclick.storage.lake import Lake
from coclick.tables import runner
from coclick.tables.builder import Builder
from coclick.tables.inputs import inputs_of
from coclick.utils.times import days_between
from tests.conftest import LONG_TESTS
from tests.reference.rules import Candidate, Click, Rules, View, terms
from tests.support.homes import EXAMPLE, Home, march

QUERIES = [None, "red shoes", "Shoes!", "desk lamp", "red desk lamp", "--", "红色鞋", "鞋 red", "CAFÉ 2", "ขาย"]
ITEMS = ["007", "7", "A", "a", "é", "NA", "Z"]


@pytest.mark.parametrize("freshness", ["daily", "realtime"])
def test_the_example_gives_its_tables(home, freshness):
    home.with_example().configure(features__freshness=freshness).run()

    expected = (EXAMPLE / "expected" / f"samples-{freshness}.jsonl").read_text().splitlines()
    columns = "request_id, item_id, position, label, history, context"
    assert home.sql(f"SELECT {columns} FROM samples ORDER BY 1, 3") == [json.loads(line) for line in expected]
    neighbors = home.sql("SELECT COLUMNS(*)::VARCHAR FROM neighbors ORDER BY day, item_id, rank")
    assert neighbors == list(csv.DictReader((EXAMPLE / "expected" / "neighbors.csv").read_text().splitlines()))


def random_logs(random, by_request):
    """Few users, items and instants, so that ties, repeats, limits and midnights all occur."""
    clicks, views, candidates = [], [], []
    for number in range(30):
        request, user, query = f"r{number}", random.choice(["u1", "u1", "u2", "u3", None]), random.choice(QUERIES)
        hour, minute = random.choice([0, 10, 10, 22, 23, 23]), random.choice([0, 1, 29, 30, 58, 59])
        time = datetime(2026, 3, random.randint(1, 3), hour, minute, tzinfo=UTC)

        def near(*minutes, time=time):
            return time + timedelta(minutes=random.choice(minutes))

        context = random.choices(ITEMS, k=random.choice([0, 0, 3]))
        for item in random.choices(ITEMS, k=random.randint(1, 6)):
            row_query = random.choice([query, query, "other"])
            views.append(View(request, user, near(0, 0, 0, 2), item, random.randint(0, 6), row_query, item in context))
        for item in random.choices(ITEMS, k=random.randint(0, 4)):
            candidates.append(Candidate(request, near(0, -1), item, random.choice([None, 1, 2, 3])))
        for item in random.choices(ITEMS, k=random.randint(0, 5)):
            request_id = random.choice([request] * 5 + [None, "unheard-of"]) if by_request else None
            if user or request_id:
                clicked_at = near(-1, 0, 1, 1, 2, 30, 31, 2000)
                click = Click(user, item, clicked_at, request_id, random.choice([None] * 20 + QUERIES))
                clicks += [click] * random.randint(1, 2)
    return clicks, views, candidates


SETTINGS = st.fixed_dictionaries(
    {
        "timezone": st.sampled_from(["UTC", "Europe/Berlin"]),
        "logs__max_user_clicks": st.sampled_from([1000, 9]),
        "graph__days": st.integers(1, 3),
        "graph__window": st.sampled_from([3, 1, 2]),
        "graph__session_gap_minutes": st.sampled_from([30, 1]),
        "graph__query_similarity": st.sampled_from([0.3, 0.5, 0]),
        "graph__user_cap": st.sampled_from([2, 1, 5]),
        "graph__neighbors": st.sampled_from([3, 20]),
        "features__history": st.sampled_from([4, 20, 1]),
        "features__page_context": st.sampled_from([2, 10, 0]),
        "features__candidates": st.sampled_from([2, 60]),
        "features__attribution_minutes": st.sampled_from([30, 1]),
        "features__freshness": st.sampled_from(["realtime", "daily"]),
    }
)


def build_random_logs(home, random, by_request):
    clicks, views, candidates = random_logs(random, by_request)
    for log, header, events in [
        ("clicks", f"user_id,item_id,event_time,{'request_id' if by_request else 'unused'},query", clicks),
        ("page_views", "request_id,user_id,event_time,item_id,position,query,context_only", views),
        ("candidates", "request_id,event_time,item_id,rank", candidates),
    ]:
        rows = [list(vars(event).values()) for event in random.sample(events, len(events))]
        for part in range(2):  # two deliveries, so that merging is tested too
            home.write_csv(f"{log}/{part}.csv", header, rows[part::2])
            home.ingest()
    days = days_between(march(1) - timedelta(days=1), march(5))
    builder = Builder(Lake(home.settings), days)
    for stage in STAGES:
        builder.build(stage)
    return clicks, views, candidates, days


@pytest.mark.slow
@settings(max_examples=40 if LONG_TESTS else 8)
@given(random=st.randoms(use_true_random=True), overrides=SETTINGS, by_request=st.sampled_from([True, True, False]))
def test_the_sql_matches_the_reference_rules(tmp_path_factory, random, overrides, by_request):
    home = Home(tmp_path_factory.mktemp("rules")).configure(**overrides)
    clicks, views, candidates, days = build_random_logs(home, random, by_request)

    rules = Rules(home.settings, clicks, views, candidates, by_request)
    assert home.sql("FROM samples ORDER BY request_id, position, item_id") == rules.samples(days[-1])
    neighbors = [(day, *row) for day in days for row in rules.neighbors(day)]
    assert home.rows("FROM neighbors ORDER BY day, item_id, rank") == neighbors
    actual = {
        (day, entity, name): (impressions, clicked, pytest.approx(ctr))
        for entity in ("item", "user")
        for day, name, impressions, clicked, ctr in home.rows(
            f"SELECT day, {entity}_id, {entity}_impressions, {entity}_clicks, {entity}_ctr "
            f"FROM {entity}_features WHERE {entity}_impressions > 0"
        )
    }
    assert actual == {(day, *key): counts for day in days for key, counts in rules.statistics(day).items()}


@pytest.mark.slow
@pytest.mark.parametrize("freshness", ["daily", "realtime"])
def test_sliced_and_unsliced_queries_give_the_same_tables(home, monkeypatch, freshness):
    home.configure(timezone="Europe/Berlin", features__freshness=freshness)
    day = build_random_logs(home, Random(freshness), by_request=True)[-1][2]
    for table in [table for table in TABLES.values() if table.slicing]:
        lake = Lake(home.settings)
        inputs, written = inputs_of(lake, table, day), []
        rows = sum(partition.rows for partition in inputs[table.slicing.table])
        lake.partitions[table.name].pop(day, None)  # or its files would be kept
        for count in (1, 4):
            monkeypatch.setattr(runner, "SLICE_BYTES", rows * table.slicing.row_bytes / count)
            written.append(runner.write_table(lake, table, day, inputs))
        unsliced, sliced = written
        assert (sliced.version, len(sliced.files) > 1, unsliced.rows > 1) == (unsliced.version, True, True), table.name
        if table.name == "samples":
            times = pq.read_table(lake.paths([sliced]))["event_time"].to_pylist()
            assert times == sorted(times)


def test_an_inactive_user_is_published_but_not_stored_again(home):
    for day, users in [(1, 3), (2, 1), (3, 1)]:
        home.write_day(day, pages=users)
    assert home.run("publish").rows("SELECT day(day), user_id FROM visitors ORDER BY ALL") == [(1, "u0"), (2, "u0")]
    assert home.rows("SELECT history FROM user_features WHERE day = '2026-03-03' AND user_id = 'u2'") == [(["B", "A"],)]
    assert Client(home.path).lookup("u2").history == ["B", "A"]
    assert not list(home.path.glob("lake/user_features/*/*"))


@given(st.lists(st.sampled_from(QUERIES) | st.text("aB1 -é红カ", max_size=8), min_size=1, max_size=5))
def test_models_read_the_terms_that_sessions_do(queries):
    flat_terms, counts = query_terms(pa.array(queries, pa.string()))
    remaining = iter(flat_terms.to_pylist())
    assert [{next(remaining) for _ in range(count)} for count in counts] == [terms(query) for query in queries]


def test_a_request_id_reused_the_next_day_gives_two_pages(home):
    for day in (1, 2):
        home.write_day(day, pages=1, items="AB" if day == 1 else "CDE")
        for path in home.logs.glob(f"*/{march(day)}.csv"):
            path.write_text(path.read_text().replace(f"r{day}-0", "r"))
    actual = home.run().rows("SELECT day(day), item_id, label FROM samples ORDER BY ALL")
    assert actual == [(1, "A", 1), (1, "B", 1), (2, "C", 1), (2, "D", 1), (2, "E", 0)]


@pytest.mark.parametrize("freshness", ["daily", "realtime"])
def test_changing_the_future_leaves_a_page_as_it_was(home, tmp_path, freshness):
    home.with_example().configure(features__freshness=freshness)
    changed = home.copy(tmp_path / "changed")
    later = [("r5", "u1", "2026-03-02T09:00:00Z", "L"), ("r5", "u1", "2026-03-02T09:00:01Z", "N")]
    changed.write_csv("clicks/more.csv", "request_id,user_id,event_time,item_id", later)

    def features(variant):
        columns = "history, context, candidates, user_impressions, user_clicks, user_ctr"
        page = variant.run().rows(f"SELECT {columns} FROM sample_pages WHERE request_id = 'r5'")
        return page, variant.rows("FROM item_features WHERE serves_day = '2026-03-02'")

    assert features(home) == features(changed)
    assert changed.rows("SELECT sum(label) FROM samples WHERE request_id = 'r5'") == [(3,)]


def test_labels_come_only_from_what_was_shown(home):
    home.write("candidates/c.jsonl", '{"request_id": "r", "event_time": 1772359200, "item_ids": ["A", "B", "C"]}')
    home.write("page_views/p.csv", "request_id,user_id,event_time,item_ids\nr,u,1772359200,A|B")
    clicks = [("r", "u", 1772359201, "B"), ("r", "u", 1772359202, "B"), ("r", "u", 1772359203, "Z")]
    home.write_csv("clicks/c.csv", "request_id,user_id,event_time,item_id", clicks)

    actual = home.run().rows("SELECT item_id, label, candidates FROM samples")
    assert actual == [("A", 0, ["A", "B", "C"]), ("B", 1, ["A", "B", "C"])]
    assert home.status()["days"][0]["orphan_clicks"] == 1


def test_a_bot_stays_in_the_lake_and_does_not_affect_the_graph(home):
    home.configure(memory="500MB").write_day(1)
    clicks = [("bot", 1772359200 + number / 10, "AZ"[number % 2]) for number in range(100_000)]
    home.write_csv("clicks/bot.csv", "user_id,event_time,item_id", clicks)

    assert home.run().rows("SELECT item_id, neighbor_id FROM neighbors ORDER BY ALL") == [("A", "B"), ("B", "A")]
    day = home.status()["days"][0]
    assert (day["bots"], day["clicks"]) == (1, 100_006)

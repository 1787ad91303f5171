"""`coclick features`, `coclick export` and `coclick sql` on a home that declares one feature of each kind."""

import csv
import json
from datetime import UTC, datetime, timedelta
from random import Random

import pyarrow.parquet as pq
import pytest

from coclick import CoclickError
from coclick.pipeline import steps
from coclick.report.feature_summary import summarize
from coclick.report.page import render
from coclick.report.training_set import export_training_set
from coclick.spec.catalog import catalog_of
from coclick.spec.tables import STAGES
from coclick.storage.lake import Lake
from coclick.tables.builder import Builder
from coclick.tables.query import write_query
from tests.reference.declared import DAYS, ITEMS, WINDOW, ZONE, Logs, day_of
from tests.support.homes import Home, march

pytestmark = pytest.mark.slow

LOGS = Logs.draw(Random(0))
IMPRESSIONS = [(page, item) for page in LOGS.pages for item in page.distances]


def build(home, days):
    steps.ingest(home.settings, [])
    builder = Builder(Lake(home.settings), days)
    for stage in STAGES:
        builder.build(stage)
    return home


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    return build(LOGS.write(Home(tmp_path_factory.mktemp("declared") / "a shop's [home]")), DAYS)


def label(outcome, page, item):
    """The last half hour's pages may still be clicked, and a purchase has its window."""
    is_open = {"click": timedelta(0), "like": timedelta(minutes=30), "purchase": WINDOW}[outcome]
    if page.time.astimezone(UTC) >= datetime(2026, 3, 6, tzinfo=ZONE) - is_open:
        return None
    return int(any((other, each) == (page, item) for other, each, _ in LOGS.outcomes(outcome)))


def test_the_export_has_each_impressions_inputs_and_labels(declared, tmp_path):
    assert export_training_set(declared.settings, tmp_path / "set.parquet") == len(IMPRESSIONS)
    rows = {(row["request_id"], row["item_id"]): row for row in pq.read_table(tmp_path / "set.parquet").to_pylist()}
    for page, item in IMPRESSIONS:
        row, features = rows[page.request, item], LOGS.features(page, item)
        for feature in catalog_of(declared.settings).features:
            if feature.labels:
                expected = features.get(feature.column, [None] * len(feature.labels))
                assert [row[f"{feature.column}_{name}"] for name in feature.labels] == pytest.approx(expected)
            else:
                assert row[feature.column] == features.get(feature.column)
        assert (row["request_hour"], row["request_weekday"]) == (page.time.hour, page.time.isoweekday())
        assert row["item_brand"] == ITEMS.get(item, {}).get("brand")
        assert row["position"] == list(page.distances).index(item) + 1
        labels = [row[name] for name in ("label", "label_like", "label_purchase")]
        assert labels == [label(outcome, page, item) for outcome in ("click", "like", "purchase")]
    assert {row["label_purchase"] for row in rows.values()} == {0, 1, None}


def test_the_export_takes_a_range_and_refuses_a_wrong_one(declared, tmp_path):
    path = tmp_path / "set.parquet"
    assert "Wrote" in declared.start("export", path, "--from", "2026-03-04").communicate()[0]
    assert set(pq.read_table(path)["day"].to_pylist()) == {march(4), march(5)}
    with pytest.raises(CoclickError, match="from 2026-03-01 to 2026-03-05"):
        export_training_set(declared.settings, path, march(6))
    with pytest.raises(CoclickError, match=r"ends in \.parquet"):
        export_training_set(declared.settings, tmp_path / "set.csv")


def test_coverage_and_rates_match_the_reference(declared):
    summary = json.loads(declared.start("features", "--json").communicate()[0])
    coverage = {feature["column"]: feature["coverage"] for feature in summary["features"]}
    last = [LOGS.features(page, item) for page, item in IMPRESSIONS if day_of(page) == DAYS[-1]]
    for feature in catalog_of(declared.settings).features:
        assert coverage[feature.column] == pytest.approx(sum(feature.column in each for each in last) / len(last))
    for outcome in summary["outcomes"]:
        labels = [value for pair in IMPRESSIONS if (value := label(outcome["name"], *pair)) is not None]
        assert (outcome["impressions"], outcome["rate"]) == (len(labels), pytest.approx(sum(labels) / len(labels)))
    assert [outcome["name"] for outcome in summary["outcomes"]] == ["click", "like", "purchase"]
    assert "features/spending.sql" in render(declared.settings)


def test_drift_is_large_only_where_the_values_changed(home):
    (home.path / "coclick.toml").write_text(
        "logs.page_views.request = { categorical = ['app', 'shop'], numeric = ['metres', 'steady'] }"
    )
    for day in (1, 2, 3):
        is_new, random, rows = day == 3, Random(day), []
        for n in range(400):
            app, metres = "v2" if is_new and n % 2 else "v1", random.random() + is_new
            fields = app, random.randrange(10**4), metres, random.random()
            rows.append((f"r{day}-{n}", f"u{n}", f"{march(day)}T10:00Z", "A", 1, *fields))
        header = "request_id,user_id,event_time,item_id,position,app,shop,metres,steady"
        home.write_csv(f"page_views/{day}.csv", header, rows)
        home.write_csv(f"clicks/{day}.csv", "request_id,user_id,event_time,item_id", [rows[0][:4]])
    home.write("items/items.csv", 'item_id,ctr,"a""b"\nA,0.5,x\n')
    features = summarize(Lake(build(home, DAYS[:3]).settings), None)["features"]
    drift = {feature["column"]: feature["drift"] for feature in features}
    assert (drift["request_app"], drift["request_metres"], drift["item_numbers.ctr"]) == (0.5, 1, 0)
    assert drift["request_shop"] < 0.1 and drift["request_steady"] < 0.15


def test_the_readers_of_a_feature_are_the_live_models(live_shop):
    text = live_shop.start("features").communicate()[0]
    readers = {
        line.split()[0]: set(line.replace(",", "").split()) & {"gin", "dcin"} for line in text.splitlines() if line
    }
    assert (readers["neighbors"], readers["context"], readers["brand"]) == ({"gin"}, {"dcin"}, {"gin", "dcin"})


def test_sql_shows_the_declared_columns_and_writes_files(declared, tmp_path):
    query = "SELECT request_id, item_id, request_device, impression_distance FROM samples ORDER BY ALL"
    expected = sorted((page.request, item, page.device, page.distances[item]) for page, item in IMPRESSIONS)
    write_query(declared.settings, query, tmp_path / "it's.parquet")
    assert [tuple(row.values()) for row in pq.read_table(tmp_path / "it's.parquet").to_pylist()] == expected

    declared.start("sql", "SELECT count(*) AS n FROM log_purchase", "--output", tmp_path / "n.csv").communicate()
    with pytest.raises(CoclickError, match="halfway"):
        write_query(declared.settings, "SELECT error('halfway') FROM samples", tmp_path / "n.csv")
    assert list(csv.reader((tmp_path / "n.csv").read_text().splitlines())) == [["n"], [str(len(LOGS.orders))]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["it's.parquet", "n.csv"]
    with pytest.raises(CoclickError, match="Name another folder"):
        write_query(declared.settings, query, declared.logs / "clicks" / "all.csv")

"""Every kind of declared feature is the same in samples, lookups and a plain reference, and ignores the future."""

from collections import Counter
from datetime import datetime
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from coclick import Client
from coclick.pipeline import steps
from coclick.release.manager import manage_releases
from coclick.spec.catalog import catalog_of
from coclick.spec.tables import STAGES
from coclick.storage.lake import Lake
from coclick.tables import runner
from coclick.tables.builder import Builder
from coclick.tables.inputs import inputs_of
from tests.reference.declared import DAYS, ZONE, Logs, day_of
from tests.support.homes import Home


def build(home, logs):
    """Without the checks, which such small random days would fail."""
    steps.ingest(logs.write(home).settings, [])
    builder = Builder(Lake(home.settings), DAYS)
    for stage in STAGES:
        builder.build(stage)
    return home


def sampled_features(home):
    """By request and item, as a model is given them."""
    features = catalog_of(home.settings).features
    items = {(row["serves_day"], row["item_id"]): row for row in home.sql("FROM item_features")}
    sampled = {}
    for page in home.sql("FROM sample_pages"):
        for slot, item in enumerate(page["item_ids"]):
            row = page | items.get((str(page["day"]), item), {})
            values = {
                f.column: row[f.column][slot] if f.entity == "impression" else row.get(f.column) for f in features
            }
            sampled[page["request_id"], item] = {name: value for name, value in values.items() if value is not None}
    return sampled


def approximately(values):
    is_numeric = {name: isinstance(value, list) and not isinstance(value[0], str) for name, value in values.items()}
    return {name: pytest.approx(value) if is_numeric[name] else value for name, value in values.items()}


@pytest.mark.slow
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers())
def test_samples_and_lookups_match_the_reference(tmp_path_factory, seed):
    logs = Logs.draw(Random(seed))
    home = build(Home(tmp_path_factory.mktemp("declared")), logs)
    sampled, features = sampled_features(home), catalog_of(home.settings).features
    assert sampled == {
        (p.request, item): approximately(logs.features(p, item)) for p in logs.pages for item in p.distances
    }
    assert {name for values in sampled.values() for name in values} == {feature.column for feature in features}
    references = dict(home.rows("SELECT request_id, candidates_score FROM sample_pages"))
    assert references == {p.request: sorted(s for s in p.scores.values() if s is not None) or None for p in logs.pages}
    for outcome in ("like", "purchase"):
        expected = Counter((page.request, item, day) for page, item, day in logs.outcomes(outcome))
        assert expected and Counter(home.rows(f"SELECT request_id, item_id, day FROM outcome_{outcome}")) == expected

    for day, next_day in zip(DAYS[1:-1:2], DAYS[2::2], strict=True):
        with manage_releases(home.settings) as releases:
            releases.publish(day)
        client = Client(home.path)
        for page in (page for page in logs.pages if day_of(page) == next_day):
            request = {"device": page.device, "basket": page.basket}
            lookup = client.lookup(page.user, page.distances, at=page.time, query=page.query, request=request)
            for item in lookup.items:
                served = {}
                for feature in (feature for feature in features if not feature.is_field):
                    attributes = (item if feature.entity in ("item", "impression") else lookup.user).attributes
                    values = [
                        attributes[name]
                        for label in feature.labels
                        if (name := f"{feature.name}.{label}") in attributes
                    ]
                    served[feature.column] = values or attributes.get(feature.name)
                expected = {f.column: sampled[page.request, item.id].get(f.column) for f in features if not f.is_field}
                assert served == expected


@pytest.mark.slow
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(), day=st.integers(2, 4), hour=st.sampled_from([10, 0, 23]))
def test_later_events_change_no_feature(tmp_path_factory, seed, day, hour):
    random, time = Random(seed), datetime(2026, 3, day, hour, 30, tzinfo=ZONE)
    logs = Logs.draw(random)
    before, after = (
        sampled_features(build(Home(tmp_path_factory.mktemp("future")), each))
        for each in (logs, logs.with_another_future(time, random))
    )
    earlier = [(page.request, item) for page in logs.pages if page.time < time for item in page.distances]
    assert before != after and [before[key] for key in earlier] == [after[key] for key in earlier]


@pytest.mark.slow
def test_slices_give_the_tables_that_whole_queries_do(home, monkeypatch):
    build(home, Logs.draw(Random(0)))
    for name in ("item_features", "user_features", "visitors", "samples"):
        lake = Lake(home.settings)
        table, written = lake.catalog.tables[name], []
        inputs = inputs_of(lake, table, DAYS[3])
        lake.partitions[name].pop(DAYS[3], None)
        for slice_bytes in (
            10**9,
            sum(each.rows for each in inputs[table.slicing.table]) * table.slicing.row_bytes / 3,
        ):
            monkeypatch.setattr(runner, "SLICE_BYTES", slice_bytes)
            written.append(runner.write_table(lake, table, DAYS[3], inputs))
        assert written[0].version == written[1].version and len(written[1].files) > 1, name


def test_a_renamed_sql_column_is_rebuilt_though_its_values_are_the_same(home):
    (home.with_example().path / "features").mkdir()
    for name in ("clickers", "fans"):
        query = f"SELECT item_id, count(DISTINCT user_id) AS {name} FROM clicks GROUP BY item_id"
        (home.path / "features" / "reach.sql").write_text(query)
        (item,) = Client(home.run("publish").path).lookup(None, ["A"]).items
        assert item.attributes[name] > 0

"""An unmodified Feast agrees with Coclick."""

import os
import shutil
import subprocess
from importlib.resources import files

import pandas as pd
import pyarrow as pa
import pytest
from feast import FeatureStore
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import Client
from coclick.online import feast_encoding
from tests.support.homes import PROGRAMS


def feast_store(home):
    return FeatureStore(repo_path=str(home.path / "feature_repo"))


def read_online(store, features, **keys):
    (generation,) = store.get_online_features(["release:generation"], [{"channel": "live"}]).to_dict()["generation"]
    columns = store.get_online_features(features, [{"generation": generation, **keys}]).to_dict()
    return {name: value for name, (value,) in columns.items()}


def assert_online_reads_equal_lookups(home, users, items):
    store, client = feast_store(home), Client(home.path)
    for user, item in zip(users, items, strict=True):
        lookup = client.lookup(user, [item])
        feast_row = {}
        for service in ("gin", "dcin"):
            feast_row |= read_online(store, store.get_feature_service(service), user_id=user, item_id=item)
        for name in ("history", "history_times", "context"):
            assert (feast_row[name] if lookup.user.known else feast_row[name] or []) == getattr(lookup, name)
        for entity, profile in [("user", lookup.user), ("item", lookup.items[0])]:
            assert profile.known == (feast_row[f"{entity}_impressions"] is not None)
            if profile.known:
                assert feast_row[f"{entity}_categories"] | feast_row[f"{entity}_numbers"] == profile.attributes
                for name in ("impressions", "clicks", "ctr"):
                    assert feast_row[f"{entity}_{name}"] == getattr(profile, name)
        for node, neighbors in list(lookup.neighbors.items())[::10]:
            assert (read_online(store, ["item_neighbors:neighbors"], item_id=node)["neighbors"] or []) == neighbors


def test_online_reads_equal_lookups(shop, each_store):
    ids = [*range(15), "-unknown"]
    assert_online_reads_equal_lookups(shop.run("publish"), [f"u{n}" for n in ids], [f"i{n}" for n in ids])


TEXTS = st.text(max_size=3) | st.just("long" * 5000)
NUMBERS, FLOATS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 200), st.floats(allow_nan=False)
IDS = pa.list_(pa.string())
# A column's type, its cells, and Feast's message for a cell.
COLUMN_KINDS = [
    (pa.string(), TEXTS, lambda text: Value(string_val=text)),
    (pa.int64(), NUMBERS, lambda number: Value(int64_val=number)),
    (pa.float64(), FLOATS, lambda number: Value(double_val=number)),
    (IDS, st.lists(TEXTS), lambda texts: Value(string_list_val={"val": texts})),
    (pa.list_(pa.int64()), st.lists(NUMBERS), lambda numbers: Value(int64_list_val={"val": numbers})),
    (pa.list_(pa.float64()), st.lists(FLOATS), lambda numbers: Value(double_list_val={"val": numbers})),
    (
        pa.list_(IDS),
        st.lists(st.lists(TEXTS)),
        lambda lists: Value(list_val={"val": [{"string_list_val": {"val": value}} for value in lists]}),
    ),
    (
        pa.map_(pa.string(), pa.float64()),
        st.dictionaries(TEXTS, FLOATS, max_size=1),  # protobuf writes a longer map in an unspecified order
        lambda pairs: Value(map_val={"val": {key: Value(double_val=value) for key, value in pairs.items()}}),
    ),
]


@settings(max_examples=300)
@given(st.data(), st.sampled_from(COLUMN_KINDS), st.integers(0, 2))
def test_bulk_encoded_values_match_feast_byte_for_byte(data, kind, skipped):
    column_type, cell, message = kind
    cells = data.draw(st.lists(st.none() | cell, min_size=skipped + 1, max_size=6))
    expected = [(Value() if value is None else message(value)).SerializeToString() for value in cells[skipped:]]
    assert feast_encoding.encode_values(pa.array(cells, column_type).slice(skipped)).to_pylist() == expected
    assert [feast_encoding.decode(value) for value in expected] == cells[skipped:]


@given(st.lists(TEXTS, min_size=1))
def test_bulk_encoded_keys_match_feast(ids):
    names = "generation", "item_id"
    keys = [EntityKey(join_keys=names, entity_values=[Value(string_val="g"), Value(string_val=id)]) for id in ids]
    encoded = feast_encoding.encode_keys(feast_encoding.key_prefix(names, "g"), pa.array(ids))
    assert encoded.to_pylist() == [*map(serialize_entity_key, keys)]


def test_empty_lists_and_odd_paths_read_back(home, each_store):
    home.with_example().run("publish")
    assert Client(home.path).lookup("u3").context == [["B", "C"], [], ["B", "D"], ["C", "D"]]
    assert_online_reads_equal_lookups(home, ["u1", "u2", "u3"], ["007", "7", "O"])


def test_historical_reads_equal_the_samples(live_shop):
    user = ["history", "history_times", "context", "user_impressions", "user_clicks", "user_ctr", "user_categories"]
    item = ["neighbors", "item_impressions", "item_clicks", "item_ctr", "item_categories", "item_numbers"]
    expected = live_shop.sql(f"""
        SELECT request_id, serves_day AS generation, event_time AS event_timestamp, user_id, item_id,
            {", ".join(user + item)}
        FROM (SELECT *, item_ids[1] AS item_id FROM sample_pages) AS pages
        JOIN item_features USING (item_id)
        WHERE pages.day = item_features.day + 1 ORDER BY request_id""")
    requests = pd.DataFrame(expected)[["request_id", "generation", "event_timestamp", "user_id", "item_id"]]

    store = feast_store(live_shop)
    actual = [{} for _ in expected]
    for service in ("gin", "dcin"):
        table = store.get_historical_features(requests, store.get_feature_service(service)).to_arrow()
        for row, features in zip(actual, table.sort_by("request_id").to_pylist(maps_as_pydicts="strict"), strict=True):
            row |= features
    assert len(expected) == 4800
    assert [{name: row[name] for name in expected[0]} for row in actual] == expected


@pytest.mark.slow
def test_stock_apply_works_on_the_repository_and_keeps_the_release(home, tmp_path):
    home = home.with_example().copy(tmp_path / "plain").run("publish")
    packaged = shutil.copytree(files("coclick") / "feature_repo", tmp_path / "feature_repo")
    for repository in (packaged, home.path / "feature_repo"):
        environment = os.environ | {"COCLICK_HOME": str(home.path)}
        subprocess.run([PROGRAMS / "feast", "apply"], cwd=repository, env=environment, check=True)
    assert {service.name for service in feast_store(home).list_feature_services()} >= {"gin", "dcin"}
    assert_online_reads_equal_lookups(home, ["u1"], ["A"])

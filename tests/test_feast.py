"""An unmodified Feast agrees with Coclick."""

import os
import shutil
import subprocess
from importlib.resources import files

import pandas as pd
from feast import FeatureStore

from coclick import Client
from tests.homes import PROGRAMS


def stock(home):
    return FeatureStore(repo_path=str(home.path / "feature_repo"))


def online(store, features, **keys):
    (generation,) = store.get_online_features(["release:generation"], [{"channel": "live"}]).to_dict()["generation"]
    found = store.get_online_features(features, [{"generation": generation, **keys}]).to_dict()
    return {name: value for name, (value,) in found.items()}


def assert_online_reads_equal_lookups(home, users, items):
    store, client = stock(home), Client(home.path)
    for user, item in zip(users, items, strict=True):
        ours = client.lookup(user, [item])
        theirs = {}
        for service in ("gin", "dcin"):
            theirs |= online(store, store.get_feature_service(service), user_id=user, item_id=item)
        for name in ("history", "history_times", "context"):
            assert (theirs[name] if ours.user.known else theirs[name] or []) == getattr(ours, name)
        for entity, profile in [("user", ours.user), ("item", ours.items[0])]:
            assert profile.known == (theirs[f"{entity}_impressions"] is not None)
            if profile.known:
                assert theirs[f"{entity}_categories"] | theirs[f"{entity}_numbers"] == profile.attributes
                for name in ("impressions", "clicks", "ctr"):
                    assert theirs[f"{entity}_{name}"] == getattr(profile, name)
        for node, neighbors in list(ours.neighbors.items())[::10]:
            assert (online(store, ["item_neighbors:neighbors"], item_id=node)["neighbors"] or []) == neighbors


def test_online_reads_equal_lookups(live_shop):
    ids = [*range(15), "-unknown"]
    assert_online_reads_equal_lookups(live_shop, [f"u{each}" for each in ids], [f"i{each}" for each in ids])


def test_empty_lists_and_odd_paths_read_back(home):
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

    store = stock(live_shop)
    found = [{} for _ in expected]
    for service in ("gin", "dcin"):
        table = store.get_historical_features(requests, store.get_feature_service(service)).to_arrow()
        for row, more in zip(found, table.sort_by("request_id").to_pylist(maps_as_pydicts="strict"), strict=True):
            row |= more
    assert len(expected) == 4800
    assert [{name: row[name] for name in expected[0]} for row in found] == expected


def test_stock_apply_works_on_the_repository_and_keeps_the_release(home, tmp_path):
    home = home.with_example().copy(tmp_path / "plain").run("publish")
    shipped = shutil.copytree(files("coclick") / "feature_repo", tmp_path / "feature_repo")
    for repository in (shipped, home.path / "feature_repo"):
        environment = os.environ | {"COCLICK_HOME": str(home.path)}
        subprocess.run([PROGRAMS / "feast", "apply"], cwd=repository, env=environment, check=True)
    assert {service.name for service in stock(home).list_feature_services()} >= {"gin", "dcin"}
    assert_online_reads_equal_lookups(home, ["u1"], ["A"])

"""Stock Feast reads a home's declared features, and a team's own views live beside them."""

import subprocess

import pandas as pd
import pytest

from coclick import Client
from tests.feature_repo.test_feast import feast_store, read_online
from tests.support.homes import PROGRAMS

pytestmark = pytest.mark.slow

OWN_VIEW = """
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Float64

seller = Entity(name="seller", join_keys=["seller_id"], value_type=ValueType.STRING)
source = FileSource(name="ratings", path={path!r}, timestamp_field="at")
view = FeatureView(name="seller_ratings", entities=[seller], schema=[Field(name="stars", dtype=Float64)], source=source)
"""
FEATURES = ["user_profile:user_clicked_price", "user_profile:counter_user_by_brand", "item_profile:item_tags"]
FEATURES += ["counter_device_by_style:impression_device_by_style"]


def counter(profile, name):
    return [value for key, value in profile.attributes.items() if key.startswith(f"{name}.")]


def test_online_reads_equal_lookups_and_a_removed_counter_leaves_the_store(declared_shop, tmp_path, each_store):
    shop = declared_shop.copy_unserved(tmp_path / "shop").run("publish")
    lookup = Client(shop.path).lookup("u1", [f"i{number}" for number in range(20)], request={"device": "ios"})
    for item in lookup.items:
        keys = {"user_id": "u1", "item_id": item.id, "request_device": "ios", "item_style": item.attributes["style"]}
        row = read_online(feast_store(shop), FEATURES, **keys)
        assert row["user_clicked_price"] == lookup.user.attributes["clicked_price"]
        assert row["item_tags"] == item.attributes.get("tags")
        assert row["counter_user_by_brand"].get(item.attributes["brand"], []) == counter(item, "user_by_brand")
        assert row["impression_device_by_style"] == counter(item, "device_by_style") != []

    path = shop.path / "coclick.toml"
    for renamed in ("first", "second", "third"):
        settings = (declared_shop.path / "coclick.toml").read_text().replace("device_by_style", renamed)
        path.write_text("retention.generation_minutes = 0" + settings)
        shop.run("publish")
    views = {view.name for view in feast_store(shop).list_feature_views()}
    assert {"counter_second", "counter_third"} <= views and not views & {"counter_device_by_style", "counter_first"}


def test_historical_reads_equal_the_samples(declared_shop):
    expected = declared_shop.sql("""
        SELECT request_id, serves_day AS generation, event_time AS event_timestamp, user_id, item_id, request_device,
            item_categories['style'] AS item_style, item_categories['brand'] AS brand, user_clicked_price, item_tags,
            impression_device_by_style[1] AS impression_device_by_style, impression_user_by_brand[1] AS by_brand
        FROM (SELECT *, item_ids[1] AS item_id FROM sample_pages) AS pages
        JOIN item_features USING (item_id)
        WHERE pages.day = item_features.day + 1 ORDER BY request_id""")
    requests = pd.DataFrame(expected).iloc[:, :8]
    table = feast_store(declared_shop).get_historical_features(requests, FEATURES).to_arrow().sort_by("request_id")
    actual = table.to_pylist(maps_as_pydicts="strict")
    for row in actual:
        row["by_brand"] = (row.pop("counter_user_by_brand") or {}).get(row["brand"])
    assert actual == expected and sum(row["by_brand"] is not None for row in actual) > 1000


def test_a_teams_own_view_works_online_and_offline_and_survives_publishing(home, tmp_path, each_store):
    home = home.with_example().copy(tmp_path / "plain").run("publish")
    repository, at = home.path / "feature_repo", pd.Timestamp("2026-03-02 12:00Z")
    pd.DataFrame({"seller_id": ["s1"], "stars": [4.5], "at": [at]}).to_parquet(tmp_path / "ratings.parquet")
    (repository / "sellers.py").write_text(OWN_VIEW.format(path=str(tmp_path / "ratings.parquet")))
    for command in (["apply"], ["materialize", "2026-01-01T00:00:00", "2026-04-01T00:00:00"]):
        subprocess.run([PROGRAMS / "feast", *command], cwd=repository, check=True)
    home.write_day(3)
    store = feast_store(home.run("publish"))

    online = store.get_online_features(["seller_ratings:stars"], [{"seller_id": "s1"}]).to_dict()
    assert online["stars"] == [4.5] and Client(home.path).lookup("u1").history
    requests = pd.DataFrame({"seller_id": ["s1"], "event_timestamp": [at + pd.Timedelta(days=1)]})
    assert store.get_historical_features(requests, ["seller_ratings:stars"]).to_df()["stars"].tolist() == [4.5]
    requests = requests.assign(generation="2026-03-03", user_id="u1")
    (row,) = store.get_historical_features(requests, ["seller_ratings:stars", "user_profile:user_clicks"]).to_df().iloc
    assert row["stars"] == 4.5 and row["user_clicks"] > 0

    (repository / "registry.pb").unlink()
    assert "seller_ratings" in {view.name for view in feast_store(home.run("publish")).list_feature_views()}

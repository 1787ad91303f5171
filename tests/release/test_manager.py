"""Publishing and rolling back, on each online store."""

import os
import sqlite3
from dataclasses import replace

import pytest
import redis

from coclick import Client, CoclickError
from coclick.errors import Unavailable
from coclick.monitoring.status import describe_releases
from coclick.pipeline.steps import publish, rollback
from tests.conftest import SMALL_SHOP
from tests.support.homes import Home, march
from tests.support.ports import free_port
from tests.support.redis_server import PASSWORD, redis_server


def publish_correction(home, items):
    home.write_day(1, pages=1, items=items)
    return home.run("publish", days=[march(1)], reingest=True)


@pytest.mark.slow
def test_a_corrected_day_goes_live_and_old_generations_are_removed(home, each_store):
    home.configure(retention__generation_minutes=0)
    client = Client(home.path)
    for items in ("AB", "CD", "EF", "GH"):
        publish_correction(home, items)
        assert client.lookup("u0", ["A"]).history == list(reversed(items))
    assert client.lookup("u0", ["A"]).neighbors["A"] == []
    assert len(home.online_keys()) == 2 * 3
    assert len(list(home.path.glob("releases/generations/*"))) == 2


@pytest.mark.slow
def test_a_rollback_serves_the_earlier_values_until_new_data_arrives(home, each_store):
    client = Client(publish_correction(home, "AB").path)
    with pytest.raises(CoclickError, match="no earlier release"):
        rollback(home.settings)
    publish_correction(publish_correction(home, "CD"), "EF")
    for restored in (["D", "C"], ["B", "A"]):
        rollback(home.settings)
        assert client.lookup("u0").history == restored
        assert Client(home.run("publish").path).lookup("u0").history == restored
    with pytest.raises(CoclickError, match="no earlier release"):
        rollback(home.settings)

    rollback(home.settings, describe_releases(home.settings)[2]["id"])
    assert client.lookup("u0").history == ["F", "E"]
    publish_correction(home, "GH")
    rollback(home.settings)
    assert client.lookup("u0").history == ["F", "E"]


@pytest.mark.slow
def test_a_rollback_restores_the_models_with_the_features(shop):
    def responses():
        client, at = Client(shop.path), shop.settings.end_of(march(5))
        return client.lookup("u1").history, [
            client.rank("u1", ["i1"], None, None, m, at).scores for m in ("gin", "dcin")
        ]

    before = responses()
    replace(SMALL_SHOP, days=5).write(shop.logs, march(5))
    assert shop.run(None).status()["release"]["day"] == "2026-03-05" and responses() != before
    release = rollback(shop.settings)
    assert (release.day, responses()) == (march(4), before)
    assert shop.run(None).status()["release"]["id"] == release.id


def test_a_patient_client_stays_on_a_generation_only_while_it_is_retained(home):
    home.configure(retention__generation_minutes=0)
    client = Client(publish_correction(home, "AB").path, patient=True)
    client.refresh()
    assert publish_correction(home, "CD") and client.lookup("u0").history == ["B", "A"]
    assert publish_correction(home, "EF") and client.lookup("u0").history == ["F", "E"]


def test_a_sqlite_store_that_is_broken_is_an_error_and_not_an_empty_history(home):
    client = Client(publish_correction(home, "AB").path)
    client.lookup("u0")
    with sqlite3.connect(home.path / "online.db") as store:
        store.execute("DROP TABLE coclick_user_behaviour")
    with pytest.raises(Unavailable, match="online store"):
        client.lookup("u0")


def test_redis_that_is_down_is_an_error_and_a_run_fills_it_again(shop, tmp_path, monkeypatch):
    models, port = shop.status()["release"]["models"], free_port()
    with redis_server(tmp_path, port) as url:
        monkeypatch.setenv("COCLICK_ONLINE_STORE", url)
        client = Client(shop.run("publish").path)
        history = client.lookup("u1").history
    with pytest.raises(Unavailable, match=f"127.0.0.1:{port}") as raised:
        client.lookup("u1")
    assert PASSWORD not in str(raised.value) and "HOME" not in str(raised.value)
    with redis_server(tmp_path, port):
        with pytest.raises(Unavailable, match="No release is live"):
            client.lookup("u1")
        assert shop.run("publish").status()["release"]["models"] == models
        assert client.lookup("u1").history == history != []
        with pytest.raises(CoclickError, match="no earlier release"):
            rollback(shop.settings)
    assert (shop.path / "feature_repo/feature_store.yaml").stat().st_mode & 0o077 == 0


def test_a_redis_that_evicts_or_has_another_homes_release_is_rejected(home, tmp_path, monkeypatch):
    other = publish_correction(Home(tmp_path / "other"), "XY")
    with redis_server(tmp_path) as url:
        monkeypatch.setenv("COCLICK_ONLINE_STORE", url)
        redis.Redis.from_url(url).config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        with pytest.raises(CoclickError, match="noeviction"):
            publish_correction(home, "AB")
        redis.Redis.from_url(url).config_set("maxmemory-policy", "noeviction")
        home.run("publish")
        with pytest.raises(CoclickError, match="another home"):
            publish(other.settings)
        assert Client(home.path).lookup("u0").history == ["B", "A"]


def test_a_forked_process_opens_its_own_connection(home, each_store):
    client = Client(publish_correction(home, "AB").path)
    client.lookup("u0")
    child = os.fork()
    user, expected = ("u0", ["B", "A"]) if child else ("stranger", [])
    try:
        is_right = all(client.lookup(user).history == expected for _ in range(500))
    finally:
        if not child:
            os._exit(not locals().get("is_right"))
    assert is_right and os.waitpid(child, 0)[1] == 0

"""Redis Sentinel and Redis Cluster, with real servers that are killed."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from redis.crc import key_slot

from coclick import Client, CoclickError
from coclick.errors import Unavailable
from coclick.maintenance.user_deletion import forget
from coclick.online import open_store
from coclick.online.base import USER_KEYS
from coclick.online.feast_encoding import key_prefix
from coclick.online.stores.redis import RELEASE, SUFFIX, RedisFeatures
from coclick.pipeline import steps
from tests.support.redis_groups import ClusterGroup, SentinelGroup
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

USERS = [f"u{number}" for number in range(30)]
HISTORIES = {"2026-03-01": ["B", "A"], "2026-03-02": ["D", "C", "B", "A"]}
each_kind = pytest.mark.parametrize("group", [SentinelGroup, ClusterGroup], indirect=True)
cluster = pytest.mark.parametrize("group", [ClusterGroup], indirect=True)


@pytest.fixture
def group(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("redis")) as group:
        yield group.start()


@pytest.fixture
def shop(home, group):
    """The first day is live, and the second is built."""
    home.configure(online_store=group.url, features__freshness="realtime", serving__parity_sample=0).write_day(
        1, len(USERS)
    )
    home.run("publish").write_day(2, len(USERS), "CDEFGHIJKLMNOPQRSTUVWXYZ")
    return home.run()


def port_of(shop, key):
    with open_store(shop.settings).features.client.node_of(key).connection() as connection:
        connection.connect()
        return connection.port


def read_everyone(client):
    """The day that every user's history is right for."""
    lookups = list(map(client.lookup, USERS))
    (day,) = {lookup.release.day for lookup in lookups}
    assert all(lookup.history == HISTORIES[day] for lookup in lookups)
    return day


@each_kind
def test_every_use_of_the_store_works_and_stock_feast_reads_it(shop, group):
    from feast import FeatureStore

    client = Client(shop.run("publish").path)
    assert read_everyone(client) == "2026-03-02"
    folder = shop.path / "feature_repo"
    feast = FeatureStore(repo_path=str(folder), fs_yaml_file=folder / "online.yaml")
    rows = [{"generation": shop.status()["release"]["generation"], "user_id": user} for user in USERS]
    assert feast.get_online_features(["user_behaviour:history"], rows).to_dict()["history"] == [list("DCBA")] * 30

    steps.rollback(shop.settings)
    assert read_everyone(client) == "2026-03-01"
    client.click("u0", "Z")
    assert client.lookup("u0").history == ["Z", "B", "A"]
    assert len(client.rank("u0", ["A", "new", "newer"]).scores) == 3
    forget(shop.settings, ["u0"])
    assert client.lookup("u0").history == []
    store = open_store(shop.settings)
    for generation in store.features.row_counts():
        store.features.delete_generation(generation)
    assert not store.features.row_counts() and not list(store.features.client.scan(key_prefix(USER_KEYS)))


@each_kind
@pytest.mark.parametrize("moment", ["write", "write_pointer"])
def test_a_failover_that_loses_rows_while_publishing_makes_nothing_live(shop, group, monkeypatch, moment):
    """The replica is cut off first, so it takes over without the new generation's latest rows."""
    victim = next(port for port in group.primaries() if group.roles()[port]["connected_slaves"])
    if isinstance(group, ClusterGroup):
        victim = next(port for port in group.primaries() if port != port_of(shop, RELEASE))
    step, calls = getattr(RedisFeatures, moment), []

    def fail_over(*arguments):
        calls.append(arguments)
        if victim in group.ports and (moment == "write_pointer" or len(calls) == 3):
            group.kill(victim)
            wait_until(group.has_recovered, 30)
        return step(*arguments)

    replica = group.node(group.roles()[victim]["slave0"]["port"])
    replica.config_set("masterauth", "wrong")
    replica.client_kill_filter(_type="master")
    with monkeypatch.context() as outage:
        outage.setattr(RedisFeatures, moment, fail_over)
        with pytest.raises(Unavailable, match="lost rows"):
            shop.run("publish")
    assert read_everyone(client := Client(shop.path)) == "2026-03-01"
    shop.run("publish")
    assert read_everyone(client) == "2026-03-02"


@each_kind
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_under_load_a_failover_gives_errors_only_while_it_lasts_and_no_wrong_answer(shop, group, how):
    client, answers, stop = Client(shop.path, patient=True), [], []

    def ask(users):
        while not stop:
            for user in users:
                began = time.monotonic()
                try:
                    lookup = client.lookup(user)
                    answers.append((began, lookup.history == HISTORIES[lookup.release.day]))
                except Unavailable:
                    answers.append((began, None))
                time.sleep(0.005)

    def refresh():
        while not stop:
            with suppress(Unavailable):
                client.refresh()
            time.sleep(0.1)

    client.refresh()
    with ThreadPoolExecutor() as threads:
        workers = [threads.submit(ask, USERS[:15]), threads.submit(ask, USERS[15:]), threads.submit(refresh)]
        try:
            steps.publish(shop.settings)
            group.kill(port_of(shop, RELEASE), how)
            wait_until(group.has_recovered, 30)
            recovered = time.monotonic()
            wait_until(
                lambda: [is_right for _, is_right in answers[-60:]] == [True] * 60 and answers[-60][0] > recovered, 20
            )
        finally:
            stop.append(True)
    for worker in workers:
        worker.result()
    assert {is_right for _, is_right in answers} == {True, None}
    assert read_everyone(client) == "2026-03-02"


@cluster
def test_a_shard_that_comes_back_empty_is_an_error_until_a_run_restores_it(shop, group):
    client = Client(shop.run("publish").path)
    group.node(next(port for port in group.primaries() if port != port_of(shop, RELEASE))).flushall()
    with pytest.raises(Unavailable, match="has lost rows"):
        read_everyone(client)
    shop.run("publish")
    assert read_everyone(client) == "2026-03-02"


@cluster
def test_a_key_is_read_while_its_slot_moves_and_after(shop, group):
    read_everyone(client := Client(shop.path))
    key = key_prefix(USER_KEYS, shop.status()["release"]["generation"], "u0") + SUFFIX
    source, slot = port_of(shop, key), key_slot(key)
    target = next(port for port in group.primaries() if port != source)
    ids = {port: group.command(port, "MYID") for port in (source, target)}
    group.command(target, "SETSLOT", slot, "IMPORTING", ids[source])
    group.command(source, "SETSLOT", slot, "MIGRATING", ids[target])
    keys = group.command(source, "GETKEYSINSLOT", slot, 100)
    group.node(source).migrate(
        "127.0.0.1", target, keys, 0, 1000, auth=group.node(source).get_connection_kwargs()["password"]
    )
    assert key in keys and read_everyone(client) == "2026-03-01"
    for port in (target, source):
        group.command(port, "SETSLOT", slot, "NODE", ids[target])
    assert read_everyone(client) == "2026-03-01"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+sentinel://:s3cret@127.0.0.1:1", "the primary's name"),
        ("redis+cluster://:s3cret@127.0.0.1:1/3", "name no database"),
        ("redis://:s3cret@127.0.0.1:1,127.0.0.1:2/0", "several hosts need"),
        ("redis+sentinel://:s3cret@127.0.0.1:1/shop?sentinel_password=s3cret", "No master found"),
        ("redis+cluster://:s3cret@127.0.0.1:1", "Connection refused"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(home, url, cause):
    with pytest.raises(CoclickError, match=cause) as raised:
        open_store(home.configure(online_store=url).settings).pointer()
    assert "s3cret" not in str(raised.value)

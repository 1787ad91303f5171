"""The logs, the lake and the releases in a real S3 server."""

import gzip
import io
import re
import shutil
import socket
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import redis

from coclick import Client, CoclickError
from coclick.errors import Unavailable
from coclick.ingest.sources import folders
from coclick.maintenance.user_deletion import forget
from coclick.onboarding.create_home import create_home
from coclick.pipeline import steps
from coclick.pipeline.plan import Plan
from coclick.pipeline.steps import rollback
from coclick.storage.lake import Lake
from coclick.utils import object_storage
from tests.conftest import QUICK, SMALL_SHOP
from tests.ingest.test_sources import STORED, days_of_clicks, expected
from tests.maintenance.test_retention import NO_GRACE_PERIOD, SHORT
from tests.support.homes import Home, march
from tests.support.s3_server import clear_s3_cache
from tests.support.sources import Delta, Iceberg

pytestmark = pytest.mark.slow


def put(url, content):
    with object_storage.open_bucket(url) as bucket:
        bucket.pipe_file(url, content)


def deliver(home, url):
    for path in filter(lambda path: path.is_file(), home.logs.rglob("*")):
        put(f"{url}/{path.relative_to(home.logs)}", path.read_bytes())


def contents(url):
    with object_storage.open_bucket(url) as bucket:
        return {name: bucket.cat_file(f"{url}/{name}") for name in object_storage.list_objects(url)}


def test_logs_in_a_bucket_give_the_same_tables_and_are_fetched_once(home, tmp_path, s3, monkeypatch):
    fetched, url = [], f"{s3}/it's [logs]"
    monkeypatch.setattr(
        folders, "download", lambda url, path: (fetched.append(url), object_storage.download(url, path))
    )
    local = Home(tmp_path / "local")
    local.write_day(1)
    local.write("clicks/dt=2/a b*.csv.gz", gzip.compress(b"user_id,item_id,event_time\nu,A,1772445600\nu,,1772445600"))
    local.write("items/items.csv", "item_id,price\nA,3")
    for name in ("clicks/_SUCCESS", "clicks/_temporary/a.csv", "clicks-old/a.csv"):
        local.write(name, "no log")
    deliver(local, url)
    put(f"{url}/clicks/folder/", b"")
    assert home.configure(logs__path=url + "/").ingest() == local.ingest()
    assert home.versions() == local.versions()

    assert not any(home.ingest().values())
    assert len(fetched) == 4
    put(f"{url}/items/items.csv", b"item_id,price\nA,4")
    put(f"{url}/clicks/again.csv", (local.logs / "clicks/2026-03-01.csv").read_bytes())
    assert home.ingest() == {"accepted": 1, "duplicates": 0, "quarantined": 0}
    assert len(fetched) == 6
    assert not list(home.path.glob("scratch/*"))

    settings = home.configure(logs__path=url, logs__marker="done/{day}").settings
    assert not settings.is_finished(march(1))
    put(f"{url}/done/2026-03-01", b"")
    assert settings.is_finished(march(1))
    put(f"{url}/clicks/cut.csv.gz", gzip.compress(b"user_id")[:-9])
    with pytest.raises(CoclickError, match=r"Cannot read s3://.*/clicks/cut\.csv\.gz"):
        home.ingest()


def test_patterns_match_in_a_bucket_as_on_a_disk(home, s3):
    for name in ("a/x.csv", "a/b/x.csv", "a/b/y.tsv", "ab/x.csv", "a/.b/x.csv", "c[1].csv", "c1.csv"):
        home.write(name, "")
    deliver(home, s3)
    for pattern in ("a", "a*", "*", "*/x.csv", "**/x.csv", "a/**", "a/?/*.tsv", "c[[]1].csv", "c[0-9]*", "c1.csv", "z"):
        on_disk, in_bucket = (folders.files_under(root, [pattern], "", None) for root in (home.logs, s3))
        assert [file.name for file in in_bucket] == [file.name for file in on_disk]


@pytest.mark.parametrize("below", ["", "/exports/taps_2026-03-01.csv"])
def test_init_inspects_a_bucket(tmp_path, s3, below):
    put(f"{s3}/exports/taps_2026-03-01.csv", b"uid;sku;ts\nu;A;1772359200")
    assert create_home(tmp_path, s3 + below).problems == []
    Home(tmp_path).ingest()
    assert Home(tmp_path).rows("SELECT day, user_id, item_id FROM clicks") == [(march(1), "u", "A")]


def test_a_wrong_url_is_reported(home, s3):
    for url, cause in [
        (f"{s3}/nothing", "no logs in s3://"),
        (f"{s3}x", "Check the URL"),
        ("nosuch://a", "Protocol not known"),
    ]:
        with pytest.raises(CoclickError, match=cause):
            home.configure(logs__path=url).ingest()


def test_a_store_that_is_down_stores_nothing_and_a_retry_does(home, s3, monkeypatch):
    home.configure(storage__lake=s3).write_day(1)
    with socket.socket() as closed_port, monkeypatch.context() as outage:
        closed_port.bind(("127.0.0.1", 0))
        outage.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        outage.setenv("AWS_MAX_ATTEMPTS", "1")
        clear_s3_cache()
        with pytest.raises(Unavailable, match=s3):
            home.ingest()
    clear_s3_cache()
    assert home.versions() == {}
    assert home.ingest()["accepted"] == 15
    assert object_storage.list_objects(s3).keys() == Lake(home.settings).files()


def test_a_lake_in_a_bucket_outlives_its_local_files_and_loses_its_old_days(home, s3):
    home.configure(**SHORT, **NO_GRACE_PERIOD, retention__lake_days=1, storage__lake=f"{s3}/lake")
    for day in range(1, 7):
        home.write_day(day)
    assert Plan(home.settings, until="ingest").preview()
    assert not object_storage.list_objects(s3)
    shutil.rmtree(home.run().path / "lake")

    home.write_day(7, items="BCA")
    lake = Lake(home.run("publish").settings)
    assert lake.horizon == march(2)
    assert object_storage.list_objects(f"{s3}/lake").keys() == lake.files()
    assert not any((lake.root / file).exists() for file in lake.partitions["clicks"][march(2)].files)
    assert Client(home.path).lookup("u0").history == ["C", "B", "B", "A"]
    assert home.rows("SELECT min(day), sum(label) FROM samples") == [(march(2), 36)]


def test_another_host_follows_releases_rollbacks_and_erasures(shop, tmp_path, s3, redis_url):
    def scores(client, user="u1"):
        return client.rank(user, ["i1", "i2"], model="gin", at=shop.settings.end_of(march(5))).scores

    def folders_naming(user):
        def text(name, content):
            return str(pq.read_table(io.BytesIO(content)).to_pylist() if name.endswith(".parquet") else content)

        matches = {name: re.search(f"['\"]{user}['\"]", text(name, content)) for name, content in contents(s3).items()}
        return {name.split("/")[0] for name in matches if matches[name]}

    redis.Redis.from_url(redis_url).flushall()
    shared = {"online_store": redis_url, "storage__releases": f"{s3}/releases"}
    shop.configure(**QUICK, **shared, storage__lake=f"{s3}/lake", training__models=["gin"], gate__margin=1)
    shop.run("publish")
    remote = Client(Home(tmp_path / "far").configure(**shared).path)
    first, release = scores(remote), remote.lookup("u1").release.id
    assert first == scores(Client(shop.path))

    for folder in ("lake", "releases"):
        shutil.rmtree(shop.path / folder)
    replace(SMALL_SHOP, days=5).write(shop.logs, march(5))
    shop.run("features")
    steps.retrain(shop.settings)
    shop.run("publish")
    assert first != scores(remote) == scores(Client(shop.path))
    shutil.rmtree(shop.path / "releases")
    rollback(shop.settings, release)
    assert scores(remote) == first

    assert folders_naming("u1") == {"lake", "releases"}
    forget(shop.settings, ["u1"])
    assert folders_naming("u1") == set()
    assert scores(remote) == scores(remote, "stranger")


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_table_in_a_bucket_follows_its_deletes(home, tmp_path, s3, kind):
    url = f"{s3}/clicks"
    table = Delta(url, storage_options={"allow_http": "true"}) if kind == "delta" else Iceberg(tmp_path / "a/b", url)
    table.append(rows := days_of_clicks(1))
    home.configure(logs__path=s3).ingest()
    table.delete([104])
    home.ingest()
    assert home.rows(STORED) == expected(row for row in rows if row["n"] != 104)


def test_any_of_fsspecs_urls_holds_logs_and_a_lake(home, tmp_path):
    home.write_day(1)
    deliver(home, url := f"memory://{tmp_path.name}")
    shutil.rmtree(home.logs)
    home.configure(logs__path=url, storage__lake=f"file://{tmp_path}/lake").run("publish")
    assert not any(home.ingest().values())
    shutil.rmtree(home.path / "lake")
    assert home.rows("SELECT count(*) FROM clicks") == [(6,)]


@pytest.mark.parametrize("setting", ["logs__path", "storage__lake"])
@pytest.mark.parametrize("url", ["sftp://me:s3cret@host/logs", "abfs://logs/shop?sig=s3cret"])
def test_a_url_with_a_secret_is_refused_without_showing_it(home, setting, url):
    with pytest.raises(CoclickError, match="may hold no password") as raised:
        home.configure(**{setting: url}).ingest()
    assert "s3cret" not in str(raised.value)

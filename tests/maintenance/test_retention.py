"""Retention, and forgetting a user."""

from collections import Counter
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest
import redis

from coclick import Client, CoclickError
from coclick.maintenance.backup import backup, restore
from coclick.maintenance.retention import _working_set, days_kept
from coclick.maintenance.user_deletion import forget
from coclick.pipeline import steps
from coclick.pipeline.steps import rollback
from coclick.release.manifest import model_folder
from coclick.storage.forgotten import ERASED, Forgotten, ForgottenUsers
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.utils.scratch import clear_scratch, scratch_folder
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import Home, march

SHORT = {"graph__days": 2, "training__days": 1, "logs__late_days": 0}
NO_GRACE_PERIOD = {"retention__replaced_hours": 0, "retention__generation_minutes": 0}
USER = "jo@example.com"


@pytest.mark.slow
def test_old_days_expire_and_the_rest_match_a_full_lake(home, tmp_path):
    full = Home(tmp_path / "full").configure(**SHORT)
    home.configure(**SHORT, **NO_GRACE_PERIOD, retention__lake_days=1).write(
        "items/2026-03-01.csv", "item_id,brand\nA,x"
    )
    full.write("items/2026-03-01.csv", "item_id,brand\nA,x")
    for days in (range(1, 9), [9]):
        for target in (home, full):
            for day in days:
                target.write_day(day, items="ABCDEFGHIJK"[day:][:2] + "A")
        home.run("publish")
    assert home.versions().items() <= full.run().versions().items()
    assert [(day["day"], day["state"]) for day in home.status()["days"]] == [
        (str(march(d)), "built") for d in range(4, 10)
    ]
    assert {path.parent.name for path in home.path.glob("lake/*/*/*")} == {str(march(d)) for d in (1, *range(4, 10))}
    assert Client(home.path).lookup("u0", ["A"]).items[0].attributes == {"brand": "x"}

    built = home.build_times()
    home.write_day(2, items="XYZ")
    assert home.run("publish").build_times() == built
    with pytest.raises(CoclickError, match="first day that can be rebuilt is 2026-03-09"):
        home.run(days=[march(8)])
    with pytest.raises(CoclickError, match=r"graph\.days"):
        home.configure(**SHORT | {"graph__days": 7}).run()


def test_retention_keeps_the_longest_counter_and_outcome_window(home, tmp_path):
    declared = {"features__counters__sold__by": ["item_id"], "features__counters__sold__days": [4]}
    declared |= {"outcomes__purchase__files": "orders", "outcomes__purchase__window_days": 1}
    home.configure(**SHORT, **declared, retention__lake_days=1)
    # Training's 8 days, the outcome's 2, the counter's 4, and 3 before those.
    assert days_kept(Lake(home.settings)) == 17

    (home.path / "features").mkdir()
    (home.path / "features" / "ranked.sql").write_text("SELECT item_id, count(*) AS n FROM candidates GROUP BY ALL")
    home.configure(**SHORT, **declared | {"features__counters__sold__days": [20]})
    lake = Lake(home.settings)
    for table in ("samples", "counts_sold", "outcome_purchase", "candidates", "clicks"):
        lake.partitions[table] = {march(day): Partition(table, march(day), [], 0, "", "") for day in range(1, 31)}
    kept = Counter(partition.table for partition in _working_set(lake))
    assert kept == {"samples": 11, "counts_sold": 22, "outcome_purchase": 11, "candidates": 30, "clicks": 3}


def test_a_backup_has_the_sql_features_and_a_restore_keeps_newer_ones(home, tmp_path):
    (query := home.path / "features" / "seen.sql").parent.mkdir()
    query.write_text(first := "SELECT item_id, count(*) AS seen FROM page_views GROUP BY ALL")
    home.write_day(1)
    backup(home.run().settings, tmp_path / "backup")
    query.write_text(second := f"{first} HAVING seen > 1")
    for target, expected in ((home.path, second), (tmp_path / "new", first)):
        restore(tmp_path / "backup", target)
        assert (target / "features" / "seen.sql").read_text() == expected


LENIENT_GATE = {"gate__margin": 1, "gate__ranking_margin": 1}


@pytest.mark.slow
def test_old_models_expire_unless_a_rollback_needs_them(shop):
    shop.configure(**QUICK, **NO_GRACE_PERIOD, retention__model_days=1, training__models=["dnn"], **LENIENT_GATE)
    for day in (5, 6, 7):
        replace(SMALL_SHOP, days=day).write(shop.logs, march(day))
        shop.run(None)
    kept = sorted(path.name[:14] for path in shop.path.glob("releases/models/*"))
    assert kept == ["dnn.2026-03-05", "dnn.2026-03-06", "dnn.2026-03-07"]
    assert rollback(shop.settings).models["dnn"].id.startswith("dnn.2026-03-06")
    assert Client(shop.path).rank("u1", ["i1"]).scores


def test_only_scratch_folders_that_no_process_uses_are_cleared(home):
    with scratch_folder(home.settings.home) as used:
        (leftover := used.with_name("left")).mkdir()
        clear_scratch(home.settings.home)
        assert used.exists() and not leftover.exists()


def locations_of(user, home):
    """The top-level files and folders of the home that contain the id, plus "redis" if Redis does."""

    def content(path):
        return str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else path.read_bytes()

    files = [path for path in home.path.rglob("*") if path.is_file() and not path.is_relative_to(home.logs)]
    folders = {path.relative_to(home.path).parts[0] for path in files if user.encode() in content(path)}
    url = home.settings.online_store
    return folders | ({"redis"} if url and redis.Redis.from_url(url.get_secret_value()).keys(f"*{user}*") else set())


@pytest.mark.slow
def test_a_forgotten_user_is_erased_everywhere_and_stays_erased(home, each_store):
    home.configure(**QUICK, training__models=["dnn"], gate__margin=1, gate__calibration=1, serving__parity_sample=1)
    replace(SMALL_SHOP, days=2).write(home.logs, march(2))
    for path in home.logs.glob("*/*.csv"):
        path.write_text(path.read_text().replace('"u1"', f'"{USER}"'))
    home.write("users/users.csv", f"user_id,address\n{USER},home of {USER}\nu2,a street\n")
    home.write("clicks/bad.csv", f"user_id,item_id,event_time\n{USER},,2026-03-02T10:00Z\nu2,,2026-03-02T10:00Z\n")
    client = Client(home.run(None).path)
    client.click(USER, "i1")
    other = client.rank("u2", ["i1"]).scores
    assert client.rank(USER, ["i1"]).scores != client.rank("stranger", ["i1"]).scores
    client.flush()
    steps.audit(home.settings)
    assert locations_of(USER, home) >= {"lake", "releases", "served"}

    rows, models = forget(home.settings, [USER])
    assert (locations_of(USER, home), rows > 100, models) == (set(), True, 1)
    assert not client.lookup(USER).user.known
    assert client.rank(USER, ["i1"]).scores == client.rank("stranger", ["i1"]).scores
    assert client.rank("u2", ["i1"]).scores == other

    client.flush()
    home.run(None, days=[march(1), march(2)], reingest=True)
    assert locations_of(USER, home) <= {"events.db-wal", "events.db"}
    assert sorted(home.rows("SELECT record FROM quarantine")) == [(ERASED,), ("u2,,2026-03-02T10:00Z",)]
    assert all(model_folder(home.settings, live["id"]).exists() for live in home.status()["release"]["models"].values())


@pytest.mark.slow
def test_a_forgotten_users_own_fields_tags_and_query_terms_are_erased_too(home, each_store):
    (home.path / "coclick.toml").write_text("""
        training = { models = ["dnn"], epochs = 1 }
        gate = { margin = 1, calibration = 1 }
        logs.page_views.request.categorical = ["device"]
        logs.users.tags = ["likes"]
        features.counters = { by_device.by = ["request.device"], by_query.by = ["query"] }
        outcomes.purchase = { files = "orders", window_days = 1 }""")
    replace(SMALL_SHOP, days=4, extras=True).write(home.logs, march(4))
    for path in home.logs.glob("page_views/*.csv"):
        pages = pd.read_csv(path, dtype=str)
        pages.loc[pages["user_id"] == "u1", ["device", "query"]] = "zyxphone", "zyxname shoes"
        pages.to_csv(path, index=False)
    home.write("users/users.csv", "user_id,likes\nu1,zyxclub|chess\nu2,chess\n")
    (vocabulary,) = home.run(None).path.glob("releases/models/*/vocabulary.json")
    assert all(word in vocabulary.read_text() for word in ("zyxphone", "zyxname", "zyxclub", "chess"))

    forget(home.settings, ["u1"])
    assert "zyx" not in vocabulary.read_text() and "chess" in vocabulary.read_text()
    assert locations_of("zyx", home) == set()
    assert "by_device.impressions_1d" in Client(home.path).lookup("u2", request={"device": "ios"}).user.attributes


@pytest.mark.parametrize(
    ("user", "record", "is_named"),
    [
        ("u1", "r1,u1,A", True),
        ("u1", "r1,u12,menu1", False),
        ("-7", "r1;-7", True),
        ("é b", '{"user": "\\u00e9 b"', True),
        ('a"b', 'r1,"a""b"', True),
    ],
)
def test_a_user_is_found_in_a_quarantined_record_however_the_id_is_escaped(user, record, is_named):
    assert ForgottenUsers(Forgotten.spellings(user)).is_named_in(record) == is_named

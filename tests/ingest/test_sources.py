"""Delta, Iceberg and databases give the tables that a fresh export of their rows would."""

import json
import pickle
import shutil
import sys
from datetime import UTC, datetime, timedelta
from random import Random

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from coclick import CoclickError
from coclick.errors import Unavailable
from coclick.ingest.run import ingest
from coclick.ingest.sources import database, delta
from coclick.maintenance.backup import backup
from coclick.onboarding.create_home import create_home
from coclick.pipeline import steps
from coclick.storage.lake import Lake
from tests.support.homes import Home, march
from tests.support.postgres_server import new_database, postgres_server
from tests.support.sources import SCHEMA, Database, Delta, Iceberg

STORED = "SELECT day, user_id, item_id, event_time, query FROM clicks ORDER BY ALL"
PASSWORD = "s3cret-w0rd"


@pytest.fixture(scope="module")
def postgres():
    with postgres_server(password=PASSWORD) as url:
        yield url


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "a shop")


@pytest.fixture(params=["delta", "iceberg", "sqlite", "postgresql"])
def source(request, home):
    table = {
        "delta": lambda: Delta(home.logs / "clicks"),
        "iceberg": lambda: Iceberg(home.logs / "clicks"),
        "sqlite": lambda: Database(f"sqlite:///{home.path}/source.db"),
        "postgresql": lambda: Database(new_database(request.getfixturevalue("postgres"))),
    }[request.param]()
    home.configure(**table.settings)
    return table


def click(n, day, hour=12, item="A"):
    time = datetime(2026, 3, day, hour, tzinfo=UTC) + timedelta(seconds=n)
    return {"n": n, "user_id": f"u{n % 3}", "item_id": item, "event_time": time, "query": "red"}


def days_of_clicks(*days):
    return [click(100 * day + hour, day, hour) for day in days for hour in range(0, 20, 2)]


def expected(rows):
    return sorted(
        (row["event_time"].date(), *(row[name] for name in SCHEMA.names[1:])) for row in rows if row["item_id"]
    )


def lineage(home):
    return {day: partition.lineage_digest for day, partition in Lake(home.settings).partitions["clicks"].items()}


def test_any_changes_give_the_tables_of_a_fresh_export(home, source, tmp_path):
    random, rows = Random(0), days_of_clicks(1, 2, 3)
    source.append(rows)
    home.ingest()
    changes = ["late", "bad", "update", "delete", "compact", "revert"]
    for number, change in enumerate(random.sample(changes, len(changes))):
        if change in ("late", "bad"):
            rows.append(click(number, random.randint(1, 3), item="B" if change == "late" else None))
            source.append(rows[-1:])
        elif change == "delete":
            gone = [rows[0]["n"], *(row["n"] for row in random.sample(rows, 2))]
            source.delete(gone)
            rows = [row for row in rows if row["n"] not in gone]
        elif change == "compact":
            source.compact()
        else:
            source.update(row := random.choice(rows) | {"query": "violet"})
            before = next(each for each in rows if each["n"] == row["n"])
            if change == "revert":
                home.ingest()
                source.update(before)
            else:
                before["query"] = "violet"
        home.ingest()
        assert home.rows(STORED) == expected(rows), change

    export = Home(tmp_path / "export")
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), export.write("clicks/all.parquet", ""))
    export.ingest()
    clicks = [
        {key: version for key, version in each.versions().items() if key[0] == "clicks"} for each in (home, export)
    ]
    assert clicks[0] == clicks[1]
    assert home.status()["rows"] == export.status()["rows"]
    assert home.rows("SELECT day, reason FROM quarantine") == export.rows("SELECT day, reason FROM quarantine")


def test_a_night_reads_only_what_is_new_and_only_lost_rows_are_a_correction(home, source):
    for day in (1, 2):
        source.append(days_of_clicks(day))
    home.ingest()
    before = lineage(home)
    source.append(days_of_clicks(3))
    assert home.ingest() == {"accepted": 10, "duplicates": 0, "quarantined": 0}
    assert not any(home.ingest().values())
    source.append([click(1, 1)])
    source.compact()
    home.ingest()
    assert lineage(home).items() > before.items()
    source.delete([200])
    home.ingest()
    assert [day for day in before if lineage(home)[day] != before[day]] == [march(2)]


def test_a_tables_parts_can_be_sent_to_the_workers_of_a_cluster(home, source):
    def through_pickle(function, items):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(item))) for item in items]

    source.append(rows := days_of_clicks(1, 2))
    ingest(home.settings, parallel_map=through_pickle)
    assert home.rows(STORED) == expected(rows)


def test_days_that_a_table_expires_stay_stored(home, source):
    source.append(rows := days_of_clicks(1, 2, 3, 4))
    home.ingest()
    for last in (208, 308):
        source.delete([row["n"] for row in rows if row["n"] <= last])
        home.ingest()
    source.append([late := click(1, 1)])
    home.ingest()
    source.compact()
    home.ingest()
    assert home.rows(STORED) == expected([*rows, late])
    steps.ingest(home.settings, [march(3)], "discard missing")
    assert home.rows("SELECT count(*) FROM clicks WHERE day = '2026-03-03'") == [(5,)]


def test_rows_from_files_that_are_gone_survive_a_change_to_the_table(home):
    home.write("clicks/old.csv", "user_id,item_id,event_time\nu,OLD,2026-03-01 01:00")
    home.ingest()
    shutil.rmtree(home.logs / "clicks")
    (table := Delta(home.logs / "clicks")).append(days_of_clicks(1))
    home.ingest()
    table.update(click(100, 1) | {"query": "blue"})
    home.ingest()
    assert home.rows("SELECT count(*), max(item_id) FROM clicks") == [(11, "OLD")]


def test_delta_partitions_column_mapping_and_deletion_vectors(home):
    features = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"}
    table = Delta(home.logs / "clicks", partition_by=["query"], configuration=features)
    rows = [row | {"query": f"a b/{row['n'] % 4}%"} for row in days_of_clicks(1)]
    table.append(rows)
    home.ingest()
    for deleted in ([1], [0, 1]):
        file = table.add_deletion_vector(deleted)
        numbers = pq.read_table(file, partitioning=None).column(0).take(deleted).to_pylist()
        home.ingest()
        assert home.rows(STORED) == expected(row for row in rows if row["n"] not in numbers)
        assert sorted(pa.table(table.table.scan())["n"].to_pylist()) == [
            row["n"] for row in rows if row["n"] not in numbers
        ]


def test_iceberg_position_deletes(home):
    (table := Iceberg(home.logs / "clicks")).append(rows := days_of_clicks(1))
    home.ingest()
    table.add_position_deletes([2, 5])
    home.ingest()
    assert home.rows(STORED) == expected(row for number, row in enumerate(rows) if number not in (2, 5))


def test_a_delta_table_under_a_path_with_special_characters(tmp_path):
    Delta(tmp_path / "clicks").append(rows := days_of_clicks(1))  # the library cannot write to such a path
    home = Home(tmp_path / "shop [1] $HOME é%20#")
    shutil.move(tmp_path / "clicks", home.logs)
    home.ingest()
    assert home.rows(STORED) == expected(rows)


def test_a_table_of_attributes_follows_deletes_of_whole_files(home):
    home.write_day(1)
    for item in "AB":
        deltalake.write_deltalake(home.logs / "items", pa.table({"item_id": [item], "price": [1]}), mode="append")
    home.ingest()
    deltalake.DeltaTable(home.logs / "items").delete("item_id = 'A'")
    home.ingest()
    assert home.rows("SELECT item_id FROM items QUALIFY day = max(day) OVER ()") == [("B",)]


def test_a_pattern_within_a_table_takes_only_current_files_of_its_partition(home):
    table = Delta(home.logs / "events", partition_by=["item_id"])
    table.append([click(1, 1, item="A"), click(2, 1, item="A"), click(3, 1, item="B")])
    table.delete([1])
    home.configure(logs__clicks__files="events/item_id=A/*.parquet").ingest()
    assert home.rows(STORED) == expected([click(2, 1)])


def test_an_iceberg_table_in_a_catalog(home, tmp_path, monkeypatch):
    (table := Iceberg(tmp_path / "warehouse/clicks")).append(rows := days_of_clicks(1))
    monkeypatch.setenv("PYICEBERG_CATALOG__SHOP__URI", table.uri)
    process = home.configure(logs__catalog="shop", logs__clicks__table="logs.clicks").start("run", "--until", "ingest")
    assert process.wait() == 0, process.stderr.read()
    assert home.rows(STORED) == expected(rows)


def test_a_delta_table_that_changes_while_it_is_read_is_read_as_it_was(home, monkeypatch):
    table, fetch = Delta(home.logs / "clicks"), delta._fetch
    for day in (1, 2):
        table.append(days_of_clicks(day))
    monkeypatch.setattr(delta, "_fetch", lambda *given: (table.delete([104, 204]), table.compact(), fetch(*given)))
    home.ingest()
    assert home.rows(STORED) == expected(rows := days_of_clicks(1, 2))
    monkeypatch.undo()
    home.ingest()
    assert home.rows(STORED) == expected(row for row in rows if row["n"] not in (104, 204))


def test_a_row_that_moves_between_days_while_they_are_read_is_stored_once(home, postgres, monkeypatch):
    (table := Database(new_database(postgres))).append(rows := days_of_clicks(1, 2))
    write = database.Rows.write
    monkeypatch.setattr(database.Rows, "write", lambda *given: (write(*given), table.update(click(104, 2)))[0])
    home.configure(**table.settings).ingest()
    assert home.rows(STORED) == expected(rows)
    home.ingest()
    assert home.rows(STORED) == expected(click(104, 2) if row["n"] == 104 else row for row in rows)


@pytest.mark.parametrize(
    "time",
    [
        "event_time AT TIME ZONE 'Asia/Tokyo'",
        "(extract(epoch FROM event_time) * 1000)::bigint",
        "extract(epoch FROM event_time)",
        "to_char(event_time AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SSZ')",
    ],
)
def test_a_select_is_read_by_a_time_of_any_type(home, postgres, time):
    (table := Database(new_database(postgres))).append(
        [*(rows := days_of_clicks(1, 3)), click(1, 1) | {"event_time": None}]
    )
    select = f"""SELECT user_id, item_id, {time} AS "When" FROM "Clicks" WHERE query LIKE 'r%';"""
    settings = {"logs__clicks__select": select, "logs__clicks__columns__event_time": "when", "timezone": "Asia/Tokyo"}
    home.configure(logs__database=table.settings["logs__database"], **settings)
    assert home.ingest() == {"accepted": 20, "duplicates": 0, "quarantined": 1}
    assert home.rows("SELECT event_time FROM clicks ORDER BY 1") == [(row["event_time"],) for row in rows]


@pytest.mark.parametrize("usual_unit", [1, 1000])
def test_a_time_in_another_form_than_its_column_is_still_read(home, usual_unit):
    table, rows = Database(f"sqlite:///{home.path}/source.db"), days_of_clicks(1, 2)
    times = [int(row["event_time"].timestamp()) * usual_unit for row in rows]
    times[3] = int(rows[3]["event_time"].timestamp()) * 1000 // usual_unit
    times[4] = rows[4]["event_time"].isoformat()
    table.run(sa.text("CREATE TABLE mixed (user_id, item_id, query, event_time)"))
    values = [row | {"event_time": time} for row, time in zip([*rows, rows[0]], [*times, 0], strict=True)]
    table.run(sa.text("INSERT INTO mixed VALUES (:user_id, :item_id, :query, :event_time)"), values)
    home.configure(**table.settings | {"logs__clicks__table": "mixed"})
    assert home.ingest() == {"accepted": 20, "duplicates": 0, "quarantined": 1}
    assert not any(home.ingest().values())
    assert home.rows(STORED) == expected(rows)


def test_days_beyond_the_lookback_are_read_again_only_on_request(home, postgres):
    (table := Database(new_database(postgres))).append(days_of_clicks(1, 2, 5))
    home.configure(**table.settings, logs__lookback_days=3).ingest()
    table.append([click(1, 1), click(2, 2)])
    home.ingest()
    counts = "SELECT count(*) FROM clicks GROUP BY day ORDER BY day"
    assert home.rows(counts) == [(10,), (11,), (10,)]
    steps.ingest(home.settings, [march(1)], True)
    assert home.rows(counts) == [(11,), (11,), (10,)]


def test_init_finds_a_databases_tables_and_no_password_is_stored_or_shown(tmp_path, postgres, monkeypatch):
    (table := Database(url := new_database(postgres))).append(days_of_clicks(1))
    table.run(sa.text("CREATE TABLE products AS SELECT 'A' AS sku, 9.50 AS price, ARRAY['x', 'y'] AS tags"))
    findings = create_home(tmp_path / "home", url)
    assert findings.problems == [] and PASSWORD not in repr(findings)
    home = Home(tmp_path / "home")
    with pytest.raises(Unavailable, match="no password supplied"):
        home.ingest()
    monkeypatch.setenv("COCLICK_LOGS__DATABASE", url)
    assert home.ingest()["accepted"] == 11
    assert home.rows("SELECT item_id, numbers['price'] FROM items") == [("A", 9.5)]
    assert not [path for path in home.path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
    backup(home.configure(**table.settings).settings, tmp_path / "backup")
    assert url.replace(f":{PASSWORD}", "") in (tmp_path / "backup/coclick.toml").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: url.replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (lambda url: url.rpartition(":")[0] + ":1/shop", "Connection refused"),
        (lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"), "Write @ in a password"),
        (lambda url: url.replace("postgresql", "snowflake"), "driver for snowflake"),
        (lambda url: url.rpartition("/")[0] + "/postgres", 'relation "Clicks" does not exist'),
    ],
    ids=["password", "down", "unescaped", "driver", "table"],
)
def test_a_database_that_cannot_be_read_changes_nothing(home, postgres, change, cause):
    (table := Database(url := new_database(postgres))).append(days_of_clicks(1))
    home.configure(**table.settings).ingest()
    before = home.configure(**table.settings | {"logs__database": change(url)}).stored()
    with pytest.raises(CoclickError, match=cause) as raised:
        home.ingest()
    assert PASSWORD not in str(raised.value) and home.stored() == before


def test_a_table_that_cannot_be_read_is_named_with_its_cause(home, monkeypatch):
    Delta(home.logs / "clicks").append(days_of_clicks(1))
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": ["future"],
        "writerFeatures": ["future"],
    }
    home.write(f"clicks/_delta_log/{1:020}.json", json.dumps({"protocol": protocol}))
    with pytest.raises(CoclickError, match=r"Delta table .*clicks: .*future"):
        home.ingest()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(CoclickError, match="Install the delta extra"):
        home.ingest()
    assert home.versions() == {}

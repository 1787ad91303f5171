"""The ledger on a real PostgreSQL server."""

import traceback

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coclick import CoclickError
from coclick.errors import Unavailable
from coclick.maintenance.adoption import adopt
from coclick.storage.ledger import Ledger
from coclick.storage.records import Record, TrainingRun
from tests.support.homes import Home, march
from tests.support.ports import free_port
from tests.support.postgres_server import new_database, postgres_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with postgres_server() as url:
        yield url


@pytest.fixture
def database(server):
    return new_database(server)


def execute(database, statement):
    with psycopg.connect(database) as connection:
        connection.execute(statement)


def test_the_migrations_give_the_tables_beside_another_programs_alembic(home, database):
    execute(database, "CREATE TABLE alembic_version AS SELECT 'ffff' AS version_num")
    with Ledger(home.configure(database=database).settings).engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "coclick_version"})
        assert [change[1].name for change in compare_metadata(context, Record.metadata)] == ["alembic_version"]


def test_a_home_moves_its_sqlite_ledger_to_postgres_and_continues(home, database):
    home.write_day(1)
    before = home.run().build_times()
    for file in home.logs.glob("*/*.csv"):
        file.unlink()

    home.configure(database=database.replace("postgresql:", "postgresql+psycopg2:")).write_day(2)
    after = home.run("publish").build_times()
    assert after["edges", 1] == before["edges", 1]
    assert [day["state"] for day in home.status()["days"]] == ["built", "built"]
    assert not (home.path / "ledger.db").exists()
    with pytest.raises(CoclickError, match="`database` is not set"):
        home.configure().status()


def test_a_database_serves_one_home(home, database, server, tmp_path):
    other = Home(tmp_path / "other").configure(database=database)
    assert other.status()["days"] == []
    home.configure(database=database).with_example().ingest()

    with pytest.raises(CoclickError, match="a database of its own"):
        other.with_example().ingest()
    copy = home.copy(tmp_path / "copy")
    with pytest.raises(CoclickError, match="this is a copy"):
        copy.status()
    with pytest.raises(CoclickError, match="holds no ledger"):
        home.configure(database=new_database(server)).status()
    renamed = Home(home.configure(database=database).path.rename(tmp_path / "renamed"))
    assert len(renamed.status()["days"]) == 2

    with pytest.raises(CoclickError, match="a database of its own"):
        adopt(other.settings)
    adopt(copy.settings)
    assert len(copy.status()["days"]) == 2
    with pytest.raises(CoclickError, match="this is a copy"):
        renamed.status()


def test_a_diverged_models_metrics_can_be_stored(home, database):
    ledger = Ledger(home.configure(database=database).settings)
    ledger.save(
        TrainingRun(id="a", model="gin", day=march(1), inputs="", state="rejected", metrics={"a": float("nan")})
    )
    assert ledger.all(TrainingRun)[0].metrics == {"a": None}


@pytest.mark.parametrize(
    ("url", "error", "cause"),
    [
        ("postgresql://coclick:hunter2@127.0.0.1:{closed}/shop", Unavailable, "Connection refused"),
        ("postgresql://coclick:hunter2@{address}", Unavailable, "password authentication failed"),
        ("postgresql://coclick@{address}?password=hunter2", Unavailable, "password authentication failed"),
        ("postgresql://coclick:a@hunter2@{address}", CoclickError, "%40"),
        ("postgresql://coclick:hunter2/shop", CoclickError, "must be"),
        ("mysql://coclick:hunter2@127.0.0.1/shop", CoclickError, "must be"),
    ],
)
def test_connection_errors_hide_the_password(home, server, url, error, cause):
    home.configure(database=url.format(closed=free_port(), address=server.partition("@")[2]))
    with pytest.raises(error, match=cause) as raised:
        home.status()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))

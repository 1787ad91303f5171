"""Checks, gaps, late events and what is rebuilt."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import CoclickError
from coclick.checks.calendar import accept
from coclick.pipeline.plan import Plan
from coclick.pipeline.steps import logs_have_arrived
from coclick.storage.ledger import Ledger
from coclick.storage.records import Fact, Record, TrainingRun
from coclick.utils.times import days_between
from tests.support.homes import Home, march

CLICKS = "request_id,user_id,event_time,item_id"


def write_days(home, *days, **options):
    for day in days:
        home.write_day(day, **options)
    return home


def states(home):
    return [day["state"] for day in home.status()["days"]]


def rebuilt_by(home, **options):
    before = home.build_times()
    after = home.run(**options).build_times()
    return {key for key in after if before.get(key) != after[key]}


def corrupt_clicks(home, change):
    path = home.logs / "clicks/2026-03-02.csv"
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *change(rows)]))


BAD_DAYS = {
    "no clicks": lambda home: corrupt_clicks(home, lambda rows: []),
    "in quarantine": lambda home: corrupt_clicks(home, lambda rows: [row[:-1] for row in rows]),
    "are usual": lambda home: home.write_day(2, pages=6),
    "name a page": lambda home: corrupt_clicks(home, lambda rows: [f"x{row}" for row in rows]),
    "no page_views": lambda home: [
        home.write(f"{log}/2026-03-02.csv", f"{CLICKS},position") for log in ("clicks", "page_views")
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", BAD_DAYS)
def test_a_bad_day_stops_there_and_yesterday_goes_live(home, cause):
    write_days(home, 1, 2, 3, pages=60)
    BAD_DAYS[cause](home)
    with pytest.raises(CoclickError, match=f"2026-03-02 failed its checks: .*{cause}"):
        home.run("publish")
    assert states(home)[:2] == ["built", "failed"]
    assert home.rows("SELECT DISTINCT day FROM samples") == [(march(1),)]
    assert home.status()["release"]["day"] == "2026-03-01"

    home.write_day(2, pages=60)
    home.run("publish", days=[march(2)], reingest=True).run("publish")
    assert home.status()["release"]["day"] == "2026-03-03"


def test_a_gap_stops_the_run_until_it_is_accepted(home):
    with pytest.raises(CoclickError, match="no logs for 2026-03-02"):
        write_days(home, 1, 3).run()
    assert states(home) == ["built", "missing", "blocked"]
    with pytest.raises(CoclickError, match="nothing to accept"):
        accept(home.settings, [march(1)], "by mistake")

    accept(home.settings, [march(2)], "the shop was closed")
    assert states(home.run()) == ["built"] * 3
    assert home.rows("SELECT DISTINCT history FROM samples WHERE day = '2026-03-03'") == [(["B", "A"],)]


def test_a_lasting_traffic_drop_becomes_the_baseline_once_accepted(home):
    write_days(write_days(home, 1, pages=200), 2, 3, pages=20)
    with pytest.raises(CoclickError, match="are usual"):
        home.run()
    accept(home.settings, [march(2), march(3)], "the campaign is over")
    assert states(write_days(home, 4, pages=20).run()) == ["built"] * 4


def test_a_day_with_no_logs_changes_nothing(home):
    before = write_days(home, 1).run().stored()
    with pytest.raises(CoclickError, match="no logs for 2026-03-09"):
        write_days(home, 2).run(days=[march(9)])
    assert home.stored() == before


def test_an_unfinished_day_is_stored_but_not_built(home):
    write_days(home, 1, 2).configure(logs__marker="{day}.done").write("2026-03-01.done", "")
    assert states(home.run()) == ["built", "unfinished"]
    home.write("2026-03-02.done", "")
    assert states(home.run()) == ["built", "built"]
    with pytest.raises(CoclickError, match="not finished"):
        home.configure().run(days=[datetime.now(UTC).date()])


def test_logs_are_waited_for_until_the_deadline(home):
    def arrived(day, can_wait=True):
        return logs_have_arrived(home.settings, march(day), can_wait)

    assert not arrived(1)
    assert write_days(home, 1) and arrived(1) and not arrived(2)
    with pytest.raises(CoclickError, match="no logs for 2026-03-02"):
        arrived(2, can_wait=False)
    (write_days(home, 2).logs / "page_views/2026-03-02.csv").unlink()
    assert not arrived(2) and arrived(2, can_wait=False)

    write_days(home, 2).configure(logs__marker="{day}.done")
    assert not arrived(2)
    with pytest.raises(CoclickError, match="must be there"):
        arrived(2, can_wait=False)
    home.write("2026-03-02.done", "")
    assert arrived(2)


def test_a_late_click_rebuilds_what_depends_on_it_and_nothing_else(home):
    write_days(home, 1, 2, 3, 4).run()
    home.write_csv("clicks/late.csv", CLICKS, [("r2-0", "u0", "2026-03-02T10:00:09Z", "C")])

    rebuilt = rebuilt_by(home)
    assert home.rows("SELECT label FROM samples WHERE request_id = 'r2-0' AND item_id = 'C'") == [(1,)]
    assert {day for table, day in rebuilt if table == "edges"} == {2}
    assert {day for table, day in rebuilt if table == "neighbors"} == {2, 3, 4}
    assert not {day for table, day in rebuilt if table == "pages"}


def test_a_very_late_click_reaches_the_next_release_and_old_samples_only_when_named(home):
    write_days(home, 1, 2, 3, 4).configure(logs__late_days=1).run()
    home.write_csv("clicks/late.csv", CLICKS, [("r1-0", "u0", "2026-03-01T10:00:09Z", "C")])
    label = "SELECT label FROM samples WHERE request_id = 'r1-0' AND item_id = 'C'"
    days_linked = "SELECT DISTINCT day(day) FROM neighbors WHERE item_id = 'C' ORDER BY 1"

    assert (home.run().rows(label), home.rows(days_linked)) == ([(0,)], [(3,), (4,)])
    assert (home.run(days=[march(1)]).rows(label), home.rows(days_linked)) == ([(1,)], [(1,), (2,), (3,), (4,)])


def test_a_changed_setting_rebuilds_its_tables_however_old(home):
    write_days(home, 1, 2, 3).configure(logs__late_days=0).run()
    assert states(home.configure(logs__late_days=0, graph__user_cap=1, features__history=1)) == ["stale"] * 3
    assert {table for table, _ in rebuilt_by(home)} == {"edges", "visitors", "samples"}
    assert home.rows("SELECT max(len(history)) FROM samples WHERE day = '2026-03-02'") == [(1,)]


@pytest.mark.slow
def test_concurrent_backfills_give_the_same_tables_as_a_sequential_run(home, tmp_path):
    in_order = write_days(Home(tmp_path / "in order"), 1, 2, 3, 4, 5).run()
    write_days(home, 4, 5).configure(logs__late_days=0).run("publish")
    write_days(home, 1, 2, 3)

    commands = [home.start("run", "--day", str(march(day)), "--until", "publish") for day in (3, 2, 1)]
    commands += [home.start("status"), home.start("sql", "FROM samples")]
    for command in commands:
        assert command.communicate() and command.returncode == 0
    assert {
        key: version for key, version in home.versions().items() if key in in_order.versions()
    } == in_order.versions()
    assert home.status()["release"]["day"] == "2026-03-05"


def test_concurrent_runs_retrain_once(home):
    write_days(home, 1, 2, 3).configure(training__models=["dnn"])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda day: home.run(None, days=[march(day)]), (1, 2, 3)))
    assert [run.day for run in Ledger(home.settings).all(TrainingRun)] == [march(3)]
    assert not list(home.path.glob("locks/backfill*"))


def dry_run(home, days=(), until="features", reingest=False):
    before = home.stored()
    actions = Plan(home.settings, days, until, reingest).preview()
    assert home.stored() == before
    return actions


def test_a_dry_run_says_what_would_be_done_and_why(home):
    write_days(home, 1, 2, 4).configure(training__models=["dnn"])
    actions = dry_run(home, until=None)
    assert ("ingest", "clicks of 2026-03-01 to 2026-03-02, 2026-03-04", "new rows (+18)") in actions
    assert ("build", "edges of 2026-03-01 to 2026-03-02", "not built yet") in actions
    assert [action.step for action in actions[-3:]] == ["publish", "train", "stop"]
    assert "no logs for 2026-03-03" in actions[-1].why

    assert dry_run(write_days(home, 3).run(None), until=None) == []
    home.configure(graph__user_cap=1).write("clicks/late.csv", f"{CLICKS}\nr4-0,u0,2026-03-04T10:00:09Z,C")
    actions = dry_run(home)
    assert ("ingest", "clicks of 2026-03-04", "late rows (+1)") in actions
    assert ("build", "bots of 2026-03-04", "clicks changed") in actions
    assert ("build", "edges of 2026-03-01 to 2026-03-04", "user_cap was 5 and is 1") in actions
    assert "user_cap was 5" in home.start("run", "--dry-run").communicate()[0]


@pytest.fixture(scope="module")
def four_days(tmp_path_factory):
    return write_days(Home(tmp_path_factory.mktemp("four")), 1, 2, 3, 4).run()


@settings(max_examples=3)
@given(
    late=st.integers(1, 4),
    is_named=st.booleans(),
    changed=st.sampled_from([{"logs__late_days": 0}, {"graph__days": 2}, {"features__history": 1}]),
)
def test_a_run_rebuilds_only_what_a_dry_run_predicted(four_days, tmp_path_factory, late, is_named, changed):
    home = four_days.copy(tmp_path_factory.mktemp("late") / "home").configure(**changed)
    home.write("clicks/late.csv", f"{CLICKS}\nr{late}-0,u0,{march(late)}T10:00:09Z,C")
    days = [march(late)] if is_named else []

    predicted = set()
    for _, what, _ in dry_run(home, days):
        dates = [datetime.fromisoformat(text) for text in re.findall(r"[\d-]{10}", what)]
        predicted |= {(what.split()[0], day.day) for day in days_between(dates[0], dates[-1])}
    assert ("edges", late) in (rebuilt := rebuilt_by(home, days=days)) and rebuilt <= predicted
    assert dry_run(home, days) == []


def test_status_has_an_exit_code_for_monitoring(home):
    def run_check(*options):
        command = home.start("status", "--check", *options)
        return *command.communicate(), command.returncode

    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    home.write("clicks/new.csv", f"{CLICKS}\nr,u,{yesterday}T10:00:00Z,A")
    home.configure(logs__grace_minutes=0).run("publish")
    assert run_check()[1:] == ("", 0)
    assert "stale_hours" in home.configure(checks__stale_hours=1e-6).status()["stale"]
    assert run_check()[2] == 1

    home.configure(logs__grace_minutes=0)
    home.write("clicks/old.csv", f"{CLICKS}\nr,u,{yesterday - timedelta(days=2)}T10:00:00Z,A")
    home.ingest()
    output, error, code = run_check("--json")
    assert code == 1 and json.loads(output)["blocked"] in error and "coclick accept" in error


def test_the_time_zone_of_an_existing_lake_cannot_change(home):
    write_days(home, 1).ingest()
    with pytest.raises(CoclickError, match="days are in UTC"):
        home.configure(timezone="Asia/Tokyo").run()


def test_a_newer_lake_is_refused(home):
    write_days(home, 1).ingest()
    Ledger(home.settings).save(Fact(name="lake_format", value="999"))
    with pytest.raises(CoclickError, match="newer Coclick"):
        home.status()


def test_the_migrations_match_the_ledger_schema(home):
    with Ledger(home.settings).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Record.metadata) == []

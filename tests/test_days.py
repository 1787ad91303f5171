"""Checks, gaps, late events and what is rebuilt."""

from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coclick import CoclickError
from coclick.pipeline.days import accept
from coclick.storage.ledger import Ledger
from coclick.storage.records import Fact, Record
from tests.homes import Home, march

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


def spoil_clicks(home, change):
    path = home.logs / "clicks/2026-03-02.csv"
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *change(rows)]))


FAULTS = {
    "no clicks": lambda home: spoil_clicks(home, lambda rows: []),
    "in quarantine": lambda home: spoil_clicks(home, lambda rows: [row[:-1] for row in rows]),
    "are usual": lambda home: home.write_day(2, pages=6),
    "name a page": lambda home: spoil_clicks(home, lambda rows: [f"x{row}" for row in rows]),
    "no page_views": lambda home: [
        home.write(f"{log}/2026-03-02.csv", f"{CLICKS},position") for log in ("clicks", "page_views")
    ],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_day_stops_there_and_yesterday_goes_live(home, cause):
    write_days(home, 1, 2, 3, pages=60)
    FAULTS[cause](home)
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


def test_a_lasting_fall_in_traffic_becomes_usual_once_accepted(home):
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
    assert {table for table, _ in rebuilt_by(home)} == {"edges", "user_features", "samples"}
    assert home.rows("SELECT max(len(history)) FROM samples WHERE day = '2026-03-02'") == [(1,)]


def test_backfills_at_once_give_the_tables_of_a_run_in_order(home, tmp_path):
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


def test_the_time_zone_cannot_change_under_a_lake(home):
    write_days(home, 1).ingest()
    with pytest.raises(CoclickError, match="cut in UTC"):
        home.configure(timezone="Asia/Tokyo").run()


def test_a_newer_lake_is_refused(home):
    write_days(home, 1).ingest()
    Ledger(home.settings).save(Fact(name="lake_format", value="999"))
    with pytest.raises(CoclickError, match="newer Coclick"):
        home.status()


def test_the_migrations_give_the_ledger_its_tables(home):
    with Ledger(home.settings).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Record.metadata) == []

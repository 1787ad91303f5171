"""Logs in which every row is valid, but whose labels would be wrong."""

import csv
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from coclick import CoclickError
from coclick.checks.calendar import accept
from coclick.onboarding.simulation import Shop
from tests.support.homes import Home, march

SHOP = Shop(items=200, users=150, pages_per_day=300, days=4)
CLICKS, VIEWS = "clicks/2026-03-04.csv", "page_views/2026-03-04.csv"


@pytest.fixture(scope="module")
def three_days(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("three"))
    replace(SHOP, days=3).write(home.logs, march(3))
    return home.run("ingest")


@pytest.fixture
def fourth_day(three_days, tmp_path):
    home = three_days.copy(tmp_path / "home")
    SHOP.write(home.logs, march(4))
    return home


def edit(home, name, change, to=None):
    rows = list(csv.DictReader((home.logs / name).read_text().splitlines()))
    rows = [row | change(number, row) for number, row in enumerate(rows)]
    home.write_csv(to or name, ",".join(rows[0]), [row.values() for row in rows])


def delay(seconds, share=1):
    def change(number, row):
        moved = datetime.fromisoformat(row["event_time"]) + timedelta(seconds=seconds * (number % 10 < 10 * share))
        return {"event_time": moved.isoformat()}

    return change


def states(home):
    return [day["state"] for day in home.status()["days"]]


@pytest.mark.parametrize(("hours", "share", "side"), [(1, 1, "after"), (1, 0.6, "after"), (-1, 0.4, "before")])
def test_a_clock_that_is_off_fails_the_day(fourth_day, hours, share, side):
    edit(fourth_day, CLICKS, delay(3600 * hours, share))
    with pytest.raises(
        CoclickError, match=rf"03-04 failed .*typically \d\d minutes {side} it, .* usual gap is \d+ sec"
    ):
        fourth_day.run("ingest")


@pytest.mark.parametrize("columns", [{}, {"logs__clicks__columns__request_id": ""}], ids=["by request", "by time"])
def test_a_clock_that_was_always_off_fails_the_first_day(home, columns):
    replace(SHOP, days=1).write(home.logs, march(4))
    edit(home.configure(**columns), CLICKS, delay(3600, 0.7))
    with pytest.raises(CoclickError, match="too far from their page"):
        home.run("ingest")


def test_half_the_request_ids_lost_fails_the_day(fourth_day):
    edit(fourth_day, CLICKS, lambda number, row: {"request_id": row["request_id"] + "x" * (number % 2)})
    with pytest.raises(CoclickError, match="clicks label a page where"):
        fourth_day.run("ingest")


def test_request_ids_that_collide_across_servers_fail_the_day(home):
    replace(SHOP, days=1).write(home.logs, march(4))
    for name in (CLICKS, VIEWS):
        edit(home, name, lambda number, row: {"request_id": int(row["request_id"].split("-")[1]) // 2})
    with pytest.raises(CoclickError, match="request ids have rows of several users"):
        home.run("ingest")


@pytest.mark.parametrize("copied", ["clicks", "pages"])
def test_volume_that_doubles_by_copies_fails_the_day(fourth_day, copied):
    if copied == "clicks":
        edit(fourth_day, CLICKS, delay(1), to="clicks/copy.csv")
    else:
        edit(fourth_day, VIEWS, lambda number, row: {"request_id": f"{row['request_id']}b"}, to="page_views/copy.csv")
    with pytest.raises(CoclickError, match=f"{copied} are duplicated"):
        fourth_day.run("ingest")


def test_a_traffic_spike_from_a_sale_passes(three_days, tmp_path):
    home = three_days.copy(tmp_path / "home")
    replace(SHOP, unusual_days={4: (4, 0.7)}).write(home.logs, march(4))
    assert states(home.run("ingest")) == ["checked"] * 4


@pytest.mark.parametrize("name", [CLICKS, "clicks/latest.csv"])
@pytest.mark.parametrize("remedy", ["reingest", "accept", "restore"])
def test_a_rewritten_file_holds_its_day_and_stores_nothing(fourth_day, name, remedy):
    original = (fourth_day.logs / CLICKS).rename(fourth_day.logs / name).read_bytes()
    before = fourth_day.run("ingest").versions()
    edit(fourth_day, name, delay(1))
    for _ in range(2):
        with pytest.raises(CoclickError, match=f"03-04 is held: {name} was rewritten.*--day 2026-03-04 --reingest"):
            fourth_day.run("ingest")
    assert fourth_day.versions() == before and states(fourth_day)[-1] == "held"

    if remedy == "accept":
        accept(fourth_day.settings, [march(4)], "the first export was right")
    elif remedy == "restore":
        fourth_day.write(name, original)
    fourth_day.run("ingest", days=[march(4)], reingest=remedy == "reingest")
    assert (fourth_day.versions() == before) == (remedy != "reingest") and states(fourth_day) == ["checked"] * 4
    assert fourth_day.status()["days"][-1]["clicks"] == len(original.splitlines()) - 1


def test_a_file_that_is_overwritten_each_hour_is_not_a_rewrite(fourth_day):
    header, *rows = (fourth_day.logs / CLICKS).read_text().splitlines()
    (fourth_day.logs / CLICKS).unlink()
    rows.sort(key=lambda row: row.split(",")[-1])
    for start in range(0, len(rows), 100):
        fourth_day.write("clicks/latest.csv", "\n".join([header, *rows[start : start + 100], ""]))
        fourth_day.ingest()
    assert fourth_day.run("ingest").status()["days"][-1]["clicks"] == len(rows)


def test_an_acceptance_covers_only_the_data_seen_at_the_time(fourth_day):
    fourth_day.write_day(5, pages=300)
    withheld = {name: (fourth_day.logs / name).rename(fourth_day.path / name.split("/")[0]) for name in (CLICKS, VIEWS)}
    with pytest.raises(CoclickError, match="no logs for 2026-03-04"):
        fourth_day.run("ingest")
    accept(fourth_day.settings, [march(4)], "there are none")

    for name, path in withheld.items():
        path.rename(fourth_day.logs / name)
    edit(fourth_day, VIEWS, lambda number, row: {"position": "x"} if number % 10 == 0 else {})
    with pytest.raises(CoclickError, match=r"03-04 failed .* in quarantine"):
        fourth_day.run("ingest", days=[march(4)])
    accept(fourth_day.settings, [march(4)], "a tenth is bearable")
    fourth_day.write("clicks/late.csv", "request_id,user_id,item_id,event_time\nr,u1,i1,2026-03-04T10:00:00Z")
    fourth_day.run("ingest", days=[march(4)])

    edit(fourth_day, VIEWS, lambda number, row: {"position": "x"} if number % 5 == 0 else {})
    with pytest.raises(CoclickError, match=r"03-04 failed .* in quarantine"):
        fourth_day.run("ingest", days=[march(4)], reingest=True)


@pytest.mark.parametrize("day", ["2019-03-01", "2026-02-26", "2026-11-30"])
def test_a_click_with_an_outlying_date_is_reported_and_opens_no_gap(fourth_day, day):
    fourth_day.write("clicks/outlier.csv", f"request_id,user_id,item_id,event_time\nr,u1,i1,{day}T10:00:00Z")
    state = fourth_day.run("ingest").status()
    assert states(fourth_day) == ["checked"] * 4 and f"1 row dated {day}" in state["notes"][0]


def test_status_shows_a_long_gap_as_one_line(home):
    home.write_day(1)
    home.write_day(30)
    home.ingest()
    printed = home.start("status").communicate()[0]
    assert len(printed.splitlines()) < 12 and "coclick accept 2026-03-02 --to 2026-03-29" in printed


@pytest.mark.slow
@pytest.mark.parametrize("kept_share", [0, 0.6])
def test_reingest_after_files_were_rotated_away_is_refused(fourth_day, kept_share):
    header, *rows = (fourth_day.logs / VIEWS).read_text().splitlines()
    (fourth_day.logs / VIEWS).unlink()
    cut = int(kept_share * len(rows))
    fourth_day.write("page_views/old.csv", "\n".join([header, *rows[cut:]]))
    fourth_day.write("page_views/new.csv", "\n".join([header, *rows[:cut]]))
    before = fourth_day.run("ingest").stored()
    (fourth_day.logs / "page_views/old.csv").unlink()
    with pytest.raises(CoclickError, match=r"would delete stored page_views .*old\.csv.*--discard-missing"):
        fourth_day.run("ingest", days=[march(4)], reingest=True)
    assert fourth_day.stored() == before

    fourth_day.start("run", "--day", "2026-03-04", "--reingest", "--discard-missing", "--until", "ingest").communicate()
    assert fourth_day.status()["days"][-1]["page_views"] == cut

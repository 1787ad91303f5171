"""The checks that follow from declared fields, attributes and SQL features."""

import pytest

from coclick import CoclickError
from coclick.checks.calendar import accept
from coclick.pipeline import steps
from tests.support.homes import march

pytestmark = pytest.mark.slow

DEVICE = {"logs__page_views__request__categorical": ["device"]}


def write_day(home, day, device="ios", pages=60):
    rows = [(f"r{day}-{n}", f"u{n}", f"{march(day)}T10:00Z", f"i{n}", 1, device) for n in range(pages)]
    home.write_csv(f"page_views/{day}.csv", "request_id,user_id,event_time,item_id,position,device", rows)
    home.write_csv(f"clicks/{day}.csv", "request_id,user_id,event_time,item_id", [row[:4] for row in rows])


def states(home):
    home.ingest()
    try:
        steps.check(home.settings, [])
    except CoclickError:
        assert home.status()["blocked"]
    return [day["state"] for day in home.status()["days"]]


def test_a_field_that_empties_fails_its_day_and_one_that_appears_does_not(home):
    for day, device in enumerate(["", "ios", "ios", "ios", ""], 1):
        write_day(home.configure(**DEVICE), day, device)
    assert states(home) == [*["checked"] * 4, "failed"]
    assert "0 of 60 page_views have device where 60 would be usual" in home.status()["blocked"]
    assert states(home.configure()) == ["checked"] * 5


def test_declaring_fails_no_stored_day_and_undoes_no_acceptance(home):
    for day in (1, 2, 3):
        write_day(home, day)
    write_day(home, 4, device="", pages=2)
    assert states(home)[-1] == "failed"
    accept(home.settings, [march(4)], "closed")
    write_day(home, 5, device="")
    assert states(home) == ["checked"] * 5

    orders = [("u1", "i1", f"{march(4)}T11:00Z"), *((f"u{n}", "", f"{march(4)}T11:00Z") for n in range(20))]
    home.write_csv("orders/all.csv", "user_id,item_id,event_time", orders)
    assert states(home.configure(**DEVICE, outcomes__purchase__files="orders")) == ["checked"] * 5
    assert [home.status()["days"][3][key] for key in ("log_purchase", "quarantined", "accepted")] == [1, 20, True]
    assert home.status()["rows"]["log_purchase"] == {"accepted": 1, "duplicates": 0, "quarantined": 20}
    home.write("clicks/late.csv", f"user_id,item_id,event_time\nu1,i2,{march(5)}T12:00Z\n")
    write_day(home, 6, device="")
    assert states(home) == [*["checked"] * 5, "failed"]


def test_declared_features_that_lose_their_coverage_are_held(home):
    write_day(home, 1)
    home.write_csv("items/items.csv", "item_id,genres", [(f"i{n}", "a|b") for n in range(60)])
    home.run("publish")
    (home.path / "features").mkdir()
    query = "SELECT user_id, count(*) AS visits FROM pages WHERE $day < '2026-03-02' GROUP BY ALL"
    (home.path / "features" / "visits.sql").write_text(query)
    # The only attribute leaves the snapshot's maps, which is no loss.
    home.configure(logs__items__tags=["genres"]).run("publish")

    write_day(home, 2)
    home.write_csv("items/2026-03-02.csv", "item_id,genres", [(f"i{n}", "" if n else "a") for n in range(60)])
    with pytest.raises(CoclickError, match=r"genres for the items of 1 of .* visits for the users of 0 of its 60"):
        home.run("publish")
    accept(home.settings, [march(2)], "known")
    assert home.run("publish").status()["release"]["day"] == "2026-03-02"


def test_a_wrong_declaration_blocks_status_and_fails_its_check(home):
    write_day(home, 1)
    home.ingest()
    (home.path / "features").mkdir()
    (home.path / "features" / "bad.sql").write_text("SELECT user_id, nothing FROM clicks")
    plain, check = home.start("status"), home.start("status", "--check")
    assert "Blocked: features/bad.sql cannot be used" in plain.communicate()[0] and plain.returncode == 0
    assert "features/bad.sql cannot be used" in check.communicate()[1] and check.returncode == 1

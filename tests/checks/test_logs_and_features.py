"""The gates on logs and on features."""

import re
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import Client, CoclickError
from coclick.checks.calendar import accept
from coclick.checks.labels import label_bounds
from coclick.checks.logs import drift_bounds, volume_bounds
from coclick.settings import Settings
from coclick.settings.checks import Checks
from coclick.storage.records import LogCheck
from tests.support.homes import Home, march

DEFAULTS = Settings()
WEEKS = {"flat": [1] * 7, "busy weekends": [0.8, 0.8, 0.8, 0.9, 1.1, 2, 1.8], "office": [1, 1, 1, 1, 0.9, 0.45, 0.4]}


def simulated_profile(random, visitors, ctr):
    """A day of visitors who differ: each sees a few pages, clicks at a rate of their own, and may log in or search."""
    pages = random.geometric(0.4, random.poisson(visitors * random.lognormal(0, 0.1)))
    views = 10 * pages
    clicks = random.binomial(views, random.beta(2, 2 / (ctr * random.lognormal(0, 0.1)), len(pages)))
    known, searched = random.random((2, len(pages))) < [[0.7], [0.4]]
    # A visitor may come back to an open tab, click from outside a page, click twice, or log in on a page.
    is_late, is_direct, clicks_twice, logs_in = random.random((4, len(pages))) < [[0.05], [0.15], [0.1], [0.003]]
    return {
        "clicks_with_page": clicks[~is_direct].sum(),
        "attributed_clicks": clicks[~is_direct & ~is_late].sum(),
        "untimely_clicks": clicks[~is_direct & is_late].sum(),
        "untimely_gap_seconds": 5000,
        "shared_requests": logs_in.sum(),
        "different_clicks": clicks.sum(),
        "unrepeated_clicks": clicks[~clicks_twice].sum(),
        "different_pages": pages.sum(),
        "unrepeated_pages": pages[~clicks_twice].sum(),
        **dict.fromkeys(["clicks", "human_clicks", "distinct_clicks", "clicks_with_request_id"], clicks.sum()),
        **dict.fromkeys(["page_views", "human_page_views"], views.sum()),
        **dict.fromkeys(["pages", "pages_with_candidates"], pages.sum()),
        **dict.fromkeys(["clicks_by_time", "joined_by_time"], 0),
        "candidates": 60 * pages.sum(),
        "clicks_with_user_id": clicks[known].sum(),
        "clicks_with_query": clicks[searched].sum(),
        "pages_with_user_id": pages[known].sum(),
        "pages_with_query": pages[searched].sum(),
    }


def simulated_days(seed, visitors, ctr, week, days):
    random = np.random.default_rng(seed)
    dates = [march(1) + timedelta(days=offset) for offset in range(days)]
    return [LogCheck(day, "", simulated_profile(random, visitors * week[day.weekday()], ctr), []) for day in dates]


def unmet(today, earlier):
    bounds = volume_bounds(today.day, today.profile, earlier, Checks()) + drift_bounds(today.profile, earlier, Checks())
    bounds += label_bounds(today.profile, earlier, DEFAULTS)
    return [
        bound.message
        for bound in bounds
        if not (bound.min_value or 0) <= today.profile[bound.column] <= (bound.max_value or np.inf)
    ]


@pytest.mark.parametrize("week", WEEKS)
@pytest.mark.parametrize("visitors", [40, 200, 3000])
def test_a_year_of_weekly_seasonality_and_noise_passes(week, visitors):
    days = simulated_days(0, visitors, 0.08, WEEKS[week], 365)
    assert [unmet(day, days[:index]) for index, day in enumerate(days) if unmet(day, days[:index])] == []


def test_a_very_quiet_weekend_fails_only_the_first_time():
    days = simulated_days(0, 1000, 0.08, [1, 1, 1, 1, 1, 0.1, 0.1], 60)
    assert [day.day for index, day in enumerate(days) if unmet(day, days[:index])] == [march(7)]


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    visitors=st.integers(300, 3000),
    days=st.integers(9, 30),
    anomaly=st.sampled_from(
        [
            ("page_views", 0.1, "min_volume"),
            ("distinct_clicks", 0.1, "max_ctr_change"),
            ("distinct_clicks", 8, "max_ctr_change"),
            ("attributed_clicks", 0.4, "min_attributed"),
            ("unrepeated_pages", 0.2, "min_unrepeated"),
            ("pages_with_user_id", 0, "min_filled"),
            ("pages_with_candidates", 0.05, "min_filled"),
        ]
    ),
)
def test_an_anomaly_stands_out_from_the_noise(seed, visitors, days, anomaly):
    *earlier, today = simulated_days(seed, visitors, 0.08, WEEKS["flat"], days)
    column, factor, setting = anomaly
    today.profile[column] *= factor
    assert setting in " ".join(unmet(today, earlier))


@pytest.fixture(scope="module")
def three_days(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("three"))
    for day in (1, 2, 3):
        home.write_day(day, pages=60)
    return home.run("ingest")


@pytest.fixture
def fourth_day(three_days, tmp_path):
    home = three_days.copy(tmp_path / "home")
    home.write_day(4, pages=60)
    return home


def rewrite(home, name, pattern, replacement):
    home.write(name, re.sub(pattern, replacement, (home.logs / name).read_text(), flags=re.MULTILINE))


DRIFTS = {
    "0 of 120 clicks have a request_id": lambda home: rewrite(home, "clicks/2026-03-04.csv", r"^[^,]*,", ""),
    "0 of 60 pages have a user_id": lambda home: rewrite(home, "page_views/2026-03-04.csv", r",u\d+,", ",,"),
    "CTR is 7.69% where 66.67% is usual": lambda home: home.write_day(4, 60, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    "no page_views": lambda home: (home.logs / "page_views/2026-03-04.csv").unlink(),
}


@pytest.mark.parametrize("cause", DRIFTS)
def test_a_day_unlike_those_before_fails(fourth_day, cause):
    DRIFTS[cause](fourth_day)
    with pytest.raises(CoclickError, match=f"2026-03-04 failed its checks: .*{cause}"):
        fourth_day.run("ingest")


def test_a_bot_does_not_affect_rates(fourth_day):
    clicks = [("bot", f"x{number}", "2026-03-04T11:00:00Z", "A") for number in range(5000)]
    fourth_day.write_csv("clicks/bot.csv", "user_id,request_id,event_time,item_id", clicks)
    assert fourth_day.run("ingest").status()["days"][-1]["state"] == "checked"


def test_custom_expectations_are_evaluated_and_shown_in_data_docs(fourth_day):
    (fourth_day.path / "coclick.toml").write_text("""
        [[checks.logs]]
        expect = "expect_column_values_to_be_in_set"
        query = "SELECT item_id FROM page_views"
        column = "item_id"
        value_set = ["A", "B", "C", "<script>"]
        [[checks.logs]]
        expect = "expect_column_max_to_be_between"
        column = "largest_page"
        max_value = 3""")
    fourth_day.write_day(4, 60, ["A", "B", "C", "private"])
    with pytest.raises(
        CoclickError, match=r"03-04 failed.* item_id in 60 of 240 rows .*largest_page, with 4 \(number 2"
    ):
        fourth_day.run("ingest")

    pages = {page.name: page.read_text() for page in (fourth_day.path / "data_docs").iterdir()}
    assert re.findall(r'href="2026-03-0(\d).logs.html">(\w+)', pages["index.html"])[:2] == [
        ("4", "failed"),
        ("3", "passed"),
    ]
    assert "values must belong to this set" in pages["2026-03-04.logs.html"]
    assert not re.search(r"//|<script|src=|url\(|private", "".join(pages.values()))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('expect = "expect_miracles"', "expect_miracles"),
        ('expect = "expect_column_max_to_be_between", column = "clicks", most = 1', "most"),
        ('expect = "expect_column_max_to_be_between", column = "clacks", max_value = 1', "clacks"),
        ('expect = "expect_column_to_exist", column = "a", query = "FROM clacks"', "clacks"),
        ('expect = "expect_column_to_exist", column = "a", query = "DROP VIEW clicks"', "one SELECT"),
        (
            'expect = "expect_column_values_to_be_between", column = "item_id", query = "FROM clicks", min_value = 1',
            "type",
        ),
        (
            'expect = "expect_column_mean_to_be_between", column = "item_id", query = "FROM clicks", min_value = 1',
            "convert",
        ),
    ],
)
def test_an_expectation_that_cannot_be_evaluated_is_reported(home, keys, cause):
    (home.with_example().path / "coclick.toml").write_text(f"checks.logs = [{{{keys}}}]")
    with pytest.raises(CoclickError, match=rf"number 1 of checks.logs cannot be evaluated: .*{cause}"):
        home.run("ingest")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('"expect_column_distinct_values_to_be_in_set", value_set = ["A"]', r"by item_id in \d values"),
        ('"expect_column_distinct_values_to_contain_set", value_set = ["A", "nowhere"]', "lacks 1 value"),
        ('"expect_column_distinct_values_to_equal_set", value_set = ["A"]', "by item_id"),
        ('"expect_column_most_common_value_to_be_in_set", value_set = ["nowhere"]', "by item_id"),
        ('"expect_column_values_to_be_unique"', r"in \d+ of \d+ rows"),
        ('"expect_column_values_to_be_of_type", type_ = "int"', "by item_id"),
        ('"expect_column_unique_value_count_to_be_between", max_value = 1', r"with \d"),
    ],
)
def test_each_kind_of_expectation_reports_its_failure(home, keys, cause):
    text = f'checks.logs = [{{column = "item_id", query = "FROM page_views", expect = {keys}}}]'
    (home.with_example().path / "coclick.toml").write_text(text)
    with pytest.raises(CoclickError, match=f"03-01 failed its checks: .* is not met.*{cause}"):
        home.run("ingest")


def write_clicks(home, day):
    """Sixty users, each of whom clicks a pair of items."""
    rows = [(f"u{n}", f"{march(day)}T10:0{turn}:00Z", f"{'AB'[turn]}{n}") for n in range(60) for turn in (0, 1)]
    home.write_csv(f"clicks/{day}.csv", "user_id,event_time,item_id", rows)
    return home


def test_clicks_alone_give_features_and_no_model(home):
    state = write_clicks(write_clicks(home, 1), 2).run(None).status()
    assert (state["release"]["day"], state["blocked"]) == ("2026-03-02", None)
    assert all("no page views" in run["reasons"][0] for run in state["training"]) and state["training"]
    assert Client(home.path).lookup("u1", ["A1"]).history == ["B1", "A1", "B1", "A1"]
    assert home.rows("SELECT neighbor_id, weight FROM neighbors WHERE item_id = 'A1' AND day(day) = 2") == [("B1", 2)]


def test_features_that_lose_the_graph_are_held_until_accepted(home):
    live = write_clicks(home, 1).run("publish").status()["release"]
    write_clicks(home, 2).configure(graph__session_gap_minutes=0)
    for _ in range(2):
        with pytest.raises(CoclickError, match=r"features of 2026-03-02 failed.*min_coverage.*max_churn"):
            home.run("publish")
    state = home.status()
    assert (state["release"], state["days"][-1]["state"]) == (live, "held")
    assert "coclick accept 2026-03-02" in state["blocked"]

    accept(home.settings, [march(2)], "sessions are meant to be that short")
    home.write("clicks/late.csv", "user_id,event_time,item_id\nu1,2026-03-02T11:00:00Z,C")
    state = home.run("publish").status()
    assert (state["release"]["day"], state["blocked"]) == ("2026-03-02", None)
    assert state["days"][-1]["accepted_because"] == "sessions are meant to be that short"


def test_a_custom_expectation_blocks_a_first_release(home):
    (write_clicks(home, 1).path / "coclick.toml").write_text("""
        [[checks.features]]
        expect = "expect_table_row_count_to_be_between"
        query = "SELECT 1 FROM neighbors"
        min_value = 1000""")
    with pytest.raises(CoclickError, match=r"with 120 \(number 1 of checks.features"):
        home.run("publish")
    assert home.status()["release"] is None

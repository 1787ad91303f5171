"""Parity and A/B tests."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from coclick import Client, CoclickError
from coclick.checks.calendar import accept
from coclick.monitoring.ab_tests import ab_tests, compare_arms
from coclick.monitoring.summary import parity, release_delays
from coclick.pipeline.steps import audit
from coclick.serving.client import arm_of
from coclick.settings.serving import AbTest
from coclick.storage.lake import Lake
from tests.conftest import QUICK
from tests.support.homes import march

AB = {"serving__ab__name": "first", "serving__ab__control": "gin", "serving__ab__treatment": "dcin"}


@pytest.mark.slow
def test_parity_reports_differing_features_and_waits_for_the_logs_of_live_clicks(home, each_store):
    home.configure(features__freshness="realtime", serving__parity_sample=1).write_day(1)
    client, noon = Client(home.run("publish").path), datetime(2026, 3, 2, 12, tzinfo=UTC)
    # u0's clicks are sent as they happen, and u1's are not.
    for item, second in [("A", 1), ("B", 2)]:
        client.click("u0", item, page=["A", "B", "C"], event_time=f"2026-03-02T10:00:0{second}Z")
    for user in ("u0", "u1", "stranger", None):
        client.lookup(user, ["A", "unknown"], at=noon)
    client.flush()
    audit(home.settings)
    waiting = {"day": "2026-03-02", "lookups": 0, "waiting": 4, "differing": {}, "unexplained": 0}
    assert parity(Lake(home.settings)) == [waiting]

    home.write_day(2)
    audit(home.run("publish").settings)
    ((verdict,), delays) = parity(Lake(home.settings)), release_delays(Lake(home.settings))
    differing = {name: share for name, share in verdict["differing"].items() if share}
    assert (verdict["lookups"], differing) == (4, {"history": 0.25, "history_times": 0.25, "context": 0.25})
    assert audit(home.settings) == []
    assert "history in 25.0%" in home.start("status").communicate()[0]
    assert delays[0]["minutes_after_midnight"] - delays[1]["minutes_after_midnight"] == pytest.approx(24 * 60, abs=2)


def test_the_split_is_stable_proportional_and_independent_between_tests():
    users = [f"u{number}" for number in range(20_000)]
    first, second = (AbTest(name=name, control="gin", treatment="dcin", share=0.2) for name in ("first", "second"))
    treated = [{user for user in users if arm_of(test, user) == "dcin"} for test in (first, second)]
    assert len(treated[0]) == pytest.approx(4000, abs=200)
    assert len(treated[0] & treated[1]) == pytest.approx(800, abs=100)
    assert sorted(treated[0])[:3] == ["u0", "u10002", "u10003"]  # an upgrade must not move users between arms


def test_lift_is_measured_on_the_pages_that_each_model_ranked(shop):
    client = Client(shop.configure(**QUICK, **AB, checks__min_volume=0).path)
    at, views, clicks, users = datetime(2026, 3, 5, 10, tzinfo=UTC), [], [], {"gin": 0, "dcin": 0}
    for number in range(200):
        user, request = f"u{number}", f"r{number}"
        # Half of the responses carry a request id. The evening's pages were not ranked by Coclick.
        ranked = client.rank(user, ["i1", "i2"], at=at, request_id=request if number % 2 else None)
        assert ranked.ab_test == "first"
        users[ranked.model] += 1
        views += [(request, user, at, "i1|i2|i3|i4"), (f"evening-{number}", user, at.replace(hour=20), "i1")]
        clicks += [(request, user, at, item, 0.5, 10) for item in (["i1"] if ranked.model == "gin" else ["i1", "i2"])]
    assert client.rank("u1", ["i1"], model="gin").ab_test is client.rank(None, ["i1"]).ab_test is None
    client.flush()
    shop.write_csv("page_views/5.csv", "request_id,user_id,event_time,item_ids", views)
    shop.write_csv("clicks/5.csv", "request_id,user_id,event_time,item_id,revenue,order_value", clicks)
    with suppress(CoclickError):  # the day is unlike the shop's others
        shop.run()
    with suppress(CoclickError):
        accept(shop.settings, [march(5)], "it is a test")
    audit(shop.run().settings)

    (test,) = ab_tests(Lake(shop.settings))
    assert {arm["model"]: arm["users"] for arm in test["arms"].values()} == users
    assert {name: [metric[part]["value"] for part in metric] for name, metric in test["metrics"].items()} == {
        "ctr": [0.25, 0.5, 1],
        "revenue_per_thousand": [125, 250, 1],
        "order_value_per_user": [10, 20, 1],
    }
    assert "+100.0%" in shop.start("ab").communicate()[0]
    assert json.loads(shop.start("ab", "--json").communicate()[0])[0]["last_day"] == "2026-03-05"


def test_aa_test_intervals_have_95_percent_coverage_with_heterogeneous_users():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        impressions = random.geometric(0.02, 600)
        users = {"impressions": impressions, "clicks": random.binomial(impressions, random.beta(1, 8, 600))}
        users |= {"arm": ["control", "treatment"] * 300, "model": ["gin"] * 600, "pages": impressions}
        users |= dict.fromkeys(["first_day", "last_day", "revenue", "order_value"], pa.nulls(600, pa.int64()))
        lift = compare_arms(pa.table(users))["metrics"]["ctr"]["lift"]
        covered += lift["low"] < 0 < lift["high"]
    assert 368 <= covered <= 392

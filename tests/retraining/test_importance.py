"""Which inputs matter, and quality by surface, in a shop whose causes of a click are known."""

import pytest

from coclick import CoclickError
from coclick.checks.calendar import built_days
from coclick.release.manifest import live_release
from coclick.retraining import live_quality
from coclick.retraining.importance import live_importance
from tests.support.homes import march


def test_the_causes_of_a_click_matter_and_an_unused_input_does_not(declared_shop):
    lake, days = built_days(declared_shop.settings, "samples")
    inputs = {each["name"]: each for each in live_importance(lake, days, live_release(lake.settings))["inputs"]}
    assert {feature.name for feature in lake.catalog.features} < inputs.keys()
    assert all(inputs[name]["log_loss"]["low"] > 0 for name in ("prerank_score", "device", "tags"))
    assert inputs["prerank_score"]["page_auc"]["low"] > 0.01 > abs(inputs["device"]["page_auc"]["value"])
    assert inputs["weekday"]["log_loss"]["value"] == 0  # it is not read before 14 days
    with pytest.raises(CoclickError, match="no trained model 'din'"):
        live_importance(lake, days, live_release(lake.settings), "din")


def test_a_day_is_sliced_by_surface_and_a_large_one_is_sampled_by_user(declared_shop, monkeypatch):
    lake, days = built_days(declared_shop.settings, "samples")
    whole = live_quality.evaluate_day(lake, days, march(5))
    counts = """SELECT 'device = ' || request_device, count(*) FROM samples
        WHERE day = '2026-03-05' AND event_time < '2026-03-05 23:30' GROUP BY 1"""
    assert {name: part["rows"] for name, part in whole["slices"].items() if "=" in name} == dict(
        declared_shop.rows(counts)
    )

    monkeypatch.setattr(live_quality, "MAX_ROWS", whole["rows"] // 2)
    sampled = live_quality.evaluate_day(lake, days, march(5))
    assert sampled["rows"] / whole["rows"] == pytest.approx(0.5, abs=0.1) == sampled["share"]

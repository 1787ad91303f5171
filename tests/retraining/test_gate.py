"""The promotion gate, which compares new models, live ones and item CTR on equal terms."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from coclick import Client, CoclickError
from coclick.onboarding.simulation import Shop
from coclick.pipeline import steps
from coclick.release.manager import manage_releases
from coclick.release.manifest import LiveModel, model_folder
from coclick.retraining.experiments import run_experiment
from coclick.retraining.runs import training_runs
from coclick.storage.lake import Lake
from coclick.training.data.base_rates import BaseRates, sigmoid
from coclick.training.evaluation.holdout import fit_terms
from coclick.training.model import Model
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import Home, march

DNN = {**QUICK, "training__models": ["dnn"]}


def answering(home):
    return Client(home.path).rank("u1", ["i1"]).model


def next_day(home, day=5):
    replace(SMALL_SHOP, days=day).write(home.logs, march(day))
    return home


def test_item_ctr_answers_from_the_first_release(home):
    home.write_day(1)
    client = Client(home.run("publish").path)
    ranked = client.rank("u1", ["A", "C", "unknown"], explain=True)
    assert (ranked.model, ranked.position, len(ranked.explanations)) == ("item_ctr", None, 3)
    assert ranked.scores == pytest.approx([*(item.ctr for item in client.lookup("u1", ["A", "C"]).items), 2 / 3])


def test_item_ctr_can_be_named_preferred_and_tested_against(shop):
    assert Client(shop.path).rank("u1", ["i1"], model="item_ctr").model == "item_ctr"
    assert answering(shop.configure(serving__model="item_ctr")) == "item_ctr"
    shop.configure(serving__ab__name="a", serving__ab__control="item_ctr", serving__ab__treatment="gin")
    client = Client(shop.path)
    assert {client.rank(user, ["i1"]).model for user in range(20)} == {"item_ctr", "gin"}
    with pytest.raises(CoclickError, match="Its models: gin, dcin, item_ctr"):
        client.rank("u1", ["i1"], model="din")


@pytest.mark.slow
def test_position_alone_gives_no_gain(home):
    replace(SMALL_SHOP, signal=0, logit_shift=2).write(home.logs, march(4))
    (run,) = home.configure(**DNN).run(None).status()["training"]
    assert run["state"] == "rejected" and "no clear gain" in run["reasons"][0] and answering(home) == "item_ctr"
    assert run["auc"] < run["baseline_auc"] + 0.02 and run["log_loss"] > 0.998 * run["baseline_log_loss"]

    (row,) = run_experiment(home.settings, [], ["dnn"], seeds=1)["studies"]["models"]
    gain = row["gain_over_baseline"]
    assert gain["log_loss"]["high"] > 0 and all(gain[name]["low"] < 0 for name in ("auc", "page_auc", "position_auc"))


def test_the_gate_sees_the_same_scores_as_a_server(shop):
    (run, _) = training_runs(Lake(shop.settings))
    holdout = run.metrics["holdout"]
    pages = shop.sql(f"FROM sample_pages WHERE event_time >= '{holdout['start']}' AND event_time < '{holdout['end']}'")
    # The release of the night before, with the model that was validated.
    for path in shop.logs.glob("*/2026-03-04.*"):
        path.unlink()
    before = Home(shop.path / "before").configure(logs__path=str(shop.logs)).run("publish")
    release = shop.status()["release"]
    model_folder(before.settings, run.id).parent.mkdir()
    model_folder(before.settings, run.id).symlink_to(model_folder(shop.settings, run.id))
    with manage_releases(before.settings) as releases:
        releases.promote({"gin": LiveModel(**release["models"]["gin"])})
    client = Client(before.path)
    for model, role in [("gin", "new"), ("item_ctr", "baseline")]:
        aucs = []
        for page in pages:
            ranked = client.rank(page["user_id"], page["item_ids"], page["query"], model=model, at=page["event_time"])
            scores, labels = np.array(ranked.scores), np.array(page["labels"])
            if 0 < labels.sum() < len(labels):
                aucs.append((1 + np.sign(scores[labels, None] - scores[~labels]).mean()) / 2)
        assert np.mean(aucs) == pytest.approx(run.measured(role, "page_auc"), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_a_worse_model_of_another_name_replaces_nothing(shop, rate):
    next_day(shop).configure(**DNN, training__learning_rate=rate).run(None)
    assert shop.status()["training"][-1]["state"] == "rejected"
    assert answering(shop) == "gin"


@pytest.mark.slow
def test_a_good_model_of_another_name_replaces_those_no_longer_wanted(shop):
    state = next_day(shop).configure(**QUICK, training__models=["gdcin"], gate__margin=0.02).run(None).status()
    assert list(state["release"]["models"]) == ["gdcin"]
    assert [run["state"] for run in state["training"]] == ["retired", "retired", "promoted"]


@pytest.mark.slow
def test_with_few_clicks_a_model_no_better_than_a_constant_is_rejected(home):
    Shop(items=400, users=300, pages_per_day=7500, days=4, signal=0, logit_shift=-2.9).write(home.logs, march(4))
    (run,) = home.configure(**DNN).run(None).status()["training"]
    assert run["holdout"]["clicks"] < 70 and run["state"] == "rejected" and answering(home) == "item_ctr"


@pytest.mark.slow
def test_low_ctr_at_night_does_not_fail_a_good_model(home):
    for day in (3, 4, 5):
        replace(SMALL_SHOP, days=day, pages_per_day=5000, night_logit_shift=-0.8).write(home.logs, march(day))
        assert home.configure(**DNN).run(None).status()["training"][0]["state"] == "promoted"
        assert training_runs(Lake(home.settings))[-1].measured("new", "calibration") == pytest.approx(1, abs=0.12)


def test_a_live_model_that_is_clearly_worse_than_item_ctr_stops_answering(shop):
    for model in shop.status()["release"]["models"].values():
        folder = model_folder(shop.settings, model["id"])
        inverted = Model.load(folder)
        inverted.network.head[-1].weight.data.neg_()
        inverted.save(folder)
    with manage_releases(shop.settings) as releases:
        releases.renew_checksums([])
    next_day(shop).configure(**DNN, training__learning_rate=1e30, serving__model="gin").run(None)
    state = shop.status()
    assert (state["release"]["models"], state["answering"], answering(shop)) == ({}, "item_ctr", "item_ctr")
    assert all(run["state"] == "retired" and "item CTR" in run["reasons"][0] for run in state["training"][:2])


@pytest.mark.slow
def test_validating_models_separately_or_together_gives_the_same_release(shop, tmp_path):
    separate = next_day(shop).run("publish").copy(tmp_path / "separate")
    for model in ("gin", "dcin"):
        steps.train(separate.settings, model)
        assert steps.validate(separate.settings, model)["state"] == "passed"
    assert steps.promote(separate.settings).model_dump()["models"] == shop.run(None).status()["release"]["models"]


@settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([-1, 0.5, 2]))
def test_the_terms_are_a_logistic_regression_with_a_bounded_slope(seed, slope):
    random = np.random.default_rng(seed)
    logits, positions = random.normal(0, 1, (2, 5000))
    labels = random.random(5000) < sigmoid(slope * logits + 0.8 * positions - 1)
    terms = fit_terms(logits, positions, np.zeros(5000), labels)
    if slope == 0.5:
        reference = LogisticRegression(alpha=0).fit(np.stack([logits, positions], axis=1), labels)
        assert terms == pytest.approx([*reference.coef_[0], *reference.intercept_], abs=0.01)
    else:
        assert terms[0] == (slope > 1)


def test_base_rates_recover_day_hour_and_position_effects():
    random, hours = np.random.default_rng(0), np.tile(np.arange(24), 2000)

    def pages(sale):
        logits = -2 + sale - 0.5 * (hours[:, None] < 6) - np.array([0, 0.7])
        times = pa.array(hours * 3600, pa.timestamp("s", "UTC")).cast(pa.timestamp("us", "UTC"))
        labels = (random.random(logits.shape) < sigmoid(logits)).tolist()
        return pa.table({"event_time": times, "positions": [[1, 2]] * len(hours), "labels": labels})

    rates = BaseRates.fit([(date(2026, 3, 1), pages(0.6)), (date(2026, 3, 2), pages(0))])
    assert list(rates.days.values()) == pytest.approx([0.6, 0], abs=0.05)
    assert [np.mean(rates.hours[:6]), np.mean(rates.hours[6:])] == pytest.approx([-0.375, 0.125], abs=0.05)
    assert rates.position_terms(np.array([1, 2, 9])) == pytest.approx([-2.125, -2.825, -2.825], abs=0.05)

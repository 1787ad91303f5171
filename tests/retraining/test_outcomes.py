"""Outcomes that become known days after their pages: their labels, their heads and their gate."""

import csv
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch

from coclick.checks.calendar import built_days
from coclick.onboarding.simulation import Shop
from coclick.pipeline import steps
from coclick.release.manifest import model_folder
from coclick.retraining.experiments import run_experiment, save_samples
from coclick.retraining.outcome_export import closed_periods
from coclick.retraining.runs import training_runs
from coclick.retraining.sample_export import export_samples
from coclick.storage.lake import Lake
from coclick.training.data.samples import SampleFolder
from coclick.training.data.streaming import Stream
from coclick.training.model import Model
from coclick.training.model_card import ModelCard
from coclick.training.trainer import plan_epochs, prepare, train
from tests.support.homes import Home, march

pytestmark = pytest.mark.slow

SHOP = Shop(items=400, users=300, pages_per_day=1500, days=9, extras=True)
TRAINING = '[training]\nmodels = ["dnn"]\nepochs = 1\nnetwork.width = 16\n'
FIRST_NIGHT = 5


def declare(home, declarations=SHOP.declarations):
    (home.path / "coclick.toml").write_text(TRAINING + declarations)
    return home


def deliver(home, source, last_day):
    for path in source.glob("*/*"):
        is_due = not path.stem.startswith("2026") or path.stem <= str(march(last_day))
        if is_due and not (home.logs / path.relative_to(source)).exists():
            home.write(path.relative_to(source), path.read_bytes())
    return home


def last_run(home):
    return training_runs(Lake(home.settings))[-1]


def card_of(home, run):
    return ModelCard.load(model_folder(home.settings, run.id))


def midnight(day):
    return datetime(2026, 3, day, tzinfo=UTC)


def closed(home):
    lake, days = built_days(home.settings, "samples")
    periods = closed_periods(lake, lake.catalog.outcomes[0], days, lake.settings.end_of(days[-1]))
    return [(period.start.day, period.end.day) for period in periods]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    SHOP.write(folder := tmp_path_factory.mktemp("logs"), march(SHOP.days))
    return folder


@pytest.fixture(scope="module")
def first_night(source, tmp_path_factory):
    return deliver(declare(Home(tmp_path_factory.mktemp("home"))), source, FIRST_NIGHT).run(None)


@pytest.fixture
def shop(first_night, tmp_path):
    return first_night.copy(tmp_path / "shop")


def test_with_late_purchases_the_head_stays_calibrated_over_warm_starts(shop, source):
    watermark, ratios, variances = card_of(shop, last_run(shop)).outcomes_seen_until["purchase"], [], []
    for night in range(FIRST_NIGHT + 1, SHOP.days + 1):
        run = last_run(deliver(shop, source, night).run(None))
        card, purchase = card_of(shop, run), run.metrics["outcomes"]["purchase"]
        # On so small a shop, a night's click model can lose to the live one by chance.
        assert card.warm_started and (run.state == "promoted" or not any("purchase" in why for why in run.reasons))
        assert watermark < card.outcomes_seen_until["purchase"] <= datetime.fromisoformat(purchase["start"])
        assert datetime.fromisoformat(purchase["end"]) == midnight(night + 1) - timedelta(days=2)
        assert purchase["new - baseline"]["log_loss"]["high"] < 0 and purchase["live"]["auc"]["low"] > 0.7
        watermark, ratio = card.outcomes_seen_until["purchase"], purchase["new"]["calibration"]
        ratios.append(ratio["value"])
        variances.append((ratio["high"] - ratio["value"]) ** 2)
    # The nights' holdouts are different pages, so together they give a narrower interval.
    margin = np.sqrt(sum(variances)) / len(ratios)
    assert abs(np.mean(ratios) - 1) <= margin < 0.1
    assert ratio["low"] <= 1 <= ratio["high"]


def test_labels_are_the_attributed_orders_and_unknown_while_a_window_is_open(shop, tmp_path):
    folder = export_samples(*built_days(shop.settings, "samples"), tmp_path / "samples", "dnn")
    bought = set(shop.rows("SELECT request_id, item_id FROM outcome_purchase"))
    chunks = folder.chunks(folder.manifest.split.learned, folder.manifest.split.holdout)
    stream = Stream(folder, prepare(folder)[0].model)
    labelled = {"purchase": folder.manifest.outcome_splits["purchase"].closed}
    labels = torch.cat([pages.outcome_labels[:, 0] for pages, _ in stream(chunks, labelled)]).numpy()

    pages = [page for chunk in chunks for page in chunk.read(["request_id", "item_ids"]).to_pylist()]
    rows = [(page["event_time"], (page["request_id"], item) in bought) for page in pages for item in page["item_ids"]]
    is_open, is_bought = np.array([(time >= midnight(4), was_bought) for time, was_bought in rows]).T
    assert (is_open & is_bought).any() and (~is_open & is_bought).sum() > 100
    np.testing.assert_array_equal(labels, np.where(is_open, np.nan, is_bought))


@pytest.mark.parametrize(("missing", "expected"), [((5,), [(1, 3)]), ((1,), [(2, 4)]), ((2,), [(3, 4)]), ((3,), [])])
def test_no_page_is_labelled_whose_window_has_a_day_that_the_log_lacks(home, source, missing, expected):
    deliver(declare(home), source, 5)
    for path in [*(home.logs / f"orders/{march(day)}.csv" for day in missing), *home.logs.glob("candidates/*")]:
        path.unlink()
    assert closed(home.run()) == expected


def test_a_flag_is_unknown_on_the_days_whose_files_lack_it(home):
    for day, flags in {1: None, 2: "10", 3: "00", 4: None, 5: "01"}.items():
        home.write_day(day)
        if flags:
            header, *rows = csv.reader((home.logs / f"clicks/{march(day)}.csv").read_text().splitlines())
            flagged = [[*row, flags[number % 2]] for number, row in enumerate(rows)]
            home.write_csv(f"clicks/{march(day)}.csv", ",".join([*header, "is_like"]), flagged)
    assert closed(home.configure(outcomes__like__column="is_like").run()) == [(2, 4), (5, 6)]


def test_a_warm_start_returns_to_newly_closed_pages_for_their_outcomes_only(shop, source, tmp_path):
    parent = model_folder(shop.settings, last_run(shop).id)
    card = ModelCard.load(parent)
    lake, days = built_days(deliver(shop, source, 6).run().settings, "samples")
    folder = export_samples(lake, days, tmp_path / "samples", "dnn", parent, card.seen_until)
    revisited = [chunk for chunk in plan_epochs(folder, is_warm=True)[0] if not chunk.has_click_labels]
    assert revisited[0].period.start == card.outcomes_seen_until["purchase"] < card.seen_until

    learned = {"purchase": folder.manifest.outcome_splits["purchase"].learned}
    for pages, _ in Stream(folder, Model.load(parent))(revisited, learned):
        assert pages.labels.isnan().all() and not pages.outcome_labels.isnan().any()


def test_a_head_that_is_worse_than_a_constant_is_not_promoted(shop, source):
    folder = model_folder(shop.settings, steps.train(deliver(shop, source, 6).run("publish").settings, "dnn"))
    model = Model.load(folder)
    model.network.outcomes[0].level.data += 3
    model.save(folder)
    verdict = steps.validate(shop.settings, "dnn")
    assert verdict["state"] == "rejected"
    assert all("for purchase" in reason for reason in verdict["reasons"])
    assert [reason.split("that of ")[1] for reason in verdict["reasons"]] == ["a constant", "the live dnn"]


def test_an_outcome_with_no_closed_page_gets_a_note_and_fails_nothing(shop):
    run = last_run(declare(shop, SHOP.declarations.replace("window_days = 2", "window_days = 9")).run(None))
    assert (run.state, run.fresh_because) == ("promoted", "the outcome purchase has changed")
    assert "closed window" in run.metrics["outcomes"]["purchase"]["note"]
    assert card_of(shop, run).outcomes_seen_until == {}


def test_a_changed_declaration_starts_afresh_on_the_same_day_and_an_objective_does_not(shop):
    before = last_run(shop).id
    objective = "[serving]\nobjective = { click = 1, purchase = 20 }\n"
    assert last_run(declare(shop, SHOP.declarations + objective).run(None)).id == before

    counter = '[features.counters.seen]\nby = ["item.brand"]\ndays = [1]\n'
    changed = SHOP.declarations.replace('categorical = ["device"]', "") + counter
    run = last_run(declare(shop, changed).run(None))
    assert run.fresh_because == "the impression feature seen is new; the request feature device was removed"
    assert run.state == "promoted" and run.measured("live", "auc") > 0.7

    # The live model's counter has the same name and another width.
    run = last_run(declare(shop, changed.replace("days = [1]", "days = [1, 2]")).run(None))
    assert run.fresh_because == "the impression feature seen has changed" and run.measured("live", "auc") > 0.7


def test_an_edited_sql_feature_starts_afresh(shop):
    (shop.path / "features").mkdir()
    for reason, total in [("is new", "count(*)"), ("has changed", "count(DISTINCT item_id)")]:
        query = f"SELECT user_id, {total} AS activity FROM clicks GROUP BY user_id"
        (shop.path / "features/activity.sql").write_text(query)
        assert last_run(shop.run(None)).fresh_because == f"the user feature activity {reason}"


def test_exported_samples_and_experiments_have_the_outcomes(shop, tmp_path):
    save_samples(shop.settings, tmp_path / "samples", "racp")
    assert SampleFolder.is_intact(tmp_path / "samples")
    card = train(SampleFolder.open(tmp_path / "samples"), tmp_path / "model")
    assert midnight(3) < card.outcomes_seen_until["purchase"] < midnight(4)
    (row,) = run_experiment(shop.settings, [], ["dnn"], seeds=1)["studies"]["models"]
    assert row["auc"]["low"] > 0.7

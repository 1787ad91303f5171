"""A variant faces the live model in shadow, is scored on the day that it served, and is promoted."""

import csv
import json
import tomllib
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from coclick import Client, CoclickError
from coclick.maintenance.user_deletion import forget
from coclick.monitoring.request_logs import served_files
from coclick.pipeline import steps
from coclick.release.manifest import live_release, model_folder
from coclick.report.page import render
from coclick.retraining.live_quality import evaluate_day
from coclick.retraining.promotion import promote_by_hand
from coclick.retraining.tuning import tune
from coclick.settings.learning import Training
from coclick.storage.lake import Lake
from coclick.storage.records import DayQuality
from coclick.training.model_card import ModelCard
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import Home, march

VARIANT = {"training__variants__narrow__model": "dnn", "training__variants__narrow__network__width": 8}
IN_SHADOW = {**QUICK, **VARIANT, "serving__shadow": ["narrow"]}


def test_a_variant_changes_only_the_settings_that_it_gives():
    given = {"epochs": 2, "network": {"width": 8, "depth": 1}}
    training = Training(**given, variants={"wide": {"model": "gin", "seed": 3, "network": {"width": 32}}})
    assert training.changed_by(training.variant("wide")) == Training(
        epochs=2, seed=3, network={"width": 32, "depth": 1}
    )
    assert training.changed_by(training.variant("din")) == Training(**given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"serving__shadow": ["wide"]}, "in serving.shadow, there is no model or variant 'wide'"),
        ({"training__variants__gin__model": "din"}, "gin is a model's name"),
        ({"training__variants__v__model": "v"}, "there is no model 'v'"),
        ({"training__variants__v__model": "dfn", "training__models": ["v"]}, "v is for experiments only"),
        ({**VARIANT, "training__variants__narrow__network__widht": 8}, "did you mean width"),
    ],
)
def test_a_wrong_variant_is_refused(home, settings, message):
    with pytest.raises(CoclickError, match=message):
        _ = home.configure(**settings).settings


@pytest.fixture(scope="module")
def served(live_shop, tmp_path_factory):
    """5 March is ranked through a client, with `narrow` in shadow, and is then built and scored."""
    home = live_shop.copy(tmp_path_factory.mktemp("variant") / "shop").configure(**IN_SHADOW).run(None)
    replace(SMALL_SHOP, days=5).write(home.logs, march(5))
    ahead = home.copy(home.path.with_name("ahead")).run()
    pages = ahead.sql("FROM sample_pages WHERE event_time BETWEEN '2026-03-05' AND '2026-03-05 23:29:59'")
    client = Client(home.path)
    for number, page in enumerate(pages):
        arguments = page["user_id"], page["item_ids"], page["query"], page["candidates"]
        request_id = page["request_id"] if number < 900 else None
        page["ranking"] = client.rank(*arguments, at=page["event_time"], request_id=request_id)
    client.flush()
    steps.evaluate(home.run("publish").settings)
    return home, pages


def test_a_shadow_model_is_trained_and_live_but_never_the_default(served):
    home, pages = served
    release = live_release(home.settings)
    card = ModelCard.load(model_folder(home.settings, release.models["narrow"].id))
    assert (card.name, card.training.network.width, card.training.epochs) == ("dnn", 8, 1)
    assert "narrow" not in release.ranked_models and {page["ranking"].model for page in pages} == {release.best_model}
    assert Client(home.path).rank("u1", ["i1"], model="narrow").model == "narrow"


def test_a_days_quality_is_that_of_the_scores_that_were_served(served):
    home, pages = served
    quality = json.loads(home.start("evaluate", "--json").communicate()[0])
    labels, scores = (
        np.concatenate(each) for each in zip(*((p["labels"], p["ranking"].scores) for p in pages), strict=True)
    )
    by_page = [
        roc_auc_score(p["labels"], p["ranking"].scores) for p in pages if 0 < sum(p["labels"]) < len(p["labels"])
    ]
    measured = quality["models"][quality["answering"]]
    assert (quality["day"], quality["rows"], quality["falls"]) == ("2026-03-05", len(labels), [])
    assert measured["auc"]["value"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-4)
    assert measured["page_auc"]["value"] == pytest.approx(np.mean(by_page), abs=1e-3)
    assert set(quality["models"]) == {"gin", "dcin", "narrow", "item_ctr"}
    assert home.status()["quality"]["models"] == quality["models"]

    (shadow,) = quality["shadow"]
    assert (shadow["shadow"], shadow["answering"]) == ("narrow", quality["answering"])
    assert 1000 <= shadow["requests"] < len(pages) and shadow["pages"] > 950
    assert shadow["figures"]["shadow"]["auc"]["value"] == pytest.approx(
        quality["models"]["narrow"]["auc"]["value"], abs=0.015
    )


def test_a_day_that_no_model_served_has_item_ctr_alone(served):
    lake, days = steps.built_days(served[0].settings, "samples")
    assert list(evaluate_day(lake, days, march(3))["models"]) == ["item_ctr"]
    with pytest.raises(CoclickError, match="no earlier page"):
        evaluate_day(lake, days, march(1))


@pytest.mark.slow
def test_the_report_opens_with_the_served_gain(served):
    opening = render(served[0].settings).partition("<nav>")[0]
    assert "Ranking is better than" in opening and "As served on 2026-03-05" in opening and "too early" in opening


@pytest.mark.slow
def test_a_day_whose_clicks_name_the_wrong_items_raises_one_alert(served, tmp_path, webhook):
    home = (
        served[0]
        .copy(tmp_path / "shop")
        .configure(**IN_SHADOW, airflow__webhook=f"http://127.0.0.1:{webhook.server_port}")
    )
    other = Home(tmp_path / "other")
    replace(SMALL_SHOP, days=6).write(other.logs, march(6))
    for path in other.logs.glob("*/2026-03-06.*"):
        home.write(path.relative_to(other.logs), path.read_bytes())
    with (home.logs / "page_views/2026-03-06.csv").open() as file:
        lasts = [list(rows)[-1] for _, rows in groupby(csv.DictReader(file), key=lambda row: row["request_id"])]
    columns = "request_id,user_id,event_time,item_id"
    home.write_csv("clicks/2026-03-06.csv", columns, [[row[name] for name in columns.split(",")] for row in lasts])
    before = Lake(home.settings).ledger.all(DayQuality)
    for _ in range(2):
        steps.evaluate(home.run().settings)
    assert Lake(home.settings).ledger.all(DayQuality, DayQuality.day == march(5)) == before
    (message,) = [text for text in webhook.messages if "quality" in text]
    assert "fell on 2026-03-06: its AUC per page was" in message and "down from" in message
    assert message in home.start("status", "--check").communicate()[1]


def test_promote_makes_a_model_the_default_until_it_is_undone(served, tmp_path):
    home = served[0].copy(tmp_path / "shop")
    best, client = live_release(home.settings).best_model, Client(home.path)
    assert "narrow is the default" in home.start("promote", "narrow").communicate()[0]
    steps.promote(home.settings)
    assert client.rank("u1", ["i1"]).model == "narrow"
    with pytest.raises(CoclickError, match="'din' is not live"):
        promote_by_hand(Lake(home.settings), "din")
    assert promote_by_hand(Lake(home.settings), "item_ctr").best_model == "item_ctr"
    assert promote_by_hand(Lake(home.settings), None).best_model == best

    assert set(steps.promote(home.configure(**QUICK).settings).models) == {"gin", "dcin"}


@pytest.mark.slow
def test_a_rejected_model_is_promoted_only_by_force(shop):
    shop.configure(
        **IN_SHADOW,
        training__variants__narrow__learning_rate=1e-9,
        training__variants__narrow__embedding_learning_rate=1e-9,
    ).run(None)
    with pytest.raises(CoclickError, match=r"The gate rejected narrow.*--force"):
        promote_by_hand(Lake(shop.settings), "narrow")
    promote_by_hand(Lake(shop.settings), "narrow", force=True)
    assert Client(shop.path).rank("u1", ["i1"]).model == "narrow"


@pytest.mark.slow
def test_forgetting_a_user_erases_their_shadow_scores(served, tmp_path):
    def users():
        paths = served_files(home.settings, "shadow", march(5))
        return set(pq.read_table(paths, partitioning=None)["user_id"].to_pylist())

    home = served[0].copy(tmp_path / "shop")
    before = users()
    forget(home.settings, [user := min(before)])
    assert users() == before - {user}


@pytest.mark.slow
def test_tuning_stops_short_of_the_gates_holdout_and_prints_settings_that_load(shop):
    results = tune(shop.configure(**QUICK, **VARIANT).settings, "narrow", minutes=5, trials=2)
    current, best, other = results["studies"]["tuning narrow"]
    assert results["holdout"]["end"] <= shop.status()["training"][0]["holdout"]["start"]
    assert current["settings"]["network"]["width"] == 8 and best["log_loss"]["value"] <= other["log_loss"]["value"]
    training = Training(**tomllib.loads(results["toml"])["training"], epochs=1)
    adopted = training.changed_by(training.variant("tuned_narrow")).model_dump()
    assert {"model": "dnn"} | {name: adopted[name] for name in best["settings"].keys() - {"model"}} == best["settings"]
    with pytest.raises(CoclickError, match="too few to train"):
        tune(shop.settings, "narrow", minutes=0)

"""`coclick experiment` and `coclick report`."""

import base64
import json
import re
import subprocess
import sys
from random import Random
from xml.etree import ElementTree

import pytest

from coclick import CoclickError
from coclick.checks.calendar import built_days
from coclick.model_inputs import MODEL_INPUTS
from coclick.onboarding.simulation import Shop
from coclick.report.page import render
from coclick.retraining.experiments import EARLIER_PAGES, experiment_folder, run_experiment
from coclick.training.evaluation.studies import STUDIES
from coclick.training.model import Model
from tests.support.homes import march
from tests.support.pages import logits, new_model, random_graph, random_page
from tests.support.samples import read_with_text_ids

pytestmark = pytest.mark.slow


def test_every_model_beats_item_ctr(shop):
    before = shop.versions(), shop.status()["release"]
    results = run_experiment(shop.settings, ["models"], [], seeds=1)

    rows = results["studies"]["models"]
    assert [row["variant"] for row in rows] == list(MODEL_INPUTS)
    assert all(row["auc"]["value"] > results["baseline"]["auc"]["value"] + 0.02 and row["seconds"] for row in rows)
    assert rows[1]["difference"]["auc"]["value"] == pytest.approx(rows[1]["auc"]["value"] - rows[0]["auc"]["value"])
    assert (shop.versions(), shop.status()["release"]) == before
    assert "racp" in render(shop.settings)


def test_the_command_prints_tables_and_json(shop):
    text, _ = shop.start("experiment", "--models", "dnn,nfm", "--seeds", "2").communicate()
    assert re.search(r"nfm +0\.\d{4} ± 0\.\d{4}.* [+-]0\.\d{4} ± ", text)
    printed, _ = shop.start("experiment", "--models", "dnn", "--seeds", "1", "--json").communicate()
    assert json.loads(printed)["studies"]["models"][0]["variant"] == "dnn"
    with pytest.raises(CoclickError, match="no study 'k3'"):
        run_experiment(shop.settings, ["k3"], [], 1)


def test_a_folder_of_samples_trains_anywhere(live_shop, tmp_path):
    live_shop.start("samples", tmp_path / "samples", "--model", "dfn").communicate()
    subprocess.run([sys.executable, "-m", "coclick.training", "samples", "model"], cwd=tmp_path, check=True)
    assert Model.load(tmp_path / "model").card.name == "dfn"


@pytest.mark.parametrize("study", ["depth", "additions", "ablations", "k1"])
def test_a_studys_variants_are_different_models(study):
    random = Random(0)
    graph, pages = random_graph(random), [random_page(random) for _ in range(10)]
    variants = list(STUDIES[study].values())[:3] if study == "k1" else STUDIES[study].values()
    scores = {
        tuple(logits(new_model(variant.model, **variant.changes["network"]), pages, graph).tolist())
        for variant in variants
    }
    assert len(scores) == len(variants)


@pytest.mark.parametrize("freshness", ["daily", "realtime"])
def test_earlier_pages_contain_only_events_before_the_cut_off(home, freshness):
    Shop(items=80, users=20, pages_per_day=150, days=3).write(home.logs, march(3))
    home.configure(features__freshness=freshness).run()
    folder = experiment_folder(*built_days(home.settings, "samples"), home.path / "lab", with_earlier_pages=True)
    pages = home.sql("FROM sample_pages ORDER BY event_time DESC, request_id DESC")
    clicked = {
        (request, item): time for request, item, time in home.rows("SELECT request_id, item_id, event_time FROM clicks")
    }

    for page in read_with_text_ids(folder.root / folder.manifest.days[-1].samples[0]).to_pylist():
        cut_off = page["event_time"] if freshness == "realtime" else home.settings.start_of(page["day"])
        earlier = [other for other in pages if other["user_id"] == page["user_id"] and other["event_time"] < cut_off]
        assert page["earlier_items"] == [other["item_ids"] for other in earlier[:EARLIER_PAGES]]
        assert page["earlier_clicks"] == [
            [clicked.get((other["request_id"], item), cut_off) < cut_off for item in other["item_ids"]]
            for other in earlier[:EARLIER_PAGES]
        ]


def charts(page):
    return [base64.b64decode(data).decode() for data in re.findall(r"data:image/svg\+xml;base64,([^\"]+)", page)]


def test_the_report_shows_every_section_and_is_self_contained(shop):
    assert shop.start("report", "--item", "i3").communicate()[0] == f"{shop.path / 'report.html'}\n"
    page = (shop.path / "report.html").read_text()

    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "<script" not in page and "logs are simulated" in page
    assert shop.status()["training"][0]["reasons"][0][1:] in page
    assert len(charts(page)) == 7 and ">i3<" in charts(page)[-1]
    assert page.count('class="kept"') == 8 * 3 + 10


def test_the_report_of_a_new_home_renders_and_escapes_ids(home):
    assert "There is no graph yet" in render(home.settings)
    home.write_day(1, items=["<script>$x^$", "鞋&", "C"])
    page = render(home.run(None).settings)
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert {"<script>$x^$", "鞋&"} <= {node.text for node in ElementTree.fromstring(charts(page)[-1]).iter()}
    with pytest.raises(CoclickError, match="no neighbours"):
        render(home.settings, item="C")

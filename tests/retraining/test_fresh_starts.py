"""When a warm start is unsafe, and training starts from scratch."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coclick import Client
from coclick.release.manifest import model_folder
from coclick.retraining.attribute_drift import QUANTILES, changes
from coclick.retraining.runs import training_runs
from coclick.storage.lake import Lake
from coclick.training.model_card import ModelCard
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import march

GIN = {**QUICK, "training__models": ["gin"]}


def deliver(home, day, tmp_path):
    replace(SMALL_SHOP, days=day).write(tmp_path / "source", march(day))
    for path in (tmp_path / "source").glob(f"*/{march(day)}.*"):
        home.write(f"{path.parent.name}/{path.name}", path.read_bytes())
    return home.configure(**GIN)


def last_run(home):
    return training_runs(Lake(home.settings))[-1]


def change_rows(home, name, change, to=None):
    rows = [change(row) for row in csv.DictReader((home.logs / name).read_text().splitlines())]
    home.write_csv(to or name, ",".join(rows[0]), [row.values() for row in rows])


@pytest.mark.slow
def test_a_corrected_day_replaces_the_model_trained_on_bad_data(shop, tmp_path):
    deliver(shop, 5, tmp_path)
    original = (shop.logs / "clicks/2026-03-05.csv").read_bytes()
    pages = dict(shop.run().rows("SELECT request_id, item_ids FROM sample_pages"))
    change_rows(shop, "clicks/2026-03-05.csv", lambda row: row | {"item_id": min(pages[row["request_id"]])})
    # A lenient gate, so that the model trained on the corrupt day goes live.
    lenient = {"gate__margin": 1, "gate__ranking_margin": 1, "training__embedding_learning_rate": 0.5}
    bad_run = last_run(shop.configure(**GIN, **lenient).run(None, days=[march(5)], reingest=True))
    assert bad_run.state == "promoted"

    shop.configure(**GIN).write("clicks/2026-03-05.csv", original)
    run = last_run(shop.run(None, days=[march(5)], reingest=True))
    assert "2026-03-05 have been corrected" in run.fresh_because and run.state == "promoted"
    assert run.measured("new", "page_auc") > run.measured("baseline", "page_auc") + 0.05
    assert not ModelCard.load(model_folder(shop.settings, run.id)).warm_started
    assert last_run(shop.run(None)).id == run.id


@pytest.mark.slow
def test_one_late_click_is_not_a_correction_but_half_a_day_is(shop, tmp_path):
    header, *clicks = (deliver(shop, 5, tmp_path).logs / "clicks/2026-03-05.csv").read_text().splitlines()
    shop.write("clicks/2026-03-05.csv", "\n".join([header, *clicks[::2]]))
    shop.write("clicks/late.csv", "request_id,user_id,item_id,event_time\nr,u1,i1,2026-03-03T10:00:00Z")
    assert last_run(shop.run(None)).fresh_because is None
    shop.write("clicks/rest.csv", "\n".join([header, *clicks[1::2]]))
    assert "2026-03-05 have been corrected" in last_run(shop.run(None)).fresh_because


def test_a_changed_graph_setting_trains_from_scratch(shop):
    assert "settings" in last_run(shop.configure(**GIN, graph__window=1).run(None)).fresh_because


@pytest.mark.slow
def test_two_rejected_warm_starts_trigger_a_full_retrain(shop, tmp_path):
    for day in (5, 6):
        deliver(shop, day, tmp_path).configure(**GIN, training__learning_rate=2).run(None)
    assert "2 warm starts were rejected" in last_run(shop.configure(**GIN).run(None)).fresh_because


def rename_price(row):
    return {"cost" if name == "price" else name: value for name, value in row.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda row: row | {"price": 100 * float(row["price"])}, "price is now 100 times"),
        (rename_price, "price is now called cost"),
    ],
    ids=["rescaled", "renamed"],
)
def test_a_changed_attribute_is_reported_and_handled_in_the_same_run(shop, tmp_path, change, named):
    unchanged = deliver(shop, 5, tmp_path).copy(tmp_path / "unchanged").run(None, full_retrain=True)
    change_rows(shop, "items/items.csv", change)
    run = last_run(shop.run(None))
    assert named in run.fresh_because and named in shop.start("status").communicate()[0] and run.state == "promoted"

    items = [f"i{number}" for number in range(400)]
    scores = [Client(home.path).rank("u1", items, model="gin").scores for home in (shop, unchanged)]
    assert np.corrcoef(scores)[0, 1] > 0.9
    assert last_run(deliver(shop, 6, tmp_path).run(None)).fresh_because is None


@given(st.integers(0, 1000), st.sampled_from([1e-3, 0.2, 5, 1e4]), st.sampled_from([0, 2]))
def test_changes_distinguish_a_new_unit_or_name_from_sampling_noise(seed, factor, decimals):
    def quantiles(values):
        return np.quantile(values, QUANTILES, method="inverted_cdf").tolist()

    prices, others = np.random.default_rng(seed).lognormal(1, 0.8, (2, 2000)).round(decimals)
    before = {"price": quantiles(prices), "colour": {"red": 0.5, "blue": 0.5}}
    assert changes(before, {"price": quantiles(others), "colour": {"green": 1}}) == []
    rescaled, renamed = reversed(changes(before, {"price": quantiles(prices * factor), "hue": before["colour"]}))
    assert (rescaled.factor, renamed.new_name) == (pytest.approx(factor), "hue")
    assert list(map(str, changes(before, {"price": quantiles(-prices), "size": {"s": 1}}))) == [
        "colour is gone",
        "price has drifted",
        "size is new",
    ]

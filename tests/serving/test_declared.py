"""Serving a home's own fields, features and outcomes, and items that are new today."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime

import numpy as np
import pytest

from coclick import Client, CoclickError
from coclick.checks.calendar import built_days
from coclick.monitoring.health import problems
from coclick.monitoring.summary import parity
from coclick.pipeline.steps import audit
from coclick.release.manifest import live_release, model_folder
from coclick.retraining.sample_export import export_samples
from coclick.serving import client as client_module
from coclick.storage.lake import Lake
from coclick.training.data.streaming import Stream
from coclick.training.model import Model
from tests.conftest import SMALL_SHOP
from tests.support.homes import march
from tests.support.http_server import serving

pytestmark = pytest.mark.slow

ITEMS, NOON = ["i1", "i2", "i3"], datetime(2026, 3, 6, 12, tzinfo=UTC)
FIELDS = {"request": {"device": "ios"}, "item_fields": {"prerank_score": [0.7, 0.5, 0.3]}}


@pytest.fixture
def shop(declared_shop, tmp_path):
    return declared_shop.copy_unserved(tmp_path / "shop")


def add_settings(home, text):
    path = home.path / "coclick.toml"
    path.write_text(path.read_text() + text)
    return home


def test_a_replayed_day_gets_the_scores_of_its_samples(shop, each_store, tmp_path):
    client = Client(shop.run("publish").path)
    model = Model.load(model_folder(shop.settings, live_release(shop.settings).models["gdcin"].id)).eval()
    replace(SMALL_SHOP, days=6, extras=True).write(tmp_path / "later", march(6))
    for path in tmp_path.glob("later/*/2026-03-06.*"):
        shop.write(path.relative_to(tmp_path / "later"), path.read_bytes())
    folder = export_samples(*built_days(shop.run().settings, "samples"), tmp_path / "samples", "gdcin")
    chunks = folder.chunks(folder.manifest.split.holdout)[-1:]
    ((pages, catalog),) = Stream(folder, model)(chunks)
    expected = np.column_stack([model.logits_at_top(pages, catalog), model.outcome_logits_at_top(pages, catalog)])

    served = []
    for page in chunks[0].read(model.encoder.page_columns).to_pylist():
        fields = {"request": {"device": page["request_device"]}}
        fields["item_fields"] = {"prerank_score": page["impression_prerank_score"]}
        ranked = client.rank(
            page["user_id"], page["item_ids"], page["query"], page["candidates"], at=page["event_time"], **fields
        )
        served += zip(ranked.probabilities["click"], ranked.probabilities["purchase"], strict=True)
    assert len(served) > 1000
    np.testing.assert_allclose(served, 1 / (1 + np.exp(-expected)), atol=1e-5)


def test_fields_move_the_scores_and_the_answer_lists_those_missing_or_ignored(declared_shop):
    client = Client(declared_shop.path)
    full = client.rank("u1", ITEMS, **FIELDS)
    assert (full.model, full.missing_fields, full.ignored_fields, full.degraded) == ("gdcin", [], [], False)
    assert client.rank("u1", ITEMS, **FIELDS | {"request": {"Device ": " ios"}}).scores == full.scores
    desktop = client.rank("u1", ITEMS, **FIELDS | {"request": {"device": "desktop"}})
    assert all(np.less(desktop.scores, full.scores))
    reverse = client.rank("u1", ITEMS, **FIELDS | {"item_fields": {"prerank_score": np.array([0.3, 0.5, 0.7])}})
    assert reverse.scores[0] < full.scores[0] and reverse.scores[2] > full.scores[2]

    bare = client.rank("u1", ITEMS, request={"device": None, "locale": "de", "prerank_score": 1})
    assert (bare.missing_fields, bare.ignored_fields) == (["device", "prerank_score"], ["locale", "prerank_score"])
    assert client.rank("u1", ITEMS, model="item_ctr", **FIELDS).ignored_fields == ["device", "prerank_score"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"request": ["ios"]}, "request must be a dict"),
        ({"request": {1: "ios"}}, "name in request must be text"),
        ({"request": {"device": ["ios"]}}, "device must be text or a number"),
        ({"request": {"device": "\ud800"}}, "device must be text or a number"),
        ({"request": {"device": "a", "DEVICE": "b"}}, "both 'device' and 'DEVICE'"),
        ({"item_fields": {"prerank_score": [1, 2]}}, "one value for each of the 3 items"),
        ({"item_fields": {"prerank_score": "123"}}, "one value for each of the 3 items"),
        ({"item_fields": {"prerank_score": [1, "high", None]}}, "prerank_score must be a number"),
    ],
)
def test_a_bad_field_names_its_cause(declared_shop, fields, cause):
    with pytest.raises(CoclickError, match=cause):
        Client(declared_shop.path).rank("u1", ITEMS, **fields)


def test_the_objective_comes_with_the_release_and_needs_no_training(shop):
    before = Client(shop.path).rank("u1", ITEMS, **FIELDS)
    assert before.scores == before.probabilities["click"]
    client = Client(add_settings(shop, "[serving]\nobjective = { click = 1, purchase = 20 }").run(None).path)
    after = client.rank("u1", ITEMS, **FIELDS)
    assert after.probabilities == before.probabilities
    assert after.scores == pytest.approx(np.add(before.scores, 20 * np.array(before.probabilities["purchase"])))
    fallback = client.rank("u1", ITEMS, model="item_ctr")
    assert fallback.degraded and fallback.scores == fallback.probabilities["click"]


def test_a_new_item_is_ranked_by_its_attributes_at_once(shop, each_store):
    client, new = Client(shop.run("publish").path), ["good", "bad", "unsent"]
    before = client.rank("u1", [*ITEMS, *new])
    assert before.unknown_items == new and len(set(np.round(before.scores[3:], 6))) == 1

    common = {"Brand": "brand-1", "style": "style-1", "colour": "not in the logs"}
    good, bad = common | {"price": "5", "tags": ["sale", "bestseller"]}, common | {"price": 300, "tags": "refurbished"}
    with pytest.raises(CoclickError, match="price of item 'bad' must be a number"):
        client.send(
            {"type": "item", "item_id": i, "attributes": a} for i, a in [("good", good), ("bad", {"price": "x"})]
        )
    assert client.rank("u1", new).unknown_items == new
    client.send({"type": "item", "item_id": i, "attributes": a} for i, a in [("good", good), ("bad", bad)])

    after = Client(shop.path).rank("u1", [*ITEMS, *new], explain=True)
    assert after.unknown_items == ["unsent"] and after.scores[3] > 1.5 * after.scores[4]
    (item,) = client.lookup("u1", ["good"], request={"device": "ios"}).items
    assert (item.known, item.attributes["price"], item.attributes["tags"]) == (False, 5, ["bestseller", "sale"])
    assert item.attributes["device_by_style.impressions_3d"] > 100 and "colour" not in item.attributes


def test_a_live_model_keeps_answering_when_its_inputs_are_redefined_or_removed(shop):
    path = shop.path / "coclick.toml"
    path.write_text(path.read_text().replace("days = [1, 3]", "days = [2]").replace('tags = ["tags"]', ""))
    (shop.path / "features/prices.sql").unlink()
    client = Client(shop.run("publish").path)
    ranked = client.rank("u1", ITEMS, **FIELDS)
    assert (ranked.model, ranked.degraded) == ("gdcin", False) and all(0 < score < 1 for score in ranked.scores)
    assert "clicked_price" not in client.lookup("u1").user.attributes


def test_the_hour_moves_on_while_a_release_is_awaited(declared_shop, monkeypatch):
    def counters(now):
        monkeypatch.setattr(client_module, "_now", lambda: now)
        return Client(declared_shop.path).lookup(None, query="new shoes").user.attributes

    late = NOON.replace(day=7)
    assert counters(late) == counters(NOON) != counters(NOON.replace(hour=0))


def test_parity_covers_declared_features_and_status_fails_where_servers_lack_a_field(shop):
    client = Client(add_settings(shop, "[serving]\nparity_sample = 1").path)
    client.send([{"type": "item", "item_id": "new", "attributes": {"brand": "brand-1"}}])
    for number in range(60):
        client.rank(f"u{number}", [f"i{number}", "i1", "i1", "new"], "new shoes", at=NOON, request={"device": "ios"})
    client.lookup(None, at=NOON)
    client.flush()
    audit(shop.settings)
    (verdict,) = parity(Lake(shop.settings))
    assert verdict["lookups"] == 61 and not any(verdict["differing"].values())
    (problem,) = [problem for problem in problems(shop.settings, shop.status()) if "Servers got" in problem]
    assert "prerank_score with 0 of 60 sampled rankings" in problem


def test_http_and_the_command_line_give_the_clients_answers(shop):
    expected = asdict(Client(shop.path).rank("u1", ITEMS, **FIELDS))
    options = ["--request", "device=ios", "--item-field", "prerank_score=0.7,0.5,0.3"]
    answers = [json.loads(shop.start("rank", "--user", "u1", "--items", ",".join(ITEMS), *options).communicate()[0])]
    with serving(shop) as http:
        answers.append(http.post("/v1/rank", json={"user": "u1", "items": ITEMS, **FIELDS}).json())
        assert http.post("/v1/rank", json={"user": "u1", "items": [], **FIELDS}).status_code == 422
        event = {"type": "item", "item_id": 7, "attributes": {"tags": ["eco"], "price": 3}}
        assert http.post("/v1/events", json={"events": [event]}).json()["stored"] == 1
        (item,) = http.post("/v1/features", json={"user": None, "items": [7]}).json()["items"]
        assert item["attributes"] == {"price": 3, "tags": ["eco"]}
    for answer in answers:
        assert answer | {"release": None} == expected | {"release": None}

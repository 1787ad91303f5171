"""Live clicks, and training-serving parity."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow.compute as pc
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from coclick import Client, CoclickError
from coclick.pipeline.steps import audit
from coclick.release.manifest import model_folder
from coclick.serving.events import PageItems
from coclick.serving.live_clicks import _sorted_page, page_context
from coclick.storage.lake import Lake
from coclick.training.data.samples import read_items
from coclick.training.model import Model
from tests.conftest import LONG_TESTS, QUICK, SMALL_SHOP
from tests.support.homes import Home, march
from tests.support.samples import read_with_text_ids


@pytest.fixture
def client(home, each_store):
    home.configure(features__freshness="realtime", features__history=500).write_day(1)
    return Client(home.run("publish").path)


def test_a_click_shows_in_the_next_lookup_with_its_page(client, home):
    client.click("u0", "C", page=["A", "C", 7])
    client.send([{"type": "page_view", "request_id": "r", "item_ids": ["A", "B"]}])
    client.click("u0", "B", request_id="r")
    client.click("u0", "new", request_id="no such page")
    lookup = Client(home.path).lookup("u0")
    assert lookup.history == ["new", "B", "C", "B", "A"]
    assert lookup.context[:3] == [[], ["A"], ["A", "7"]]
    assert Client(home.configure().run("publish").path).lookup("u0").history == ["B", "A"]


def test_no_click_is_lost_to_other_writers_or_a_release_and_none_counts_twice(client, home):
    # The day's logs have u0's clicks on A and B, with slightly earlier times, but not the one on C.
    for item, second in [("A", 3), ("B", 4), ("C", 5), ("C", 5)]:
        client.click("u0", item, event_time=f"2026-03-02T10:00:0{second}Z")
    assert client.lookup("u0").history == ["C", "B", "A", "B", "A"]

    home.write_day(2)
    with ThreadPoolExecutor(5) as threads:
        release = threads.submit(home.run, "publish")
        writers = [Client(home.path) for _ in range(4)]
        list(threads.map(lambda number: writers[number % 4].click("u0", f"live-{number}"), range(400)))
        release.result()
    lookup = client.lookup("u0")
    assert lookup.release.day == "2026-03-02"
    assert sorted(lookup.history[:400]) == sorted(f"live-{number}" for number in range(400))
    assert lookup.history[400:] == ["C", "B", "A", "B", "A"]


def test_one_bad_event_rejects_the_entire_batch(home):
    client = Client(home.path)
    good = {"user_id": "u", "item_id": "A"}
    for cause, bad in {
        "events.1.click.item_id": {"user_id": "u"},
        "future": {**good, "event_time": datetime.now(UTC) + timedelta(hours=1)},
        "timezone": {**good, "event_time": "2026-03-02T10:00:00"},
        "as long as": {**good, "page": {"item_ids": ["A"], "positions": []}},
    }.items():
        with pytest.raises(CoclickError, match=cause):
            client.send([good, bad])
    assert not (home.path / "events.db").exists()


@given(st.lists(st.tuples(st.sampled_from("ABCDEFG"), st.integers(0, 6))), st.sampled_from("ABC"), st.integers(0, 4))
def test_a_live_clicks_context_follows_the_rule(shown, clicked, limit):
    slot = {item: min(position for other, position in shown if other == item) for item, _ in shown}
    others = [item for item in slot if item != clicked] if clicked in slot else []
    nearest = sorted(others, key=lambda item: (abs(slot[item] - slot[clicked]), slot[item], item))[:limit]
    page = _sorted_page(PageItems(item_ids=[item for item, _ in shown], positions=[position for _, position in shown]))
    assert page_context(page, clicked, limit) == sorted(nearest, key=lambda item: (slot[item], item))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("freshness", "each_store"), [("daily", "sqlite"), ("realtime", "redis")], indirect=["each_store"]
)
def test_serving_a_replayed_day_matches_training(shop, tmp_path, freshness, each_store):
    shop.configure(**QUICK, features__freshness=freshness, serving__parity_sample=1).run("publish")
    later = Home(tmp_path / "later").configure(features__freshness=freshness)
    replace(SMALL_SHOP, days=5).write(later.logs, march(5))
    for name in ("clicks", "page_views", "candidates"):
        for path in (later.logs / name).glob("2026-03-05.*"):
            shop.write(f"{name}/{path.name}", path.read_bytes())
    lake, client = Lake(shop.run().settings), Client(shop.path)
    samples = read_with_text_ids(lake.paths(lake.select("samples", [march(5)]))[0])
    pages = samples.to_pylist(maps_as_pydicts="strict")
    clicks = shop.sql("SELECT user_id, item_id, event_time, request_id FROM clicks WHERE day = '2026-03-05'")

    scores = {"gin": [], "dcin": []}
    scored = {page["request_id"] for page in pages[:: 1 if LONG_TESTS else 10]}
    samples = samples.filter(pc.field("request_id").isin(scored))
    for event in sorted(pages + clicks, key=lambda event: event["event_time"]):
        if "item_id" in event:
            client.send([event])
            continue
        user, items, at = event["user_id"], event["item_ids"], event["event_time"]
        lookup = client.lookup(user, items, at)
        assert [getattr(lookup, name) for name in ("history", "history_times", "context")] == [
            event[name] for name in ("history", "history_times", "context")
        ]
        assert (lookup.user.ctr, lookup.user.attributes) == (event["user_ctr"], event["user_categories"])
        for name, served in scores.items() if event["request_id"] in scored else ():
            served += client.rank(user, items, event["query"], event["candidates"], name, at).scores
        client.send([{"type": "page_view", **{name: event[name] for name in ("request_id", "item_ids", "positions")}}])

    for name, served in scores.items():
        model = Model.load(model_folder(lake.settings, shop.status()["release"]["models"][name]["id"]))
        catalog = model.catalog(read_items(lake.paths(lake.select("item_features", [march(4)]))))
        encoded = model.pages(samples, catalog)
        trained = model.logits(replace(encoded, positions=torch.ones_like(encoded.positions)), catalog).sigmoid()
        gap = float((torch.tensor(served) - trained).abs().max())
        print(f"{freshness} {name}: {len(served)} scores, at most {gap:.1e} apart")
        assert gap < 1e-5

    client.flush()
    (parity,) = audit(shop.settings)
    assert parity["lookups"] > 300 and set(parity["differing"].values()) == {0}

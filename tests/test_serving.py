import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
import torch

from coclick import Client, CoclickError
from coclick.online.layout import model_folder
from coclick.online.store import OnlineStore
from coclick.pipeline import releasing
from coclick.storage.lake import Lake
from coclick.training.model import Model
from coclick.training.samples import DAWN, Period, SampleDay, chunks, read_items
from tests.conftest import SMALL_SHOP
from tests.homes import Home, march


def test_a_lookup_gives_history_context_and_two_hops(home):
    found = Client(home.with_example().run("publish").path).lookup("u2", [7, "007", 7, "unknown"])

    assert found.release.day == "2026-03-02"
    assert found.history == ["7", "007", "B", "A"]
    assert found.context == [["007", "E"], ["7", "E"], ["A", "007", "7"], ["B", "007", "7"]]
    assert [(item.id, item.known) for item in found.items] == [
        ("7", True),
        ("007", True),
        ("7", True),
        ("unknown", False),
    ]
    assert (found.user.impressions, found.user.clicks) == (7, 4)
    assert found.neighbors == {
        **{"7": ["007"], "007": ["7"], "B": ["C", "A", "E"], "A": ["B", "C"]},
        **{"C": ["B", "A", "E"], "E": ["B", "C"], "unknown": []},
    }


def test_bad_requests_are_named(home, live_shop):
    with pytest.raises(CoclickError, match="No release is live"):
        Client(home.path).lookup("u1")
    with pytest.raises(CoclickError, match="no model yet"):
        Client(home.with_example().run(None).path).rank("u1", ["A"])
    client = Client(live_shop.path)
    for cause, items, model in [
        ("list of ids", "i1", None),
        ("1.5", [1.5], None),
        ("limit", range(10**5), None),
        ("gin", [], "x"),
    ]:
        with pytest.raises(CoclickError, match=cause):
            client.rank("u1", items, model=model)


def test_a_store_that_is_gone_is_an_error_and_not_an_empty_history(home):
    home.with_example().run("publish")
    with sqlite3.connect(home.path / "online.db") as store:
        store.execute("DROP TABLE coclick_user_behaviour")
    with pytest.raises(CoclickError, match="online store"):
        Client(home.path).lookup("u1")


def test_ranking_gives_a_probability_for_each_item_in_order(live_shop):
    client, items = Client(live_shop.path), ["i1", "i2", "i1", "never-seen"]
    losses = {name: model["log_loss"] for name, model in live_shop.status()["release"]["models"].items()}
    assert client.rank("u1", items).model == min(losses, key=losses.get)
    for model in ("gin", "dcin"):
        for user in ("u1", "stranger", None):
            ranked = client.rank(user, items, "new shoes", model=model)
            assert (ranked.model, ranked.position, ranked.items) == (model, 1, items)
            assert all(0 < score < 1 for score in ranked.scores)
            assert ranked.scores[0] == pytest.approx(ranked.scores[2]) != ranked.scores[1]
        assert client.rank("u1", [], model=model).scores == []
    assert client.rank("u1", ["i1"], model="dcin").scores != client.rank("u1", ["i1"], None, items, "dcin").scores


@pytest.mark.parametrize("name", ["gin", "dcin"])
def test_served_scores_are_those_of_the_next_days_samples(live_shop, tmp_path_factory, name):
    later = tmp_path_factory.getbasetemp() / "a day later"
    if not later.exists():
        replace(SMALL_SHOP, days=5).write(live_shop.copy(later).logs, march(5))
    lake = Lake(Home(later).run().settings)
    model = Model.load(model_folder(lake.settings, OnlineStore(lake.settings).live_release().models[name].id))
    catalog = model.catalog(read_items(lake.paths(lake.select("item_features", [march(4)]))))
    day = SampleDay(day=march(5), samples=lake.partitions["samples"][march(5)].files, items=[])
    (chunk,) = chunks(lake.root, [day], Period(start=DAWN, end=lake.settings.end_of(march(5))))
    pages = chunk.read([*model.page_columns, "candidates"]).slice(1000, 20)
    encoded = model.pages(pages, catalog)
    trained = model.logits(replace(encoded, positions=torch.ones_like(encoded.positions)), catalog).sigmoid()

    client = Client(live_shop.path)
    asked = [
        (page["user_id"], page["item_ids"], page["query"], page["candidates"], name, page["event_time"])
        for page in pages.to_pylist()
    ]
    with ThreadPoolExecutor(4) as threads:
        served = [
            score for ranked in threads.map(lambda request: client.rank(*request), asked) for score in ranked.scores
        ]
    assert served == pytest.approx(trained.tolist(), abs=1e-5)


def test_a_killed_publisher_leaves_the_old_release_whole(home):
    home.configure(checks__min_volume=0).write_day(1)
    client = Client(home.run("publish").path)
    old = client.lookup("u0", ["A"])
    home.write_day(2, pages=20_000, items="XYZ")
    home.run()

    publisher = home.start("run", "--until", "publish")
    with sqlite3.connect(home.path / "online.db") as store:
        while store.execute("SELECT count(*) FROM coclick_user_profile").fetchone()[0] < 1000:
            assert publisher.poll() is None
            time.sleep(0.01)
    publisher.kill()
    publisher.communicate()
    during = client.lookup("u0", ["A"])
    assert (during.release.id, during.history, during.user) == (old.release.id, old.history, old.user)

    home.run("publish")
    assert client.lookup("u0").history == ["Y", "X", "B", "A"]


def test_a_corrected_day_goes_live_and_old_generations_go(home, monkeypatch):
    monkeypatch.setattr(releasing, "READER_GRACE", timedelta(0))
    client = Client(home.path)
    for items in ("AB", "CD", "EF", "GH"):
        home.write_day(1, pages=1, items=items)
        home.run("publish", days=[march(1)], reingest=True)
        assert client.lookup("u0", ["A"]).history == list(reversed(items))
    assert client.lookup("u0", ["A"]).neighbors["A"] == []
    with sqlite3.connect(home.path / "online.db") as store:
        assert store.execute("SELECT count(DISTINCT entity_key) FROM coclick_item_neighbors").fetchone() == (4,)
    assert len(list(home.path.glob("releases/generations/*"))) == 2

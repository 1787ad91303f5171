import copy
import json
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import datetime
from random import Random

import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from coclick import Client, CoclickError
from coclick.graph.terms import query_terms
from coclick.model_inputs import ONLINE_MODELS
from coclick.serving.item_index import ItemIndex
from coclick.serving.ranker import Ranker
from coclick.utils.arrow import split_by_key
from tests.conftest import QUICK
from tests.support.homes import march
from tests.support.pages import NOW, encode, item_table, new_model, random_graph, random_page


def test_a_lookup_gives_history_context_and_two_hops(home, each_store):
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
    with pytest.raises(CoclickError, match="no model 'gin'"):
        Client(home.with_example().run(None).path).rank("u1", ["A"], model="gin")
    client = Client(live_shop.path)
    for cause, items, model in [
        ("list of ids", "i1", None),
        ("1.5", [1.5], None),
        ("limit", range(10**5), None),
        ("gin", [], "x"),
    ]:
        with pytest.raises(CoclickError, match=cause):
            client.rank("u1", items, model=model)


def test_ranking_gives_a_probability_for_each_item_in_order(live_shop):
    client, items = Client(live_shop.path), ["i1", "i2", "i1", "never-seen"]
    assert client.rank("u1", items).model == live_shop.status()["answering"] != "item_ctr"
    for model in ("gin", "dcin"):
        for user in ("u1", "stranger", None):
            ranked = client.rank(user, items, "new shoes", model=model)
            assert (ranked.model, ranked.position, ranked.items) == (model, 1, items)
            assert all(0 < score < 1 for score in ranked.scores)
            assert ranked.scores[0] == pytest.approx(ranked.scores[2]) != ranked.scores[1]
        assert client.rank("u1", [], model=model).scores == []
    assert client.rank("u1", ["i1"], model="dcin").scores != client.rank("u1", ["i1"], None, items, "dcin").scores


def test_answers_are_plain_json_and_cannot_spoil_each_other(live_shop):
    found = Client(live_shop.path).lookup("u1", ["i1"])
    assert json.loads(json.dumps(asdict(found)))["neighbors"] == found.neighbors
    with pytest.raises(TypeError, match="shared"):
        found.neighbors["i1"].append("x")
    copy.deepcopy(found).neighbors["i1"].append("x")
    with pytest.raises(CoclickError, match="time zone"):
        Client(live_shop.path).lookup("u1", at=datetime(2026, 3, 5))


def test_a_host_needs_only_the_store_and_the_release(shop, each_store, tmp_path):
    host = tmp_path / "host"
    shutil.copytree(shop.run("publish").path / "releases", host / "releases")
    for name in ["coclick.toml", *(["online.db"] if each_store == "sqlite" else [])]:
        shutil.copy(shop.path / name, host)
    ours, theirs = Client(host), Client(shop.path)
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda number: ours.lookup(f"u{number}", ["i1"]), range(200)))
    for number, each in enumerate(found):
        assert each.neighbors == theirs.lookup(f"u{number}", ["i1"]).neighbors
    assert ours.rank("u1", ["i1"]).scores == theirs.rank("u1", ["i1"]).scores


def test_memory_is_level_over_many_lookups(shop):
    client = Client(shop.path)
    client.refresh()
    # Earlier tests' clients write their notes a second later, and a new connection to Redis takes 130 kB.
    for timer in [each for each in threading.enumerate() if isinstance(each, threading.Timer)]:
        timer.join(5)
    tracemalloc.start()
    held = []
    for round in range(2):
        for number in range(1500):
            client.lookup(f"u{number}", [f"new-{round}-{number}", "i1"])
        client.flush()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 50_000


@settings(max_examples=30)
@given(st.randoms(), st.integers(1, 40), st.booleans())
def test_neighbour_lists_are_the_tables_whether_warmed_or_not(random, chunk_rows, warmed):
    graph = random_graph(random)
    items = ItemIndex(pa.Table.from_batches(item_table(graph).to_batches(chunk_rows)))
    if warmed:
        items.warm()
    for _ in range(3):
        asked = random.choices([*graph, "unknown"], k=8)
        assert items.neighbors(asked) == {item: graph.get(item, []) for item in asked}


def test_neighbours_of_over_two_gibibytes_are_ranked_from(tmp_path):
    """Each chunk is the same list in memory, of long ids."""
    near = [f"{number:01000}" for number in range(20)]
    chunk = item_table({f"far{number}": near for number in range(1000)} | {item: [] for item in near})
    names = [pa.array([f"{item}-{copy}" for item in chunk["item_id"].to_pylist()]) for copy in range(110)]
    table = pa.concat_tables([*(chunk.set_column(0, "item_id", ids) for ids in names), chunk])
    assert table["neighbors"].nbytes > 2**31
    assert ItemIndex(table).neighbors(["far1-0", "far2"]) == {"far1-0": near, "far2": near}
    new_model("gin").save(tmp_path)
    user, scores = {"user_id": "u1", "history": ["far2"], "history_times": [0], "context": [[]]}, []
    for ranker in (Ranker(tmp_path, table), Ranker(tmp_path, chunk)):
        scores.append(ranker.score(ranker.request(user, ["i1", "far1"], None, [], NOW)))
    assert scores[0] == pytest.approx(scores[1])


@given(st.lists(st.none() | st.dictionaries(st.sampled_from("abcd"), st.floats(0, 1))), st.integers(0, 2))
def test_attributes_by_key_are_those_of_each_key_looked_up(rows, skipped):
    maps = pa.array(rows, pa.map_(pa.string(), pa.float64()))[skipped:]
    found = {
        key: dict(zip(places, values.to_pylist(), strict=True)) for key, (places, values) in split_by_key(maps).items()
    }
    plain = {key: {n: row[key] for n, row in enumerate(rows[skipped:]) if key in (row or ())} for key in "abcd"}
    assert found == {key: values for key, values in plain.items() if values}


@given(st.text(st.characters(max_codepoint=127)))
def test_one_querys_terms_are_those_of_a_column_of_queries(query):
    assert query_terms(pa.array([query]))[0] == query_terms(pa.array([query, None]))[0]


@pytest.mark.parametrize("name", ONLINE_MODELS)
def test_vectors_made_once_a_release_give_trainings_scores(name):
    random, model = Random(0), new_model(name)
    for _ in range(10):
        pages, catalog = encode(model, [random_page(random)], random_graph(random))
        with torch.inference_mode():
            served = model.served_logits(pages, catalog, model.catalog_vectors(catalog))[0]
        trained = model(model.batch(pages, torch.tensor([0]), catalog))[0]
        assert_close(served, trained.detach(), atol=1e-4, rtol=1e-4)


def test_an_explanation_names_the_inputs_that_each_model_reads(live_shop):
    client, items = Client(live_shop.path), ["i1", "i2", "i3"]
    found = client.lookup("u1")
    gin, dcin = (client.rank("u1", items, model=model, explain=True) for model in ("gin", "dcin"))
    assert gin.scores == client.rank("u1", items, model="gin").scores
    for of_gin, of_dcin in zip(gin.explanations, dcin.explanations, strict=True):
        assert (of_gin.context, of_gin.candidates, of_dcin.neighbors) == ([], [], [])
        for influences, among in [
            (of_gin.clicks, found.history),
            (of_gin.neighbors, [item for each in found.neighbors.values() for item in each]),
            (of_dcin.context, [item for each in found.context for item in each]),
            (of_dcin.candidates, items),
        ]:
            assert influences and {each.item for each in influences} <= set(among)
            assert influences == sorted(influences, key=lambda each: -abs(each.weight))


def test_a_clicks_weight_is_what_it_adds_to_the_log_odds(shop):
    client = Client(shop.configure(**QUICK, features__freshness="realtime").run("publish").path)
    request = {"at": shop.settings.end_of(march(5)), "model": "gin"}
    before = client.rank("newcomer", ["i1"], **request)
    client.click("newcomer", "i1", event_time="2026-03-05T10:00:00Z")
    after = client.rank("newcomer", ["i1"], explain=True, **request)
    ((click,),) = [each.clicks for each in after.explanations]
    change = torch.tensor(after.scores).logit() - torch.tensor(before.scores).logit()
    assert (click.item, click.weight) == ("i1", pytest.approx(float(change), abs=1e-4))

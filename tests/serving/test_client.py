import copy
import json
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import datetime

import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import Client, CoclickError
from coclick.graph.terms import query_terms
from coclick.serving.item_index import ItemIndex
from coclick.serving.ranker import Ranker
from coclick.utils.arrow import split_by_key
from tests.conftest import QUICK
from tests.support.homes import march
from tests.support.pages import NOW, item_table, new_model, random_graph


def test_a_lookup_gives_history_context_and_two_hops(home, each_store):
    lookup = Client(home.with_example().run("publish").path).lookup("u2", [7, "007", 7, "unknown"])

    assert lookup.release.day == "2026-03-02"
    assert lookup.history == ["7", "007", "B", "A"]
    assert lookup.context == [["007", "E"], ["7", "E"], ["A", "007", "7"], ["B", "007", "7"]]
    assert [(item.id, item.known) for item in lookup.items] == [
        ("7", True),
        ("007", True),
        ("7", True),
        ("unknown", False),
    ]
    assert (lookup.user.impressions, lookup.user.clicks) == (7, 4)
    assert lookup.neighbors == {
        **{"7": ["007"], "007": ["7"], "B": ["C", "A", "E"], "A": ["B", "C"]},
        **{"C": ["B", "A", "E"], "E": ["B", "C"], "unknown": []},
    }


def test_a_bad_request_names_its_cause(home, live_shop):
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


def test_responses_serialise_to_json_and_cannot_corrupt_each_other(live_shop):
    lookup = Client(live_shop.path).lookup("u1", ["i1"])
    assert json.loads(json.dumps(asdict(lookup)))["neighbors"] == lookup.neighbors
    with pytest.raises(TypeError, match="shared"):
        lookup.neighbors["i1"].append("x")
    copy.deepcopy(lookup).neighbors["i1"].append("x")
    with pytest.raises(CoclickError, match="time zone"):
        Client(live_shop.path).lookup("u1", at=datetime(2026, 3, 5))


def test_a_host_needs_only_the_store_and_the_release(shop, each_store, tmp_path):
    host = tmp_path / "host"
    shutil.copytree(shop.run("publish").path / "releases", host / "releases")
    for name in ["coclick.toml", *(["online.db"] if each_store == "sqlite" else [])]:
        shutil.copy(shop.path / name, host)
    on_host, in_home = Client(host), Client(shop.path)
    with ThreadPoolExecutor(8) as threads:
        lookups = list(threads.map(lambda number: on_host.lookup(f"u{number}", ["i1"]), range(200)))
    for number, lookup in enumerate(lookups):
        assert lookup.neighbors == in_home.lookup(f"u{number}", ["i1"]).neighbors
    assert on_host.rank("u1", ["i1"]).scores == in_home.rank("u1", ["i1"]).scores


def test_memory_does_not_grow_over_many_lookups(shop):
    client = Client(shop.path)
    client.refresh()
    # Earlier tests' clients flush their request logs a second later, and a new connection to Redis takes 130 kB.
    for timer in [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]:
        timer.join(5)
    tracemalloc.start()
    allocated = []
    for round in range(2):
        for number in range(1500):
            client.lookup(f"u{number}", [f"new-{round}-{number}", "i1"])
        client.flush()
        allocated.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated[1] - allocated[0] < 50_000


@settings(max_examples=30)
@given(st.randoms(), st.integers(1, 40), st.booleans())
def test_neighbour_lists_match_the_table_whether_warmed_or_not(random, chunk_rows, warmed):
    graph = random_graph(random)
    items = ItemIndex(pa.Table.from_batches(item_table(graph).to_batches(chunk_rows)))
    if warmed:
        items.warm()
    for _ in range(3):
        item_ids = random.choices([*graph, "unknown"], k=8)
        assert items.neighbors(item_ids) == {item: graph.get(item, []) for item in item_ids}


def test_ranking_works_with_over_two_gibibytes_of_neighbours(tmp_path):
    """The chunks share one array of long ids, so the test needs little memory."""
    near = [f"{number:01000}" for number in range(20)]
    chunk = item_table({f"far{number}": near for number in range(1000)} | {item: [] for item in near})
    names = [pa.array([f"{item}-{copy}" for item in chunk["item_id"].to_pylist()]) for copy in range(110)]
    table = pa.concat_tables([*(chunk.set_column(0, "item_id", ids) for ids in names), chunk])
    assert table["neighbors"].nbytes > 2**31
    assert ItemIndex(table).neighbors(["far1-0", "far2"]) == {"far1-0": near, "far2": near}
    new_model("gin").save(tmp_path)
    user, scores = {"user_id": "u1", "history": ["far2"], "history_times": [0], "context": [[]]}, []
    for ranker in (Ranker(tmp_path, ItemIndex(table)), Ranker(tmp_path, ItemIndex(chunk))):
        scores.append(ranker.score(ranker.request(user, ["i1", "far1"], None, [], NOW, {}))["click"])
    assert scores[0] == pytest.approx(scores[1])


@given(st.lists(st.none() | st.dictionaries(st.sampled_from("abcd"), st.floats(0, 1))), st.integers(0, 2))
def test_split_by_key_matches_looking_up_each_key(rows, skipped):
    maps = pa.array(rows, pa.map_(pa.string(), pa.float64()))[skipped:]
    split = split_by_key(maps)
    actual = {key: dict(zip(indices, values.to_pylist(), strict=True)) for key, (indices, values) in split.items()}
    expected = {key: {n: row[key] for n, row in enumerate(rows[skipped:]) if key in (row or ())} for key in "abcd"}
    assert actual == {key: values for key, values in expected.items() if values}


@given(st.text(st.characters(max_codepoint=127)))
def test_a_query_has_the_same_terms_alone_and_in_a_column(query):
    assert query_terms(pa.array([query]))[0] == query_terms(pa.array([query, None]))[0]
    assert query_terms(pa.array([query]))[0] == query_terms(pa.array([query, "é"]))[0][:-1]


def test_an_explanation_names_the_inputs_that_each_model_reads(live_shop):
    client, items = Client(live_shop.path), ["i1", "i2", "i3"]
    lookup = client.lookup("u1")
    gin, dcin = (client.rank("u1", items, model=model, explain=True) for model in ("gin", "dcin"))
    assert gin.scores == client.rank("u1", items, model="gin").scores
    for gin_explanation, dcin_explanation in zip(gin.explanations, dcin.explanations, strict=True):
        assert (gin_explanation.context, gin_explanation.candidates, dcin_explanation.neighbors) == ([], [], [])
        for influences, inputs in [
            (gin_explanation.clicks, lookup.history),
            (gin_explanation.neighbors, [item for ids in lookup.neighbors.values() for item in ids]),
            (dcin_explanation.context, [item for ids in lookup.context for item in ids]),
            (dcin_explanation.candidates, items),
        ]:
            assert influences and {influence.item for influence in influences} <= set(inputs)
            assert influences == sorted(influences, key=lambda influence: -abs(influence.weight))


def test_a_clicks_weight_is_what_it_adds_to_the_log_odds(shop):
    client = Client(shop.configure(**QUICK, features__freshness="realtime").run("publish").path)
    request = {"at": shop.settings.end_of(march(5)), "model": "gin"}
    before = client.rank("newcomer", ["i1"], **request)
    client.click("newcomer", "i1", event_time="2026-03-05T10:00:00Z")
    after = client.rank("newcomer", ["i1"], explain=True, **request)
    ((click,),) = [explanation.clicks for explanation in after.explanations]
    change = torch.tensor(after.scores).logit() - torch.tensor(before.scores).logit()
    assert (click.item, click.weight) == ("i1", pytest.approx(float(change), abs=1e-4))

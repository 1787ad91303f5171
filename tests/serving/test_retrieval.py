"""`similar` and `recommend`."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coclick import Client, CoclickError
from coclick.graph.next_clicks import DISCOUNT, SMOOTHING, fit_graph_share
from coclick.release.manifest import live_release
from coclick.serving.item_index import ItemIndex
from coclick.serving.retriever import Retriever
from tests.support.pages import ITEMS, item_table

items = st.sampled_from(ITEMS[:12])


@given(
    graph=st.dictionaries(items, st.dictionaries(items, st.integers(1, 50), max_size=4)),
    history=st.lists(items | st.just("unknown"), max_size=5),
    excluded=st.sets(st.sampled_from(ITEMS), max_size=8),
    count=st.integers(1, 35),
    share=st.floats(0, 0.95),
)
def test_the_candidates_are_the_likeliest_of_the_whole_catalog(graph, history, excluded, count, share):
    table = item_table(
        {item: list(edges) for item, edges in graph.items()},
        {item: list(edges.values()) for item, edges in graph.items()},
    )

    def chance(item):
        popularity = (ITEMS.index(item) + 0.5) / sum(number + 0.5 for number in range(len(ITEMS)))
        by_click = [
            (max(edges.get(item, 0) - DISCOUNT, 0) + (SMOOTHING + DISCOUNT * len(edges)) * popularity)
            / (sum(edges.values()) + SMOOTHING)
            for edges in [graph.get(click, {}) for click in history] or [{}]
        ]
        return share * np.mean(by_click) + (1 - share) * popularity

    found = Retriever(ItemIndex(table), share).candidates(history, count, excluded)
    assert len(set(found) - excluded) == len(found)
    assert list(map(chance, found)) == pytest.approx(sorted(map(chance, set(ITEMS) - excluded), reverse=True)[:count])


def test_the_graph_is_followed_as_far_as_it_foretells_clicks(live_shop):
    assert live_release(live_shop.settings).graph_share > 0.5
    by_chance = np.random.default_rng(0).random(1000) < 0.02  # the edges lead to 20 of 1,000 items
    assert fit_graph_share(by_chance * 0.8 / 20, np.full(1000, 0.8), np.full(1000, 0.001)) < 0.01


def test_similar_gives_the_lakes_neighbours_and_weights(live_shop):
    edges = live_shop.rows(
        "SELECT neighbor_id, weight FROM neighbors WHERE item_id = 'i3' AND day = '2026-03-04' ORDER BY rank"
    )
    similar = json.loads(live_shop.start("similar", "--item", "i3", "--count", "2").communicate()[0])
    assert similar["known"] and list(zip(similar["items"], similar["weights"], strict=True)) == edges[:2] != edges
    unknown = Client(live_shop.path).similar("never seen")
    assert (unknown.known, unknown.items, unknown.weights) == (False, [], [])


def test_recommendations_are_ranked_and_fall_back_on_popular_items(live_shop):
    client = Client(live_shop.path)
    found, history = client.recommend("u1", 10), client.lookup("u1").history
    assert (
        found.scores
        == sorted(found.scores, reverse=True)
        == pytest.approx(client.rank("u1", found.items).scores, abs=1e-6)
    )
    popular = [
        item
        for (item,) in live_shop.rows(
            "SELECT item_id FROM item_features WHERE day = '2026-03-04' ORDER BY item_clicks DESC, item_id LIMIT 10"
        )
    ]
    assert (
        set(client.recommend(None, 10).items)
        == set(client.recommend("a stranger", 10).items)
        == set(popular)
        != set(found.items)
    )

    others = client.recommend("u1", 10, exclude=found.items[:3], exclude_clicked=True).items
    assert len(others) == 10 and not set(others) & {*history, *found.items[:3]}
    assert (
        json.loads(live_shop.start("recommend", "--user", "u1", "--count", "10").communicate()[0])["items"]
        == found.items
    )
    assert len(client.recommend("u1", 1000).items) == 400
    for count in (0, 1001, "3", True):
        with pytest.raises(CoclickError, match="count must be"):
            client.recommend("u1", count)

"""What Coclick adds to the papers' networks, each against a plain reference."""

import json
from random import Random

import numpy as np
import pyarrow as pa
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from coclick.graph import vectors
from coclick.training.data.dense_features import ROW_FEATURES
from coclick.training.data.vocabulary import Vocabulary
from coclick.training.model import Model
from coclick.training.model_card import CARD
from coclick.training.nn.embeddings import RESET_SAMPLES_PER_VALUE, Embeddings
from tests.support.pages import ITEMS, SAMPLE, item_table, logits, new_model, random_graph, random_page, vocabulary_of

randoms = st.randoms(use_true_random=True)


@settings(max_examples=20)
@given(randoms)
def test_graph_vectors_equal_a_loop_over_the_edges(random):
    graph = random_graph(random)
    weights = {item: [random.randint(1, 9) for _ in neighbors] for item, neighbors in graph.items()}
    none = np.zeros((len(ITEMS), 1), int)
    expected = dict(zip(ITEMS, vectors.graph_vectors(ITEMS, none, none, none[:, 0]).astype(float), strict=True))
    for _ in range(vectors.HOPS):
        spread = {}
        for item, neighbors in graph.items():
            scales = [
                weight / (1 + ITEMS.index(other)) ** 0.5 for other, weight in zip(neighbors, weights[item], strict=True)
            ]
            total = expected[item] + sum(
                scale / max(scales) * expected[other] for other, scale in zip(neighbors, scales, strict=True)
            )
            spread[item] = total / np.linalg.norm(total)
        expected = spread
    catalog = new_model("gin").encoder.catalog(item_table(graph, weights))
    np.testing.assert_allclose(catalog.graph_vectors, [*np.zeros((2, vectors.WIDTH)), *expected.values()], atol=1e-3)


@settings(max_examples=20)
@given(randoms)
def test_the_comparisons_equal_a_naive_count(random):
    brand, price = ({item: random.randrange(3) for item in ITEMS} for _ in range(2))
    known = vocabulary_of(item=ITEMS, **{"item_categories/brand": list("012")}).known
    model = Model(new_model("dcin").card, Vocabulary(known, {"item_numbers/price": [0.5, 1.5]}))
    items = item_table({}).drop_columns(["item_categories", "item_numbers"])
    for name, maps in {
        "categories": [[("brand", str(brand[i]))] for i in ITEMS],
        "numbers": [[("price", price[i])] for i in ITEMS],
    }.items():
        items = items.append_column(f"item_{name}", pa.array(maps, SAMPLE.field(f"user_{name}").type))
    pages, catalog = [random_page(random) for _ in range(3)], model.catalog(items)
    batch = model.batch(model.pages(pa.Table.from_pylist(pages, SAMPLE), catalog), torch.arange(3), catalog)

    def compared(item, history, candidates, context, **_):
        shares = [
            3 * sum(values[other] == values[item] for other in others) / (len(others) + 2)
            for others in (history, candidates)
            for values in (brand, price)
        ]
        excess = sum(price[item] - price[other] for other in candidates) / (len(candidates) + 1) / 4
        around = sum(item in each for each in context)
        return [*shares, excess, np.log1p(around), around > 0 and item not in history]

    expected = [compared(item, **page) for page in pages for item in page["item_ids"]]
    assert_close(batch.row_features[batch.targets != 0][:, ROW_FEATURES:], torch.tensor(expected).float())


def test_a_network_keeps_its_shape_when_candidates_start_to_be_logged():
    card, vocabulary = new_model("dcin").card, Vocabulary(vocabulary_of(item=ITEMS).known, {"item_numbers/price": [1]})
    parent, child = (Model(card.model_copy(update={"has_candidates": each}), vocabulary) for each in (False, True))
    child.network.load_state_dict(parent.network.state_dict())
    assert logits(parent, [random_page(Random(0))]).isfinite().all()


def test_only_the_fields_with_few_samples_for_each_value_are_reset():
    vocabulary = vocabulary_of(item=ITEMS, user=["u1", "u2"])
    embeddings = Embeddings(vocabulary.rows, 4)
    before = embeddings.vectors.clone()
    embeddings.squares += 1
    embeddings.reset(vocabulary, 2 * RESET_SAMPLES_PER_VALUE, seed=1)
    items = vocabulary.rows_of("item", pa.array(ITEMS)).tolist()
    assert (embeddings.vectors != before).any(1).nonzero().flatten().tolist() == items
    assert (embeddings.squares == 0).nonzero().flatten().tolist() == items


def test_a_model_of_format_1_loads_without_the_additions(tmp_path):
    random, additions = Random(0), dict.fromkeys(["graph_vectors", "comparisons", "products"], False)
    model, graph, pages = new_model("gdcin", depth=2, **additions), random_graph(random), [random_page(random)]
    model.save(tmp_path)
    card = json.loads((tmp_path / CARD).read_text()) | {"format": 1}
    for name in (*additions, "paper"):
        del card["training"]["network"][name]
    (tmp_path / CARD).write_text(json.dumps(card))
    assert torch.equal(logits(Model.load(tmp_path), pages, graph), logits(model, pages, graph))

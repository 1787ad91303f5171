from dataclasses import replace
from random import Random

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from coclick.model_inputs import NETWORKS
from coclick.training.batches import downsample_negatives, make_batches
from coclick.training.models.base import Vectors
from coclick.training.nn.embeddings import SQUARES_FLOOR, Embeddings
from coclick.training.nn.sparse import weighted_sums
from coclick.training.optimizer import Optimizer
from coclick.utils.arrow import Index
from tests.reference import papers
from tests.support.pages import (
    ITEMS,
    batch_of,
    encode,
    logits,
    new_model,
    page,
    random_graph,
    random_page,
    vocabulary_of,
)

every_model = pytest.mark.parametrize("name", NETWORKS)
randoms = st.randoms(use_true_random=True)


@pytest.mark.parametrize("name", ["gin", "dcin"])
@settings(max_examples=20)
@given(random=randoms, depth=st.integers(0, 2), neighbors=st.integers(1, 4), k1=st.integers(1, 5), k2=st.integers(1, 7))
def test_outputs_and_gradients_equal_the_papers(name, random, depth, neighbors, k1, k2):
    model = new_model(name, random.randrange(1000), depth=depth, neighbors=neighbors, k1=k1, k2=k2, paper=True).double()
    graph, pages = random_graph(random), [random_page(random) for _ in range(3)]
    pages.insert(
        1,
        pages[1] | {"item_ids": pages[0]["item_ids"], "positions": pages[0]["positions"], "labels": pages[0]["labels"]},
    )
    network, table = model.network, model.embeddings.vectors.clone().requires_grad_()
    batch = batch_of(model, pages, graph)
    batch = replace(batch, page_features=batch.page_features.double(), row_features=batch.row_features.double())
    items, user, query = (table[bags].sum(1) for bags in (batch.item_bags, batch.user_bags, batch.terms))
    vectors = Vectors(items, items[batch.targets], user, query)
    fast = network(batch, vectors)[batch.targets != 0]

    def x(item):
        return table[model.vocabulary.unknown["item"] + 1 + ITEMS.index(item)]

    expected = []
    for p, sample in enumerate(pages):
        for t, (item, position) in enumerate(zip(sample["item_ids"], sample["positions"], strict=True)):
            history = sample["history"]
            if name == "gin":
                h = papers.graph_intention_discovery(network, x, item, history, lambda u: graph[u][:neighbors])
            else:
                h = papers.decision_context_interest(network, x, item, history, sample["context"], sample["candidates"])
            features = [vectors.query[p], vectors.user[p], batch.page_features[p], x(item), h, batch.row_features[p, t]]
            expected.append(papers.click_probability(network, features, position))
    assert_close(fast.sigmoid(), torch.stack(expected))

    labels = batch.labels[batch.targets != 0].double()
    losses = F.binary_cross_entropy_with_logits(fast, labels), papers.cross_entropy(labels, expected)
    weights = [table, *network.parameters()]
    assert_close(*(torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True) for loss in losses))


@every_model
def test_a_page_scores_the_same_alone_or_padded_in_a_batch(name):
    random = Random(1)
    model, graph = new_model(name), random_graph(random)
    short = page(["i3"], ["i1", "i2"], [["i4"], []], ["i3", "i5"])
    long = page(ITEMS[:9], ITEMS + ITEMS[:20], [ITEMS[:10]] * 50, ITEMS)
    alone = logits(model, [short], graph)
    assert_close(model(batch_of(model, [long, short], graph))[1, :1], alone)
    for history in (["i1", "i7"], ["i7", "i2"]):
        assert logits(model, [page(["i3"], history, [["i4"], []], ["i3", "i5"])], graph) != alone


@every_model
def test_empty_inputs_give_finite_scores_and_gradients(name):
    for sample_page in (page(["i1"], user_id=None, query=None), page(["never-seen"], ["i2", "nor-this"])):
        model = new_model(name)
        scores = model(batch_of(model, [sample_page]))
        scores.sum().backward()
        assert scores.isfinite().all()
        assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


@every_model
def test_swapping_the_requested_items_only_swaps_their_scores(name):
    model, graph = new_model(name), random_graph(Random(2))
    request = page(ITEMS[:5], ITEMS[5:9], [ITEMS[9:12]] * 4, ITEMS[:15])
    assert_close(logits(model, [request | {"item_ids": ITEMS[4::-1]}], graph).flip(0), logits(model, [request], graph))


@given(bags=st.lists(st.lists(st.integers(0, 9), min_size=3, max_size=3), min_size=1, max_size=20))
def test_the_sparse_update_equals_dense_row_wise_adagrad(bags):
    torch.manual_seed(0)
    sparse, bags, direction = Embeddings(10, 4), torch.tensor(bags, dtype=torch.int32), torch.randn(len(bags), 4)
    dense, squares = sparse.vectors.clone(), torch.zeros(10)
    for _ in range(2):
        (sparse(bags) * direction).square().sum().backward()
        sparse.step(0.1)
        dense.requires_grad_()
        (gradient,) = torch.autograd.grad((dense[bags].sum(1) * direction).square().sum(), dense)
        squares += gradient.square().mean(1)
        dense = dense.detach() - 0.1 * gradient / (squares + SQUARES_FLOOR).sqrt()[:, None]
        dense[0] = 0
    assert_close(sparse.vectors, dense)


def test_a_warm_start_keeps_the_vectors_of_known_ids():
    before, after = vocabulary_of(item=["B", "C", "gone"]), vocabulary_of(item=["A", "B", "C"], user=["u"])
    earlier, later = Embeddings(before.rows, 4), Embeddings(after.rows, 4)
    later.inherit(earlier, before, after)

    def vectors(embeddings, vocabulary, *ids):
        return embeddings.vectors[vocabulary.rows_of("item", pa.array(ids))]

    assert torch.equal(vectors(later, after, "B", "C", "?"), vectors(earlier, before, "B", "C", "?"))
    assert len(torch.cat([vectors(later, after, "A", "B", "?"), later.vectors[:1]]).unique(dim=0)) == 4
    assert not later.vectors[0].any()


@settings(max_examples=30)
@given(random=randoms, batch_rows=st.integers(1, 30), share=st.sampled_from([1, 0.5, 0.01]))
def test_batches_hold_every_click_once(random, batch_rows, share):
    model, pages = new_model("dcin"), [random_page(random) for _ in range(random.randint(1, 12))]
    encoded, catalog = encode(model, pages)
    generator = np.random.default_rng(0)
    downsampled = downsample_negatives(encoded, share, generator)
    batches = [model.batch(downsampled, ids, catalog) for ids in make_batches(downsampled, batch_rows, generator)]
    rows = torch.cat([batch.rows[batch.targets != 0] for batch in batches])
    assert sorted(rows.tolist()) == list(range(len(downsampled.labels)))
    assert torch.equal(downsampled.shown[downsampled.labels > 0], encoded.shown[encoded.labels > 0])
    assert share < 1 or len(rows) == len(encoded.labels)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@every_model
def test_a_gpu_scores_as_the_cpu_does_and_learns(name):
    random = Random(3)
    graph, pages = random_graph(random), [random_page(random) for _ in range(20)]
    on_cpu, on_gpu = new_model(name), new_model(name).to("cuda")
    assert_close(logits(on_gpu, pages, graph).cpu(), logits(on_cpu, pages, graph), atol=1e-2, rtol=1e-2)

    def loss():
        return F.binary_cross_entropy_with_logits(logits(on_gpu, pages, graph), encode(on_gpu, pages)[0].labels)

    before, optimizer = loss(), Optimizer(on_gpu)
    for _ in range(20):
        optimizer.step(batch_of(on_gpu, pages, graph))
    assert loss() < before


@every_model
def test_every_model_learns_in_bf16(name, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM needs a processor with bf16
    random = Random(3)
    model, graph, pages = new_model(name), random_graph(random), [random_page(random) for _ in range(20)]
    labels, optimizer = encode(model, pages)[0].labels, Optimizer(model)
    optimizer.bf16 = True
    before = F.binary_cross_entropy_with_logits(logits(model, pages, graph), labels)
    for _ in range(5):
        optimizer.step(batch_of(model, pages, graph))
    assert F.binary_cross_entropy_with_logits(logits(model, pages, graph), labels) < before


@given(rows=st.integers(1, 8), bags=st.integers(1, 5), size=st.integers(1, 6))
def test_weighted_sums_and_their_gradients_equal_the_reference(rows, bags, size):
    torch.manual_seed(0)
    table, weights = torch.randn(rows, 3, requires_grad=True), torch.rand(bags, size, requires_grad=True)
    indices = torch.randint(rows, (bags, size), dtype=torch.int32)
    fast, reference = weighted_sums(table, indices, weights), (table[indices] * weights[..., None]).sum(1)
    assert_close(fast, reference)
    assert_close(*(torch.autograd.grad(sums.square().sum(), [table, weights]) for sums in (fast, reference)))


@settings(max_examples=30)
@given(randoms)
def test_the_click_counts_equal_a_naive_count(random):
    graph, pages = random_graph(random), [random_page(random) for _ in range(3)]
    batch = batch_of(new_model("gin"), pages, graph)
    counted = [
        [
            sample["history"].count(item),
            sum(click in graph[item] for click in sample["history"]),
            sum(item in graph[click] for click in sample["history"]),
        ]
        for sample in pages
        for item in sample["item_ids"]
    ]
    assert_close(batch.row_features[batch.targets != 0][:, 4:7].expm1(), torch.tensor(counted).float())


@given(
    st.lists(st.integers(0, 400).map(str), unique=True, max_size=300),
    st.lists(st.none() | st.integers(0, 400).map(str)),
)
def test_an_index_finds_what_a_list_does(values, texts):
    for known in (values, [str(number) for number in range(5000)]):
        indices = Index(known).find(pa.array(texts, pa.string()))
        assert indices.tolist() == [known.index(text) if text in known else -1 for text in texts]


@pytest.mark.parametrize(
    ("name", "network", "where"),
    [
        ("gin", {"depth": 1, "paper": True}, "a neighbour"),
        ("gin", {"depth": 2, "paper": True}, "a neighbour's neighbour"),
        ("dcin", {"paper": True}, "the context"),
        ("dcin", {"paper": True}, "the candidates"),
    ],
)
def test_a_signal_that_only_one_input_carries_is_learned_from_it(name, network, where):
    """The label says whether i1 or i2 is there. The items in between have no vectors, so nothing can be memorised."""
    random, graph = Random(0), {}

    def pages(first, shuffled=False):
        for number in range(first, first + 64):
            label = random.random() < 0.5
            sign = "i1" if (random.random() < 0.5 if shuffled else label) else "i2"
            click, between = f"click{number}", f"between{number}"
            graph[click] = [between, sign] if where == "a neighbour" else [between]
            graph[between] = [sign] if where == "a neighbour's neighbour" else []
            context, candidates = ([sign] * (where == source) for source in ("the context", "the candidates"))
            yield page(["i0"], [click], [context], candidates, labels=[label])

    model = new_model(name, **network)
    optimizer, training = Optimizer(model), batch_of(model, list(pages(0)), graph)
    for _ in range(300):
        optimizer.step(training)

    def accuracy(unseen):
        return np.mean((logits(model, unseen, graph) > 0).numpy() == [sample["labels"][0] for sample in unseen])

    assert accuracy(list(pages(100))) > 0.95
    assert accuracy(list(pages(200, shuffled=True))) < 0.7

"""The step with fixed shapes: equal to the plain one, free of read-backs, one graph, and replayed on a GPU."""

from copy import deepcopy
from functools import partial
from itertools import chain
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from coclick.model_inputs import NETWORKS
from coclick.settings.learning import Training
from coclick.training import fixed_steps
from coclick.training.cuda_graph import compile_step
from coclick.training.fixed_steps import FixedSteps, fixed_step, has_fixed_step
from coclick.training.models.dnn import DNN
from coclick.training.nn.numbering import FixedNumbering
from coclick.training.nn.sparse import MIN_SPREAD_ROWS, spread_padding
from coclick.training.optimizer import Optimizer
from coclick.training.steps import Steps
from coclick.training.trainer import batch_rows_for
from tests.conftest import LONG_TESTS
from tests.support.pages import ITEMS, encode, new_model, random_graph, random_page

every_model = pytest.mark.parametrize("name", NETWORKS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def chunk(model, seed, pages=12, graph=None):
    random = Random(seed)
    return encode(model, [random_page(random) for _ in range(pages)], graph or random_graph(random))


def learned(optimizer):
    """Adam's means are the dense gradients' sums. Its weights would magnify the rounding of a gradient near zero."""
    state = optimizer.state()
    return {name: value.cpu() for name, value in state.items() if name.endswith(".mean") or "embeddings" in name}


@given(st.lists(st.lists(st.integers(0, 15), min_size=1), min_size=1, max_size=4), st.integers(0, 3))
def test_a_fixed_numbering_gives_each_row_one_number_in_the_range_of_its_first_group(groups, spare):
    new = [set(group) - {0, *chain(*groups[:index])} for index, group in enumerate(groups)]
    numbering = FixedNumbering(16, torch.device("cpu"), [len(rows) + spare for rows in new])
    for group, expected in zip(groups, new, strict=True):
        assert sorted(row for row in numbering.add(torch.tensor(group)).tolist() if row) == sorted(expected)
    rows = torch.tensor([*chain(*groups)])
    assert torch.equal(torch.cat(numbering.added)[numbering(rows)], rows)
    assert not numbering(rows)[rows == 0].any()


@every_model
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), batch_rows=st.integers(1, 30))
def test_a_fixed_step_gives_the_plain_steps_gradients(name, seed, batch_rows):
    model = new_model(name, seed)
    pages, catalog = chunk(model, seed)
    for batch in FixedSteps(Optimizer(model), batch_rows, 0).plan(pages, catalog, np.random.default_rng(0))[:2]:
        page_rows = batch.page_rows[batch.page_rows < len(pages.sizes)]
        # DIEN takes its negatives from the batch's previous page, which must then not be a blank one.
        batch = batch._replace(page_rows=page_rows) if name == "dien" else batch
        fixed, plain = Optimizer(deepcopy(model)), Optimizer(deepcopy(model))
        assert len(list(FixedSteps(fixed, batch_rows, 0).take(pages, catalog, [batch]))) == 1
        plain.step(plain.model.batch(pages, page_rows, catalog))
        assert_close(learned(fixed), learned(plain), atol=2e-4, rtol=2e-3)
        assert plain.model.embeddings.squares.any()


@given(st.lists(st.integers(0, 3), min_size=1))
def test_spreading_the_padding_changes_no_value_and_no_gradient(rows):
    table, rows = torch.rand(4, 2, requires_grad=True), torch.tensor(rows).repeat(MIN_SPREAD_ROWS // len(rows) + 1, 1)
    spread, spread_rows = spread_padding(table, rows)
    assert spread_rows.all() and torch.equal(spread[spread_rows], table[rows])
    assert_close(*(torch.autograd.grad(each.sum(), table) for each in (spread[spread_rows], table[rows])))


def test_buffers_and_shapes_grow_with_the_chunks_and_every_page_is_learned_once():
    fixed, plain = (Optimizer(new_model("gdcin")) for _ in range(2))
    steps = FixedSteps(fixed, 8, 0)
    for seed, size in enumerate([1, 9, 3]):
        pages, catalog = chunk(fixed.model, seed, size)
        batches = steps.plan(pages, catalog, np.random.default_rng(seed))
        real = [batch.page_rows[batch.page_rows < size] for batch in batches]
        assert sorted(torch.cat(real).tolist()) == list(range(size))
        list(steps.take(pages, catalog, batches))
        list(Steps(plain, 8).take(pages, catalog, real))
        assert_close(learned(fixed), learned(plain), atol=2e-2, rtol=2e-2)


@every_model
def test_a_whole_step_runs_on_meta_tensors(name):
    model = new_model(name)
    assert has_fixed_step(model, *chunk(model, 0))


def test_a_network_that_reads_values_back_is_found(monkeypatch):
    interests = DNN.interests
    monkeypatch.setattr(DNN, "interests", lambda self, batch, x: batch.history.any() and interests(self, batch, x))
    model = new_model("dnn")
    assert not has_fixed_step(model, *chunk(model, 0))


def test_a_steps_work_does_not_grow_with_the_catalog():
    class Written(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            result = operator(*arguments, **options or {})
            writes_all = not (
                operator.is_view or "empty" in operator.name() or operator.name().startswith("aten::index_")
            )
            is_gather = "index_select" in operator.name()
            self.elements += result.numel() if (writes_all or is_gather) and torch.is_tensor(result) else 0
            return result

    def written(unreached):
        model = new_model("gdcin")
        graph = random_graph(Random(0)) | {f"far{number}": ITEMS[:3] for number in range(unreached)}
        pages, catalog = chunk(model, 0, graph=graph)
        with Written() as counter:
            fixed_step(Optimizer(model), pages, catalog, torch.arange(12), [4, 30, 30, 30])
        return counter.elements

    assert written(1000) == written(20_000) > 0


def compiled_and_eager(name, backend):
    results = []
    for wrap in (partial(compile_step, backend=backend), lambda step: step):
        torch.compiler.reset()
        optimizer, page_rows = Optimizer(new_model(name)), torch.arange(4)
        step = wrap(partial(fixed_step, optimizer, *chunk(optimizer.model, 0), page_rows, [4]))
        for _ in range(3):
            step()
            page_rows += 4
        results.append(learned(optimizer) | {"steps": optimizer.steps})
    return results


@pytest.mark.slow
@every_model
def test_a_whole_step_compiles_as_one_graph(name):
    graphs = []
    compiled, eager = compiled_and_eager(name, lambda graph, inputs: graphs.append(graph) or graph)
    assert_close(compiled, eager)
    (graph,) = graphs
    assert all(part in graph.code for part in ("threshold_backward", "fused_adam", "index_copy"))


@pytest.mark.slow
@pytest.mark.skipif(not LONG_TESTS, reason="set LONG_TESTS")
def test_the_compilers_kernels_take_the_same_steps(caplog):
    assert_close(*compiled_and_eager("din", "inductor"), atol=2e-2, rtol=2e-2)
    assert "not compiled" not in caplog.text


def test_a_step_that_fails_to_compile_is_taken_as_it_is(caplog):
    assert_close(*compiled_and_eager("dnn", lambda graph, inputs: 1 / 0))
    assert "not compiled" in caplog.text


@pytest.mark.parametrize(
    ("device", "given", "rows", "expected"),
    [("cpu", None, 10**9, 1024), ("cuda", None, 10**9, 8192), ("cuda", None, 10**6, 1024), ("cuda", 512, 10**9, 512)],
)
def test_the_batch_size_follows_the_device(device, given, rows, expected):
    assert batch_rows_for(Training(batch_rows=given), torch.device(device), rows) == expected


@needs_gpu
@every_model
@pytest.mark.parametrize("is_compiled", [False, True])
def test_replayed_steps_learn_as_plain_ones_do(name, is_compiled, monkeypatch, caplog):
    monkeypatch.setattr(fixed_steps, "STEPS_BEFORE_COMPILING", 1)
    pages, catalog = chunk(new_model(name), 0, pages=64)
    losses = []
    for make in (partial(FixedSteps, rows=10**9 * is_compiled), Steps):
        steps = make(optimizer := Optimizer(new_model(name).to("cuda")), 32)
        on_device = optimizer.model.tensors(catalog)
        for seed in range(10):
            list(steps.take(pages, on_device, steps.plan(pages, catalog, np.random.default_rng(seed))))
        logits = optimizer.model.logits(optimizer.model.tensors(pages), on_device).cpu()
        losses.append(torch.nn.functional.binary_cross_entropy_with_logits(logits, pages.labels))
    before = torch.nn.functional.binary_cross_entropy_with_logits(new_model(name).logits(pages, catalog), pages.labels)
    assert losses[0] < before and abs(losses[0] - losses[1]) < 0.3 * (before - losses[1])
    assert "not compiled" not in caplog.text

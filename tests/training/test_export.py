"""Exported models, and requests encoded without Arrow, against the path that training takes."""

from random import Random

import numpy as np
import pytest
import torch

from coclick.model_inputs import NETWORKS, ONLINE_MODELS
from coclick.serving.item_index import ItemIndex
from coclick.serving.ranker import Ranker
from coclick.training.export import NotExportable, export_model, exported_graphs
from coclick.training.models.dnn import DNN
from tests.support.pages import NOW, encode, item_table, new_model, random_graph, random_page


@pytest.mark.parametrize("name", [name for name in ONLINE_MODELS if name in NETWORKS])
def test_onnx_and_pytorch_rank_as_training_scores(name, tmp_path):
    random, model = Random(0), new_model(name)
    for weight in model.network.parameters():
        weight.data /= 2  # so that the scores are not all 0 or 1
    model.save(tmp_path)
    export_model(tmp_path)
    graph = random_graph(random)
    rankers = [Ranker(tmp_path, ItemIndex(item_table(graph)), is_exported=each) for each in (True, False)]
    spread = []
    for _ in range(20):
        page = random_page(random) | {"user_id": random.choice(["u1", "new"]), "query": random.choice(["Red!", None])}
        page |= random.choice([{}, {"user_impressions": 40, "user_clicks": 3, "user_ctr": 0.08}])
        page["item_ids"][0] = random.choice([page["item_ids"][0], "unknown"])
        expected = model.logits_at_top(*encode(model, [page], graph)).sigmoid().numpy()
        for ranker in rankers:
            request = ranker.request(page, page["item_ids"], page["query"], page["candidates"], NOW, {})
            np.testing.assert_allclose(ranker.score(request)["click"], expected, atol=1e-5)
        spread += expected.tolist()
    assert np.std(spread) > 1e-3


def test_a_network_whose_trace_would_score_differently_is_not_exported(monkeypatch):
    interests = DNN.interests
    monkeypatch.setattr(
        DNN, "interests", lambda self, batch, x: [interests(self, batch, x)[0] + int(batch.ages.sum()) % 3]
    )
    with pytest.raises(NotExportable, match="differ from PyTorch's"), torch.no_grad():
        exported_graphs(new_model("dnn").eval())

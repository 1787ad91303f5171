"""LightGBM as a model: its trees as tensors, and through the gate to a server."""

import lightgbm
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import Client
from coclick.release.manifest import live_release, model_folder
from coclick.serving.loaded_release import open_live_release
from coclick.serving.ranker import Ranker
from coclick.training.boosting import load_trees
from coclick.training.models.lightgbm import MAX_DEPTH, Forest


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), leaves=st.integers(2, 40), rounds=st.integers(1, 12))
def test_a_forest_and_its_position_terms_give_lightgbms_own_scores(seed, leaves, rounds):
    random = np.random.default_rng(seed)
    rows = random.integers([0, -3, -9999, 0], [9, 3, 9999, 2], (500, 4)).astype(np.float32)
    labels = random.normal(size=500) < rows[:, 1] * rows[:, 3] - rows[:, 0] / 4 + rows[:, 2] / 9999
    parameters = {"objective": "binary", "num_leaves": leaves, "min_data_in_leaf": 2, "max_depth": MAX_DEPTH}
    parameters |= {"interaction_constraints": [[0], [1, 2, 3]], "verbose": -1, "num_threads": 1, "learning_rate": 0.5}
    booster = lightgbm.train(parameters, lightgbm.Dataset(rows, labels), rounds)
    load_trees(fitted := Forest(), booster, level=0.5)
    (forest := Forest()).load_state_dict(fitted.state_dict())
    scores = forest(torch.from_numpy(rows)) + forest.position_terms(torch.from_numpy(rows[:, 0]).long())
    np.testing.assert_allclose(scores, booster.predict(rows, raw_score=True) + 0.5, atol=1e-4)


@pytest.mark.slow
def test_lightgbm_passes_the_gate_and_ranks_by_declared_inputs_in_onnx(declared_shop, tmp_path):
    home = declared_shop.copy_unserved(tmp_path / "shop")
    file = home.path / "coclick.toml"
    file.write_text(file.read_text().replace('["gdcin"]', '["gdcin", "lightgbm"]'))
    (run,) = [run for run in home.run(None).status()["training"] if run["model"] == "lightgbm"]
    assert run["state"] == "promoted" and run["page_auc"] > run["baseline_page_auc"] + 0.05
    assert run["outcomes"]["purchase"]["auc"] > 0.6

    release, items = live_release(home.settings), [f"i{number}" for number in range(50)]
    client, model = Client(home.path), release.models["lightgbm"].id
    low, high = (
        client.rank("u1", items, model="lightgbm", item_fields={"prerank_score": [score] * 25 + [0.5] * 25})
        for score in (0.3, 0.7)
    )
    assert release.is_exported(model) and np.mean(high.scores[:25]) > 2 * np.mean(low.scores[:25])
    assert client.rank("u1", items[:2], model="lightgbm", explain=True).explanations[0].neighbors == []

    loaded, user = (
        open_live_release(home.settings),
        {"user_id": "u1", "history": items[:5], "history_times": [0] * 5, "context": [items[5:9]] * 5},
    )
    rankers = [
        Ranker(model_folder(home.settings, model), loaded.items, release.features, each) for each in (True, False)
    ]
    onnx, pytorch = (each.score(each.request(user, items, "shoes", items, release.released_at, {})) for each in rankers)
    np.testing.assert_allclose(*(list(each.values()) for each in (onnx, pytorch)), atol=1e-5)

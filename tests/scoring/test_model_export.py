import json
import re
import subprocess
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from coclick import Client, CoclickError
from coclick.scoring.model_export import export_live_model
from coclick.training.runtime import onnxruntime

AT = datetime(2026, 3, 5, 14, 30, tzinfo=UTC)
ITEMS = ["i1", "i7", "never seen"]


def test_the_manuals_example_gives_the_clients_scores_with_onnx_runtime_alone(live_shop, tmp_path):
    export_live_model(live_shop.settings, "gin", tmp_path / "gin")
    client, users = Client(live_shop.path), ["u1", "u2", "u3", "a stranger"]
    lookups = [asdict(client.lookup(user)) for user in users]
    assert lookups[0]["history"] and lookups[0]["user"]["attributes"]

    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/scoring.md").read_text(), re.S)
    script = f"""
import sys
sys.modules["coclick"] = sys.modules["torch"] = None
{example}
print([score(each, {ITEMS}, "New shoes", {AT.timestamp()}) for each in json.load(sys.stdin)])"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=json.dumps(lookups).encode(), cwd=tmp_path)
    expected = [client.rank(user, ITEMS, "New shoes", model="gin", at=AT).scores for user in users]
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-6)


@pytest.mark.slow
def test_every_input_of_a_model_with_declared_features_is_described(declared_shop, tmp_path):
    export_live_model(declared_shop.settings, "gdcin", folder := tmp_path / "model")
    description, rows = (json.loads((folder / name).read_text()) for name in ("inputs.json", "rows.json"))
    session, inputs = onnxruntime.InferenceSession(folder / "model.onnx"), description["inputs"]
    assert {each.name: each.shape for each in session.get_inputs()} == {name: inputs[name]["shape"] for name in inputs}
    assert {field for each in inputs.values() for field in re.findall("the field `(.*?)`", each["meaning"])} <= set(
        rows
    )
    assert len(inputs["page_values"]["features"]) == inputs["page_values"]["shape"][0]

    def zeros(each):
        return np.zeros(each.get("pad_to") or [1 if isinstance(n, str) else n for n in each["shape"]], each["type"])

    (scores,) = session.run(None, {name: zeros(each) for name, each in inputs.items()})
    assert scores.shape == (len(description["output"]["heads"]), 1) == (2, 1)


@pytest.mark.parametrize(
    ("model", "message"), [("dien", "has no model"), ("item_ctr", "no network"), ("gin", "exists")]
)
def test_a_refused_export_writes_nothing(live_shop, tmp_path, model, message):
    (tmp_path / "gin").mkdir()
    with pytest.raises(CoclickError, match=message):
        export_live_model(live_shop.settings, model, tmp_path / model)
    assert list(tmp_path.rglob("*")) == [tmp_path / "gin"]

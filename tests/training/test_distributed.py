"""Training under torchrun, with gloo on the loopback interface."""

import os
import socket
import subprocess
from datetime import timedelta

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from coclick.checks.calendar import built_days
from coclick.retraining.sample_export import export_samples
from coclick.training.data.samples import Period
from coclick.training.model_card import CARD, VOCABULARY, WEIGHTS, ModelCard
from coclick.training.trainer import OPTIMIZER_FILE, train
from tests.support.homes import PROGRAMS

pytestmark = pytest.mark.slow


def torchrun(samples, model):
    """Each rank is told to write to a folder of its own, which shows which ranks wrote."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    job = ["--no-python", "sh", "-c", '"$0" -m coclick.training "$1" "$2/$RANK"', PROGRAMS / "python", samples, model]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    subprocess.run([PROGRAMS / "torchrun", *rendezvous, *job], env=os.environ | loopback, check=True, timeout=200)


# Pages have 8 items. Batches of five split three and two, and batches of one leave a rank with nothing.
@pytest.mark.parametrize(("batch_rows", "hours"), [(40, 8), (8, 1)], ids=["uneven shards", "empty shards"])
def test_two_ranks_train_the_same_model_as_one(live_shop, tmp_path, batch_rows, hours):
    folder = export_samples(*built_days(live_shop.settings, "samples"), tmp_path / "samples", "gdcin")
    manifest, end = folder.manifest, folder.manifest.split.holdout.start
    cuts = [end - timedelta(hours=hours + 1), end - timedelta(hours=1), end]
    periods = {"training": Period(start=cuts[0], end=cuts[1]), "validation": Period(start=cuts[1], end=cuts[2])}
    manifest.split = manifest.split.model_copy(update=periods)
    changes = {"batch_rows": batch_rows, "checkpoint_minutes": 0, "device": "cpu"}
    manifest.training = manifest.training.model_copy(update=changes)
    folder.save()

    single = train(folder, tmp_path / "alone")
    torchrun(folder.root, tmp_path / "ranks")
    written = {path.relative_to(tmp_path / "ranks").as_posix() for path in (tmp_path / "ranks").rglob("*")}
    assert written == {"0", *(f"0/{name}" for name in (CARD, VOCABULARY, WEIGHTS, OPTIMIZER_FILE))}
    distributed = ModelCard.load(tmp_path / "ranks/0")
    assert (distributed.rows, distributed.kept_epoch) == (single.rows, 1)
    assert distributed.validation_losses == pytest.approx(single.validation_losses, rel=1e-4)
    ours, theirs = (load_file(tmp_path / name / WEIGHTS) for name in ("ranks/0", "alone"))
    # A softmax cancels these, so their gradients are rounding errors, which Adam scales up to whole steps.
    no_gradient = [name for name in ours if name.endswith("relevance.output.bias")]
    assert_close(*({name: weights.pop(name) for name in no_gradient} for weights in (ours, theirs)), atol=1e-2, rtol=0)
    # Adam does the same to any single gradient that is nearly zero, so a few weights may differ by part of a step.
    gaps = torch.cat([(ours[name] - theirs[name]).abs().flatten() for name in ours])
    assert gaps.max() < manifest.training.learning_rate and gaps.quantile(0.99) < 1e-5

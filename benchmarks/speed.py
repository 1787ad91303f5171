"""Rows a second over one whole epoch. `python -m benchmarks.speed SAMPLES` needs only the training and bench extras."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.measuring import measure
from benchmarks.peers import PEERS, run_peer
from coclick.training.data.samples import SampleFolder
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import Scores
from coclick.training.model import Model
from coclick.training.trainer import Trainer, prepare

REPEATS = 3
LAYERS = [256, 128, 64]


def run_coclick(folder: SampleFolder, holdout: Holdout) -> tuple[float, Scores, Model, float]:
    """The epoch's seconds, with reading and encoding; the holdout's scores; the model; and the set-up seconds."""
    setup_started = time.perf_counter()
    optimizer, counts = prepare(folder)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = Trainer(folder, optimizer, counts.rows, Path(scratch, "unused"))
        trainer.batch_rows = folder.manifest.training.batch_rows
        started = time.perf_counter()
        trainer.learn(folder.chunks(folder.manifest.split.learned), f"Timing {folder.manifest.model}")
        optimizer.model.embeddings.squares.sum().item()  # waits for the GPU
        seconds = time.perf_counter() - started
    with optimizer.averaged():
        return seconds, holdout.scores(optimizer.model), optimizer.model, started - setup_started


def compare(root: Path, models: Sequence[str] = ("din", "gin", "dcin")) -> dict[str, Any]:
    """The sides alternate within each repeat, and the median time is reported."""
    folder = SampleFolder.open(root)
    holdout = Holdout(folder)
    # Coclick's short spin-wait would slow the peers, so each runs in a separate process, with PyTorch's default.
    os.environ.pop("GOMP_SPINCOUNT", None)
    times: dict[str, list[float]] = {name: [] for name in (*models, *PEERS)}
    scores, setup = {}, {}
    for _ in range(REPEATS):
        for name in models:
            seconds, scores[name], model, setup[name] = run_coclick(folder.for_model(name, layers=LAYERS), holdout)
            times[name].append(seconds)
        for name in PEERS:
            peer_result = measure(run_peer, name, folder.for_model("din", layers=LAYERS))
            scores[name] = Scores(*[peer_result["scores"]] * 3)  # only its AUC is read
            times[name].append(peer_result["seconds"])

    rows = peer_result["rows"]
    speeds = {name: rows / statistics.median(seconds) for name, seconds in times.items()}
    peer = max(PEERS, key=speeds.__getitem__)
    return {
        "device": model.card.device,
        "threads": torch.get_num_threads(),
        "rows": rows,
        "items_with_vectors": model.vocabulary.sizes["item"],
        "mean_history": peer_result["mean_history"],
        "faster_peer": peer,
        "sides": {
            name: {
                "rows_per_second": round(speeds[name]),
                "times_the_peer": round(speeds[name] / speeds[peer], 2),
                "auc": round(auc.value, 4) if (auc := holdout.measure(scores[name])["auc"]) else None,
                "seconds": [round(seconds, 2) for seconds in times[name]],
                "vocabulary_seconds": round(setup.get(name, 0), 2),
            }
            for name in times
        },
    }


if __name__ == "__main__":
    print(json.dumps(compare(Path(sys.argv[1])), indent=2))

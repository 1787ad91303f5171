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

import numpy as np
import torch

from benchmarks.measuring import apart
from benchmarks.peers import PEERS, run_peer
from coclick.training.data.samples import SampleFolder
from coclick.training.evaluation.holdout import Holdout
from coclick.training.model import Model
from coclick.training.trainer import Trainer, prepare

REPEATS = 3
LAYERS = [256, 128, 64]


def run_ours(folder: SampleFolder, holdout: Holdout) -> tuple[float, np.ndarray, Model, float]:
    """The epoch's seconds, with reading and encoding; the holdout's scores; the model; and the seconds before it."""
    began = time.perf_counter()
    optimizer, found = prepare(folder)
    with tempfile.TemporaryDirectory() as scratch:
        fit = Trainer(folder, optimizer, found.rows, Path(scratch, "unused"))
        fit.batch_rows = folder.manifest.training.batch_rows
        started = time.perf_counter()
        fit.learn(folder.chunks(folder.manifest.split.learned), f"Timing {folder.manifest.model}")
        optimizer.model.embeddings.squares.sum().item()  # waits for a card
        seconds = time.perf_counter() - started
    with optimizer.averaged():
        return seconds, holdout.scores(optimizer.model), optimizer.model, started - began


def compare(root: Path, models: Sequence[str] = ("din", "gin", "dcin")) -> dict[str, Any]:
    """Every side takes its turn in each repeat, and the median time counts."""
    folder = SampleFolder.open(root)
    holdout = Holdout(folder)
    # Coclick's short spin would slow the peers, so each runs in a process of its own, with PyTorch's default.
    os.environ.pop("GOMP_SPINCOUNT", None)
    times: dict[str, list[float]] = {name: [] for name in (*models, *PEERS)}
    scores, preparing = {}, {}
    for _ in range(REPEATS):
        for name in models:
            seconds, scores[name], model, preparing[name] = run_ours(folder.for_model(name, layers=LAYERS), holdout)
            times[name].append(seconds)
        for name in PEERS:
            found = apart(run_peer, name, folder.for_model("din", layers=LAYERS))
            scores[name] = found["scores"]
            times[name].append(found["seconds"])

    rows = found["rows"]
    speeds = {name: rows / statistics.median(seconds) for name, seconds in times.items()}
    peer = max(PEERS, key=speeds.__getitem__)
    return {
        "device": model.card.device,
        "threads": torch.get_num_threads(),
        "rows": rows,
        "items_with_vectors": model.vocabulary.sizes["item"],
        "mean_history": found["mean_history"],
        "faster_peer": peer,
        "sides": {
            name: {
                "rows_per_second": round(speeds[name]),
                "times_the_peer": round(speeds[name] / speeds[peer], 2),
                "auc": round(auc.value, 4) if (auc := holdout.measure(scores[name])["auc"]) else None,
                "seconds": [round(seconds, 2) for seconds in times[name]],
                "vocabulary_seconds": round(preparing.get(name, 0), 2),
            }
            for name in times
        },
    }


if __name__ == "__main__":
    print(json.dumps(compare(Path(sys.argv[1])), indent=2))

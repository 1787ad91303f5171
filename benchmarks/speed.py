"""Rows a second over one whole epoch.

`python -m benchmarks.speed SAMPLES [BATCH_ROWS [LONG_DAYS]]` needs only the training and bench extras. With LONG_DAYS
it also times an epoch that goes over the samples that many times, so that a GPU's step is compiled.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from benchmarks.measuring import measure
from benchmarks.peers import OPTIMIZERS, PEERS, run_peer
from coclick.training.data.samples import SampleFolder
from coclick.training.data.streaming import Stream
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import Scores
from coclick.training.optimizer import Optimizer
from coclick.training.trainer import Trainer, prepare

REPEATS = 3
LAYERS = [256, 128, 64]
MODELS = ("din", "gin", "dcin")


def configured(folder: SampleFolder, model: str, batch_rows: int | None) -> SampleFolder:
    folder = folder.for_model(model, layers=LAYERS)
    folder.manifest.training = folder.manifest.training.model_copy(update={"batch_rows": batch_rows, "epochs": 1})
    return folder


def run_coclick(folder: SampleFolder, days: int = 1) -> tuple[float, Optimizer]:
    """An epoch's seconds, with reading, encoding, capturing and compiling. Each of `days` reads the samples afresh."""
    optimizer, summary = prepare(folder)
    chunks = [
        replace(chunk, day=chunk.day.model_copy(update={"day": chunk.day.day - timedelta(days=number)}))
        for number in reversed(range(days))
        for chunk in folder.chunks(folder.manifest.split.learned)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        trainer = Trainer(folder, optimizer, days * summary.rows, Path(scratch, "unused"))
        # The setting is a limit, which a short epoch would not reach. A new stream has nothing cached.
        trainer.steps.batch_rows, trainer.stream = folder.manifest.training.batch_rows, Stream(folder, optimizer.model)
        started = time.perf_counter()
        trainer.learn(chunks, f"Timing {folder.manifest.model}")
        optimizer.model.embeddings.squares.sum().item()  # waits for the GPU
        return time.perf_counter() - started, optimizer


def compare(root: Path, models: Sequence[str] = MODELS, batch_rows: int = 1024, long_days: int = 0) -> dict[str, Any]:
    """The sides alternate within each repeat, and the median time is reported. Only the fastest peer is repeated."""
    folder = SampleFolder.open(root)
    holdout = Holdout(folder)
    # Coclick's short spin-wait would slow the peers, so each runs in a separate process, with PyTorch's default.
    os.environ.pop("GOMP_SPINCOUNT", None)
    peers = {f"{name}, {optimizer}": (name, optimizer) for name in PEERS for optimizer in OPTIMIZERS}
    times: dict[str, list[float]] = defaultdict(list)
    scores = {}
    for _ in range(REPEATS):
        for name in models:
            seconds, optimizer = run_coclick(configured(folder, name, batch_rows))
            times[name].append(seconds)
            with optimizer.averaged():
                scores[name] = holdout.scores(optimizer.model)
        for name, arguments in peers.items():
            peer_result = measure(run_peer, *arguments, configured(folder, "din", batch_rows))
            scores[name] = Scores(*[peer_result["scores"]] * 3)  # only its AUC is read
            times[name].append(peer_result["seconds"])
        peer = min(peers, key=times.__getitem__)
        peers = {peer: peers[peer]}
    for name in models if long_days else ():
        times[f"{name}, {long_days} days"] = [
            run_coclick(configured(folder, name, batch_rows), long_days)[0] / long_days
        ]

    speeds = {name: peer_result["rows"] / statistics.median(seconds) for name, seconds in times.items()}
    aucs = {name: holdout.measure(each)["auc"] for name, each in scores.items()}
    return {
        "device": optimizer.model.card.device,
        "threads": torch.get_num_threads(),
        "rows": peer_result["rows"],
        "batch_rows": batch_rows,
        "items_with_vectors": optimizer.model.vocabulary.sizes["item"],
        "mean_history": peer_result["mean_history"],
        "faster_peer": peer,
        "sides": {
            name: {
                "rows_per_second": round(speeds[name]),
                "times_the_peer": round(speeds[name] / speeds[peer], 2),
                "auc": round(auc.value, 4) if (auc := aucs.get(name)) else None,
                "seconds": [round(seconds, 2) for seconds in times[name]],
            }
            for name in times
        },
    }


if __name__ == "__main__":
    print(json.dumps(compare(Path(sys.argv[1]), MODELS, *map(int, sys.argv[2:])), indent=2))

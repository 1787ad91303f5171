"""Fitting a model to a folder of samples: epochs until the validation loss stops falling, with checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from coclick.errors import CoclickError
from coclick.model_inputs import LIGHTGBM
from coclick.settings.learning import Training
from coclick.training.batches import downsample_negatives
from coclick.training.data.base_rates import logit
from coclick.training.data.build_vocabulary import SampleSummary, build_vocabulary
from coclick.training.data.samples import REPLAYED_ROWS, Chunk, SampleFolder, shuffled, union, within
from coclick.training.data.streaming import Stream
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup
from coclick.training.encoding import Catalog, Pages
from coclick.training.fixed_steps import FixedSteps, has_fixed_step
from coclick.training.model import Model, choose_device
from coclick.training.model_card import CHECKPOINT, OPTIMIZER_FILE, ModelCard
from coclick.training.nn.outcome_head import UNCALIBRATED
from coclick.training.optimizer import Optimizer, State
from coclick.training.outcome_levels import calibrate_heads, outcome_levels
from coclick.training.steps import Steps
from coclick.utils.checksums import is_readable
from coclick.utils.files import atomic_write
from coclick.utils.progress import log, progress_bar

# Small logs get smaller batches, down to a floor, so that an epoch still has about this many steps.
TARGET_STEPS = 500
MIN_BATCH_ROWS = 128
BATCH_ROWS = 1024
# A GPU takes larger batches, up to a limit, while an epoch still has this many steps.
GPU_TARGET_STEPS, MAX_GPU_BATCH_ROWS = 2000, 8192


class TrainState(BaseModel):
    """Training progress. An epoch's randomness depends only on this, so a resumed run gives the same model."""

    epoch: int = 1
    chunk: int = 0
    losses: list[float | None] = []
    kept_epoch: int = 0
    rows: int = 0
    replayed_rows: int = 0


def train(
    folder: SampleFolder,
    destination: Path,
    group: ProcessGroup = SINGLE_PROCESS,
    deadline: float = math.inf,
    on_checkpoint: Callable[[Path], None] = lambda path: None,
) -> ModelCard:
    """Train the folder's model, from scratch or from its parent, and save it. Resumes a checkpoint in `destination`.

    Raises TimeoutError once time.monotonic() passes the deadline.
    """
    started = time.perf_counter()
    if group.is_main:
        destination.mkdir(parents=True, exist_ok=True)
    if folder.manifest.model == LIGHTGBM:
        from coclick.training.boosting import boost

        model, _ = new_model(folder, None, torch.device("cpu"))
        results = boost(folder, model, deadline)
        model.card = model.card.model_copy(update={**results, "seconds": time.perf_counter() - started})
        if group.is_main:
            model.save(destination)
        return model.card

    optimizer, summary = prepare(folder, group)
    trainer = Trainer(folder, optimizer, summary.rows, destination / CHECKPOINT, deadline)
    trainer.on_checkpoint = on_checkpoint
    trainer.run()

    model, state = optimizer.model, trainer.state
    results = {"validation_losses": state.losses, **state.model_dump(include={"kept_epoch", "rows", "replayed_rows"})}
    model.card = model.card.model_copy(update={**results, "seconds": time.perf_counter() - started})
    if group.is_main:
        with atomic_write(destination / OPTIMIZER_FILE) as temporary:
            save_file(optimizer.adam_state(), temporary)
        with optimizer.averaged():
            calibrate_heads(trainer.stream)
            model.save(destination)
        trainer.checkpoint.unlink(missing_ok=True)
    return model.card


def prepare(folder: SampleFolder, group: ProcessGroup = SINGLE_PROCESS) -> tuple[Optimizer, SampleSummary]:
    manifest = folder.manifest
    device = choose_device(manifest.training.device)
    parent_folder = folder.root / manifest.parent if manifest.parent else None
    # Freeing one large block raises glibc's mmap threshold, so steps reuse memory and avoid page faults.
    torch.empty(31 << 20, dtype=torch.uint8)
    parent = Model.load(parent_folder) if parent_folder else None
    model, summary = new_model(folder, parent, device)
    if parent:
        model.network.load_state_dict(parent.network.state_dict())
        model.network.level.sub_(manifest.base_rates.days.get(parent.card.days[-1], 0))
        for head in model.network.outcomes:
            head.calibration.copy_(torch.tensor(UNCALIBRATED))
        model.embeddings.inherit(parent.embeddings, parent.vocabulary, model.vocabulary)
    else:
        model.network.level.fill_(math.log((summary.clicks + 1) / (summary.rows - summary.clicks + 1)))
    for name, level in outcome_levels(model).items():
        if not (parent and name in parent.card.outcomes_seen_until):
            level.fill_(float(logit(np.array(manifest.outcome_splits[name].rate))))
    optimizer = Optimizer(model.to(device), group)
    # Without its optimiser's state, a warm start only takes a few steps longer to settle.
    if parent_folder and is_readable(parent_folder / OPTIMIZER_FILE):
        optimizer.restore(load_file(parent_folder / OPTIMIZER_FILE))
    # Different makes of CPU draw slightly different weights from the same seed.
    group.broadcast(optimizer.state().values())
    return optimizer, summary


def new_model(folder: SampleFolder, parent: Model | None, device: torch.device) -> tuple[Model, SampleSummary]:
    """With random weights, and the card and the vocabulary that it will be saved with."""
    manifest, learned = folder.manifest, folder.manifest.split.learned
    summary = build_vocabulary(folder, learned, parent.vocabulary if parent else None)
    seen_by_parent = parent.card.outcomes_seen_until if parent else {}
    newly_seen = {name: split.learned[-1].end for name, split in manifest.outcome_splits.items() if split.learned}
    card = ModelCard(
        name=manifest.model,
        training=manifest.training,
        features=manifest.features,
        # The parent's weights are in the order of its own declarations.
        inputs=parent.card.inputs if parent else manifest.inputs,
        outcomes=parent.card.outcomes if parent else manifest.outcomes,
        outcomes_seen_until=seen_by_parent | newly_seen,
        timezone=manifest.timezone,
        days=sorted({chunk.day.day for chunk in folder.chunks(learned)}),
        fresh_on=parent.card.fresh_on if parent else manifest.days[-1].day,
        seen_until=learned.end,
        has_candidates=summary.has_candidates or bool(parent and parent.card.has_candidates),
        reference_position=summary.top_position,
        warm_started=parent is not None,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(manifest.training.seed)
        return Model(card, summary.vocabulary), summary


def batch_rows_for(settings: Training, device: torch.device, rows: int) -> int:
    """For an epoch of this many rows."""
    on_gpu = min(MAX_GPU_BATCH_ROWS, rows // GPU_TARGET_STEPS) if device.type == "cuda" else 0
    return min(settings.batch_rows or max(BATCH_ROWS, on_gpu), max(MIN_BATCH_ROWS, rows // TARGET_STEPS))


def plan_epochs(folder: SampleFolder, is_warm: bool) -> list[list[Chunk]]:
    """The chunks of each epoch. A warm start goes over its new pages once, and then over some earlier ones.

    On dense logs one pass leaves a model well behind several epochs from scratch, and replay closes the gap.
    Before the new pages come those whose outcomes have become known since the parent learned their clicks.
    """
    settings, split = folder.manifest.training, folder.manifest.split
    if not is_warm:
        return [folder.chunks(split.training)] * settings.epochs
    unlearned = union(period for outcome in folder.manifest.outcome_splits.values() for period in outcome.learned)
    closed = [
        replace(each, has_click_labels=False) for each in folder.chunks(*within(unlearned, end=split.training.start))
    ]
    epochs, earlier = [closed + folder.chunks(split.training)], folder.chunks(split.earlier)
    if folder.manifest.replays and earlier:
        order = np.random.default_rng([settings.seed, folder.manifest.days[-1].day.toordinal()]).permutation(
            len(earlier)
        )
        count = np.searchsorted(np.cumsum([earlier[number].rows for number in order]), REPLAYED_ROWS) + 1
        epochs.append([earlier[number] for number in sorted(order[:count])])
    return epochs


class Trainer:
    def __init__(
        self, folder: SampleFolder, optimizer: Optimizer, rows: int, checkpoint: Path, deadline: float = math.inf
    ) -> None:
        self.optimizer, self.model, self.settings = optimizer, optimizer.model, optimizer.settings
        self.group, self.stream = optimizer.group, Stream(folder, self.model)
        self.epochs = plan_epochs(folder, self.model.card.warm_started)
        self.validation = folder.chunks(folder.manifest.split.validation)
        self.outcome_splits = folder.manifest.outcome_splits
        self.rows, self.steps = rows, self._choose_steps(rows)
        self.checkpoint, self.saved_at, self.deadline = checkpoint, time.monotonic(), deadline
        self.on_checkpoint: Callable[[Path], None] = lambda path: None
        self.state = TrainState()
        self.best: State = {}

    def run(self) -> None:
        if self._has_checkpoint():
            self._resume()
        else:
            self._validate(0)
        while self.state.epoch <= len(self.epochs) and self.state.kept_epoch == self.state.epoch - 1:
            description = f"Training {self.model.card.name}, epoch {self.state.epoch}"
            if self.state.epoch > 1 and not self.state.chunk:
                self._reset_ids()
            self.learn(self.epochs[self.state.epoch - 1], description, resumable=True)
            self._validate(self.state.epoch)
            self.state.epoch, self.state.chunk = self.state.epoch + 1, 0
        self.optimizer.restore(self.best)
        # The epoch is chosen, so now train on the validation pages: the newest that the model may see.
        self.state.epoch = 0
        self.learn(self.validation, f"Training {self.model.card.name} on the newest pages")

    def learn(self, chunks: list[Chunk], description: str, resumable: bool = False) -> None:
        """One pass. Days go in order, so the newest are learned last."""
        seed = [self.settings.seed, self.state.epoch]
        order = shuffled(chunks, np.random.default_rng(seed))
        is_replay = self.model.card.warm_started and self.state.epoch > 1
        labelled = {
            name: split.before_holdout if is_replay else split.learned for name, split in self.outcome_splits.items()
        }
        first = self.state.chunk

        def plan(number: int, pages: Pages, catalog: Catalog) -> tuple[Pages, tuple[int, list[Any]]]:
            random = np.random.default_rng([*seed, first + number + 1])
            dropout_seed = int(random.integers(2**62)) + self.group.rank
            if self.settings.negatives < 1:
                pages = downsample_negatives(pages, self.settings.negatives, random)
            return pages, (dropout_seed, self.steps.plan(pages, catalog, random))

        with progress_bar(description, 100 * len(order)) as advance:
            advance(100 * first)
            for pages, catalog, (dropout_seed, batches) in self.stream.prepared(order[first:], labelled, plan):
                self.state.chunk += 1
                torch.manual_seed(dropout_seed)
                for _ in self.steps.take(pages, catalog, batches):
                    advance(100 / len(batches))
                    if time.monotonic() > self.deadline:
                        raise TimeoutError
                if is_replay or not order[self.state.chunk - 1].has_click_labels:
                    self.state.replayed_rows += len(pages.labels)
                else:
                    self.state.rows += len(pages.labels)
                is_due = time.monotonic() - self.saved_at >= 60 * self.settings.checkpoint_minutes
                if resumable and is_due and self.group.is_main:
                    self._save_checkpoint()

    def _reset_ids(self) -> None:
        """Ids that remember the last epoch give its labels away, so the network would learn to trust them too much."""
        if self.settings.reset_ids and not self.model.card.warm_started:
            self.model.embeddings.reset(self.model.vocabulary, self.rows, self.settings.seed + self.state.epoch)
            self.group.broadcast(self.model.embeddings.buffers())

    def _choose_steps(self, rows: int) -> Steps:
        """Several ranks exchange as many embeddings as each has used, so their steps have no fixed shape."""
        batch_rows = batch_rows_for(self.settings, self.model.device, rows)
        if self.model.device.type == "cuda" and self.settings.cuda_graphs and self.group.size == 1:
            if has_fixed_step(self.model, *next(self.stream(self.validation[:1]))):
                # Training may stop after its second epoch.
                epochs = 1 if self.model.card.warm_started else min(2, self.settings.epochs)
                return FixedSteps(self.optimizer, batch_rows, epochs * rows)
            log.warning("%s reads values back from the GPU, so its steps are not replayed.", self.model.card.name)
        return Steps(self.optimizer, batch_rows)

    def _validate(self, epoch: int) -> None:
        sums = torch.zeros(2, dtype=torch.float64)
        with self.optimizer.averaged():
            for pages, catalog in self.stream(self.validation[self.group.rank :: self.group.size]):
                logits = self.model.logits(pages, catalog) + pages.time_terms.repeat_interleave(pages.sizes)
                sums[0] += float(F.binary_cross_entropy_with_logits(logits, pages.labels, reduction="sum"))
                sums[1] += len(logits)
        self.group.all_reduce(sums)
        total, rows = sums.tolist()
        loss = total / rows if math.isfinite(total) else None
        # A warm start always keeps its first epoch, since no later run trains on those pages. The gate checks it.
        is_compared = epoch > self.model.card.warm_started
        best = self.state.losses[self.state.kept_epoch] if is_compared else None
        self.state.losses.append(loss)
        if best is None or (loss is not None and loss < best):
            self.state.kept_epoch = epoch
            self.best = {name: value.to("cpu", copy=True) for name, value in self.optimizer.state().items()}

    def _has_checkpoint(self) -> bool:
        readers = torch.tensor(int(is_readable(self.checkpoint)))
        self.group.all_reduce(readers)
        if 0 < readers < self.group.size:
            raise CoclickError(f"Only some ranks can see {self.checkpoint}. Copy it to every host, or delete it.")
        return bool(readers)

    def _save_checkpoint(self) -> None:
        tensors = {f"now/{name}": value for name, value in self.optimizer.state().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        with atomic_write(self.checkpoint) as temporary:
            save_file(tensors, temporary, metadata={"place": self.state.model_dump_json()})
        self.on_checkpoint(self.checkpoint)
        self.saved_at = time.monotonic()

    def _resume(self) -> None:
        with safe_open(self.checkpoint, "pt") as saved:
            self.state = TrainState.model_validate_json(saved.metadata()["place"])
            self.optimizer.restore({name: saved.get_tensor(f"now/{name}") for name in self.optimizer.state()})
            self.best = {name: saved.get_tensor(f"best/{name}").clone() for name in self.optimizer.state()}
        log.info("Resuming %s from its checkpoint in epoch %d", self.model.card.name, self.state.epoch)

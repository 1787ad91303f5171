"""Fitting a model to a folder of samples: epochs until the validation loss stops falling, with checkpoints."""

import itertools
import math
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from coclick.errors import CoclickError
from coclick.training.batches import downsample_negatives, make_batches
from coclick.training.data.build_vocabulary import SampleSummary, build_vocabulary
from coclick.training.data.samples import REPLAYED_ROWS, Chunk, SampleFolder
from coclick.training.data.streaming import Stream
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup
from coclick.training.model import Model, choose_device
from coclick.training.model_card import ModelCard
from coclick.training.optimizer import Optimizer, State
from coclick.utils.checksums import is_readable
from coclick.utils.files import atomic_write
from coclick.utils.progress import log, progress_bar

OPTIMIZER_FILE = "optimiser.safetensors"
CHECKPOINT = "checkpoint.safetensors"

# Small logs get smaller batches, down to a floor, so that an epoch still has about this many steps.
STEPS_WANTED = 500
MIN_BATCH_ROWS = 128


class TrainState(BaseModel):
    """How far a fit has come. An epoch's randomness depends on this alone, so a resumed fit ends the same."""

    epoch: int = 1
    chunk: int = 0
    losses: list[float | None] = []
    kept_epoch: int = 0
    rows: int = 0
    replayed_rows: int = 0


def train(folder: SampleFolder, destination: Path, ranks: ProcessGroup = SINGLE_PROCESS) -> ModelCard:
    """Fit the folder's model, afresh or from its parent, and save it. A checkpoint in `destination` is resumed."""
    started = time.perf_counter()
    if ranks.writes:
        destination.mkdir(parents=True, exist_ok=True)
    optimizer, found = prepare(folder, ranks)
    fit = Trainer(folder, optimizer, found.rows, destination / CHECKPOINT)
    fit.run()

    model, place = optimizer.model, fit.place
    facts = {"validation_losses": place.losses, **place.model_dump(include={"kept_epoch", "rows", "replayed_rows"})}
    model.card = model.card.model_copy(update={**facts, "seconds": time.perf_counter() - started})
    if ranks.writes:
        with atomic_write(destination / OPTIMIZER_FILE) as draft:
            save_file(optimizer.adam_state(), draft)
        with optimizer.averaged():
            model.save(destination)
        fit.checkpoint.unlink(missing_ok=True)
    return model.card


def prepare(folder: SampleFolder, ranks: ProcessGroup = SINGLE_PROCESS) -> tuple[Optimizer, SampleSummary]:
    manifest, learned = folder.manifest, folder.manifest.split.learned
    device = choose_device(manifest.training.device)
    parent = folder.root / manifest.parent if manifest.parent else None
    # Freeing one large block teaches glibc to keep a step's memory for the next, and not fault it in afresh.
    torch.empty(31 << 20, dtype=torch.uint8)
    earlier = Model.load(parent) if parent else None
    found = build_vocabulary(folder, learned, earlier.vocabulary if earlier else None)
    card = ModelCard(
        name=manifest.model,
        training=manifest.training,
        features=manifest.features,
        days=sorted({chunk.day.day for chunk in folder.chunks(learned)}),
        fresh_on=earlier.card.fresh_on if earlier else manifest.days[-1].day,
        seen_until=learned.end,
        has_candidates=found.has_candidates or bool(earlier and earlier.card.has_candidates),
        reference_position=found.top_position,
        warm_started=earlier is not None,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(manifest.training.seed)
        model = Model(card, found.vocabulary)
    if earlier:
        model.network.load_state_dict(earlier.network.state_dict())
        model.network.level.sub_(manifest.base_rates.days.get(earlier.card.days[-1], 0))
        model.embeddings.inherit(earlier.embeddings, earlier.vocabulary, model.vocabulary)
    else:
        model.network.level.fill_(math.log((found.clicks + 1) / (found.rows - found.clicks + 1)))
    optimizer = Optimizer(model.to(device), ranks)
    # Without its optimiser's state, a warm start only takes a few steps longer to settle.
    if parent and is_readable(parent / OPTIMIZER_FILE):
        optimizer.restore(load_file(parent / OPTIMIZER_FILE))
    # Processors of different makes draw slightly different weights from one seed.
    ranks.copy_from_first(optimizer.state().values())
    return optimizer, found


def plan_epochs(folder: SampleFolder, is_warm: bool) -> list[list[Chunk]]:
    """The chunks of each epoch. A warm start goes over its new pages once, and then over some earlier ones.

    On dense logs one pass leaves a model well behind one trained afresh for several epochs, and replay makes that up.
    """
    settings, split = folder.manifest.training, folder.manifest.split
    if not is_warm:
        return [folder.chunks(split.training)] * settings.epochs
    epochs, earlier = [folder.chunks(split.training)], folder.chunks(split.earlier)
    if folder.manifest.replays and earlier:
        order = np.random.default_rng([settings.seed, folder.manifest.days[-1].day.toordinal()]).permutation(
            len(earlier)
        )
        enough = np.searchsorted(np.cumsum([earlier[number].rows for number in order]), REPLAYED_ROWS) + 1
        epochs.append([earlier[number] for number in sorted(order[:enough])])
    return epochs


class Trainer:
    def __init__(self, folder: SampleFolder, optimizer: Optimizer, rows: int, checkpoint: Path) -> None:
        self.optimizer, self.model, self.settings = optimizer, optimizer.model, optimizer.settings
        self.ranks, self.stream = optimizer.group, Stream(folder, self.model)
        self.epochs = plan_epochs(folder, self.model.card.warm_started)
        self.validation = folder.chunks(folder.manifest.split.validation)
        self.batch_rows = min(self.settings.batch_rows, max(MIN_BATCH_ROWS, rows // STEPS_WANTED))
        self.checkpoint, self.saved_at = checkpoint, time.monotonic()
        self.place = TrainState()
        self.best: State = {}

    def run(self) -> None:
        if self._has_checkpoint():
            self._resume()
        else:
            self._judge_epoch(0)
        while self.place.epoch <= len(self.epochs) and self.place.kept_epoch == self.place.epoch - 1:
            description = f"Training {self.model.card.name}, epoch {self.place.epoch}"
            self.learn(self.epochs[self.place.epoch - 1], description, resumable=True)
            self._judge_epoch(self.place.epoch)
            self.place.epoch, self.place.chunk = self.place.epoch + 1, 0
        self.optimizer.restore(self.best)
        # The validation pages have done their work, and are the newest that the model may see.
        self.place.epoch = 0
        self.learn(self.validation, f"Training {self.model.card.name} on the newest pages")

    def learn(self, chunks: list[Chunk], description: str, resumable: bool = False) -> None:
        """One pass. Days go in order, so the newest are learned last; within a day, everything is shuffled."""
        seed = [self.settings.seed, self.place.epoch]
        random = np.random.default_rng(seed)
        days = (list(day) for _, day in itertools.groupby(chunks, key=lambda chunk: chunk.day.day))
        order = [day[place] for day in days for place in random.permutation(len(day))]
        with progress_bar(description, 100 * len(order)) as advance:
            advance(100 * self.place.chunk)
            for pages, catalog in self.stream(order[self.place.chunk :]):
                self.place.chunk += 1
                random = np.random.default_rng([*seed, self.place.chunk])
                torch.manual_seed(int(random.integers(2**62)) + self.ranks.own)  # for dropout
                if self.settings.negatives < 1:
                    pages = downsample_negatives(pages, self.settings.negatives, random)
                batches = make_batches(pages, self.batch_rows, random)
                for chosen in batches:
                    own = self.ranks.share(chosen)
                    self.optimizer.step(self.model.batch(pages, own if len(own) else chosen, catalog), len(own) > 0)
                    advance(100 / len(batches))
                if self.model.card.warm_started and self.place.epoch > 1:
                    self.place.replayed_rows += len(pages.labels)
                else:
                    self.place.rows += len(pages.labels)
                is_due = time.monotonic() - self.saved_at >= 60 * self.settings.checkpoint_minutes
                if resumable and is_due and self.ranks.writes:
                    self._save_checkpoint()

    def _judge_epoch(self, epoch: int) -> None:
        sums = torch.zeros(2, dtype=torch.float64)
        with self.optimizer.averaged():
            for pages, catalog in self.stream(self.validation[self.ranks.own :: self.ranks.count]):
                logits = self.model.logits(pages, catalog) + pages.time_terms.repeat_interleave(pages.sizes)
                sums[0] += float(F.binary_cross_entropy_with_logits(logits, pages.labels, reduction="sum"))
                sums[1] += len(logits)
        self.ranks.add_up(sums)
        total, rows = sums.tolist()
        loss = total / rows if math.isfinite(total) else None
        # A warm start always takes its new pages, which no later one would. The gate judges the result.
        is_compared = epoch > self.model.card.warm_started
        best = self.place.losses[self.place.kept_epoch] if is_compared else None
        self.place.losses.append(loss)
        if best is None or (loss is not None and loss < best):
            self.place.kept_epoch = epoch
            self.best = {name: value.to("cpu", copy=True) for name, value in self.optimizer.state().items()}

    def _has_checkpoint(self) -> bool:
        finders = torch.tensor(int(is_readable(self.checkpoint)))
        self.ranks.add_up(finders)
        if 0 < finders < self.ranks.count:
            raise CoclickError(f"Only some ranks can see {self.checkpoint}. Copy it to every host, or delete it.")
        return bool(finders)

    def _save_checkpoint(self) -> None:
        tensors = {f"now/{name}": value for name, value in self.optimizer.state().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        with atomic_write(self.checkpoint) as draft:
            save_file(tensors, draft, metadata={"place": self.place.model_dump_json()})
        self.saved_at = time.monotonic()

    def _resume(self) -> None:
        with safe_open(self.checkpoint, "pt") as saved:
            self.place = TrainState.model_validate_json(saved.metadata()["place"])
            self.optimizer.restore({name: saved.get_tensor(f"now/{name}") for name in self.optimizer.state()})
            self.best = {name: saved.get_tensor(f"best/{name}").clone() for name in self.optimizer.state()}
        log.info("Resuming %s from its checkpoint in epoch %d", self.model.card.name, self.place.epoch)

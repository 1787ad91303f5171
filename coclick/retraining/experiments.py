"""Running the papers' studies on a home's samples. The live release is not affected."""

import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coclick.checks.calendar import built_days
from coclick.engines.duckdb import connect
from coclick.errors import CoclickError
from coclick.model_inputs import ITEM_CTR, MODEL_INPUTS, ONLINE_MODELS
from coclick.retraining.sample_export import export_samples
from coclick.settings import Settings
from coclick.settings.learning import Variant
from coclick.spec.queries import literal, query_text
from coclick.storage.home_files import home_files
from coclick.storage.lake import Lake
from coclick.storage.records import now
from coclick.training.data.samples import ITEM_LISTS, SampleFolder
from coclick.training.data.splitting import CannotSplit
from coclick.utils.checksums import is_readable
from coclick.utils.numbered_ids import number_ids
from coclick.utils.progress import track
from coclick.utils.scratch import scratch_folder
from coclick.utils.times import shifted

if TYPE_CHECKING:
    from coclick.training.evaluation.studies import StudyRunner

EARLIER_PAGES = 5
EARLIER_PAGE_ITEMS = 30


def run_experiment(settings: Settings, studies: Sequence[str], models: Sequence[str], seeds: int) -> dict[str, Any]:
    """Run the given studies and compare the given models (every study if neither is given), and save the results."""
    from coclick.training.evaluation.studies import STUDIES, StudyRunner

    require_known("study", studies, STUDIES)
    require_known("model", models, [*trainable_models(settings), ITEM_CTR])
    selected: dict[str, Mapping[str, Variant | None]] = {
        name: STUDIES[name] for name in studies or (() if models else STUDIES)
    }
    if models:
        selected["models"] = {name: None if name == ITEM_CTR else settings.training.variant(name) for name in models}
    models_used = {variant.model for study in selected.values() for variant in study.values() if variant}
    with _scratch_samples(settings, models_used) as folder:
        runner = StudyRunner(folder, seeds)
        results = experiment_record(settings, runner, {name: runner.study(each) for name, each in selected.items()})
    save_experiment(settings, results)
    return results


def experiment_record(settings: Settings, runner: StudyRunner, studies: dict[str, Any]) -> dict[str, Any]:
    """`settings` in it has what the samples depend on. Each row of a study has its own model's settings."""
    manifest = runner.folder.manifest
    sections: dict[str, Any] = {"timezone": True, "graph": True, "features": True, "training": {"days", "evict_days"}}
    return {
        "ran_at": now().isoformat(timespec="seconds"),
        "version": version("coclick"),
        "seeds": runner.seeds,
        "freshness": settings.features.freshness,
        "days": [str(each.day) for each in manifest.days],
        "settings": settings.model_dump(mode="json", include=sections)
        | manifest.model_dump(mode="json", include={"inputs", "outcomes"}),
        "holdout": runner.holdout.describe(),
        "baseline": runner.baseline(),
        "studies": studies,
    }


def save_experiment(settings: Settings, results: dict[str, Any]) -> None:
    path = settings.home / "experiments" / f"{now():%Y%m%dT%H%M%S%f}.json"
    home_files(settings).write(path, json.dumps(results, indent=2).encode())


def trainable_models(settings: Settings) -> list[str]:
    return [*MODEL_INPUTS, *settings.training.variants]


def save_samples(settings: Settings, destination: Path, model: str) -> None:
    """Export the sample folder that an experiment would train the model on."""
    require_known("model", [model], trainable_models(settings))
    if destination.exists():
        raise CoclickError(f"{destination} already exists. Name a new folder.")
    variant = settings.training.variant(model)
    with _scratch_samples(settings, [variant.model]) as folder:
        folder.for_variant(variant).save()
        shutil.copytree(folder.root, destination)


def saved_experiments(settings: Settings) -> list[dict[str, Any]]:
    """Oldest first."""
    paths = home_files(settings).pull(settings.home / "experiments")
    return [json.loads(path.read_bytes()) for path in paths if path.suffix == ".json" and is_readable(path)]


def experiment_folder(lake: Lake, days: list[date], root: Path, with_earlier_pages: bool) -> SampleFolder:
    """A folder of samples whose holdout is the last day, capped at a fifth of all pages."""
    try:
        folder = export_samples(lake, days, root, "dnn", seen=lake.settings.start_of(days[-1]), share=1)
    except CannotSplit as reason:
        raise CoclickError(f"There is too little data for an experiment: {reason}. Add more logs.") from None
    for day in track(folder.manifest.days if with_earlier_pages else [], "Adding earlier pages"):
        for name in day.samples:
            _add_earlier_pages(lake, day.day, root / name)
    return folder


def require_samples(settings: Settings) -> tuple[Lake, list[date]]:
    lake, days = built_days(settings, "samples")
    if not days:
        raise CoclickError("There are no samples yet. Build them with `coclick run --until features`.")
    return lake, days


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise CoclickError(f"There is no {kind} {name!r}. Choose from {', '.join(known)}.")


@contextmanager
def _scratch_samples(settings: Settings, models: Iterable[str]) -> Iterator[SampleFolder]:
    lake, days = require_samples(settings)
    with scratch_folder(settings.home) as root:
        yield experiment_folder(lake, days, root / "samples", not set(models) <= set(ONLINE_MODELS))


def _add_earlier_pages(lake: Lake, day: date, samples: Path) -> None:
    settings, draft = lake.settings, samples.with_suffix(".tmp")
    with connect(settings) as engine:
        engine.expose("samples", "samples", [samples])
        for table in ("pages", "behaviour"):
            lake.expose(engine, table, shifted(day, range(-settings.graph.days, 1)))
        engine.run(
            f"COPY ({query_text('experiments/earlier_pages')}) TO {literal(draft)} "
            f"(FORMAT parquet, ROW_GROUP_SIZE {lake.catalog.row_group_rows('samples')})",
            day=day,
            day_start=settings.start_of(day),
            freshness=settings.features.freshness,
            pages=EARLIER_PAGES,
            page_items=EARLIER_PAGE_ITEMS,
        )
    samples.unlink()  # only the hard link, not the lake's file
    number_ids(draft, samples, ITEM_LISTS)
    draft.unlink()

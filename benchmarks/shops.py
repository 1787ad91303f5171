"""The simulated shops that the benchmarks train on. Each is built once, and kept under benchmarks/results/."""

import shutil
import subprocess
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.onboarding.simulation import Shop
from coclick.pipeline import steps
from coclick.pipeline.plan import Plan
from coclick.retraining.sample_export import export_samples
from coclick.settings import SETTINGS_FILE, Settings
from coclick.spec.tables import TABLES
from coclick.training.data.samples import ITEM_LISTS, Period, SampleFolder
from coclick.training.evaluation.holdout import Holdout
from coclick.utils.digest import digest
from coclick.utils.numbered_ids import number_ids
from tests.support.samples import read_with_text_ids

RESULTS = Path(__file__).with_name("results")

LARGE = Shop(items=200_000, users=25_000, pages_per_day=120_000, candidates=60, days=7)
SMALL = Shop(items=20_000, users=6000, pages_per_day=30_000, candidates=60, days=10)


def built_home(shop: Shop, candidate_days: int | None = None) -> Settings:
    """A home with the shop's tables. Days that only build up history can do without their candidates."""
    home = RESULTS / "homes" / digest(repr(shop), candidate_days)
    if not (home / SETTINGS_FILE).exists():
        shop.write(home / "logs", date(2026, 3, 31))
        for path in sorted(home.glob("logs/candidates/*"))[: -(candidate_days or shop.days)]:
            path.unlink()
        (home / SETTINGS_FILE).touch()
    settings = Settings.load(home)
    Plan(settings, until="features").run()
    return settings


def last_days(settings: Settings, count: int) -> SampleFolder:
    lake, days = steps.built_days(settings, "samples")
    return export_samples(lake, days[-count:], settings.home / f"last-{count}", "din")


def day_holdout(settings: Settings, day: date) -> Holdout:
    """A holdout of all the pages of `day`, which must be the last day built."""
    lake, days = steps.built_days(settings, "samples")
    folder = export_samples(lake, days, settings.home / "scored", "dnn", seen=settings.start_of(day), share=1)
    start, end = settings.start_of(day), settings.end_of(day)
    periods = {
        "validation": Period(start=start - timedelta(days=1), end=start),
        "holdout": Period(start=start, end=end),
    }
    folder.manifest.split = folder.manifest.split.model_copy(update=periods)
    return Holdout(folder)


def checkout(commit: str) -> Path:
    """The source as it was at an earlier commit."""
    if not (folder := RESULTS / commit).exists():
        archive = RESULTS / f"{commit}.tar"
        subprocess.run(["git", "archive", "--output", archive, commit], cwd=RESULTS.parents[1], check=True)
        shutil.unpack_archive(archive, folder, filter="data")
    return folder


def rewritten_copy(folder: SampleFolder, name: str, files: str, change: Callable[[pa.Table], pa.Table]) -> SampleFolder:
    """A copy of the folder in which the files that match a pattern are changed."""
    root = folder.root.with_name(f"{folder.root.name}-{name}")
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(folder.root, root)
    for path in root.glob(files):
        pq.write_table(change(read_with_text_ids(path)), path, row_group_size=TABLES["samples"].row_group_rows)
        if path.name.startswith("samples"):
            number_ids(as_text := path.rename(path.with_suffix(".tmp")), path, ITEM_LISTS)
            as_text.unlink()
    return SampleFolder.open(root)

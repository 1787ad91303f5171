"""What a run does about damaged files that neither ingest, the builder nor the release manager makes again."""

import shutil

from coclick.ingest.restoring import INGESTED
from coclick.online.layout import model_folder
from coclick.pipeline.retraining import runs_of, samples_folder
from coclick.progress import log
from coclick.storage.checksums import is_readable
from coclick.storage.lake import Lake
from coclick.storage.records import TrainingRun
from coclick.training.card import CARD, VOCABULARY, WEIGHTS
from coclick.training.samples import SampleFolder


def lake_damage(lake: Lake) -> str | None:
    """In words, with the way out."""
    if not lake.damaged:
        return None
    table, day = min(lake.damaged, key=lambda key: (key[0] not in INGESTED, key))
    others = f", and {len(lake.damaged) - 1} more partitions are" if len(lake.damaged) > 1 else ""
    return f"The lake's {table} of {day} are missing or damaged{others}. {lake.remedy(table, day)}"


def drop_damaged_tables(lake: Lake) -> None:
    """After a build, those that are still damaged are of days too old to be built again, and nothing reads them."""
    if old := [lake.partitions[table][day] for table, day in lake.damaged if table not in INGESTED]:
        lake.drop(old)


def discard_damaged_runs(lake: Lake) -> None:
    """A run that is not live yet is simply done again. The caller holds the gate's lock."""
    for run in runs_of(lake, TrainingRun.state.in_(["trained", "passed"])):
        model, samples = model_folder(lake.settings, run.id), samples_folder(lake.settings, run)
        is_sound = all(is_readable(model / name) for name in (CARD, VOCABULARY, WEIGHTS))
        if not is_sound or (run.state == "trained" and not SampleFolder.is_sound(samples)):
            log.warning("The files of %s are missing or damaged, so it will be trained again.", run.id)
            with lake.ledger.transaction() as session:
                session.delete(run)
            for folder in (model, samples):
                shutil.rmtree(folder, ignore_errors=True)

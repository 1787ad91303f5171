"""Training whose checkpoints and result are kept in object storage, so that any host can resume it."""

import shutil
from collections.abc import Callable
from pathlib import Path

from coclick.training.data.samples import SampleFolder
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup
from coclick.training.model_card import CARD, CHECKPOINT, ModelCard
from coclick.training.trainer import train
from coclick.utils.mirror import Mirror, local_files


def train_stored(
    samples: SampleFolder,
    model: Mirror,
    group: ProcessGroup = SINGLE_PROCESS,
    before_upload: Callable[[], None] = lambda: None,
) -> ModelCard:
    def upload(*paths: Path) -> None:
        before_upload()
        model.upload(paths)

    checkpoint, card = model.folder / CHECKPOINT, model.folder / CARD
    if model.url:
        shutil.rmtree(model.folder, ignore_errors=True)  # another host may have exported the samples again since
        model.pull(model.folder, only=[checkpoint])
    result = train(samples, model.folder, group, on_checkpoint=upload)
    if group.is_main:
        upload(*local_files(model.folder) - {card})
        upload(card)  # it marks the model as complete
        model.remove(checkpoint)
    return result

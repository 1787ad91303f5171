"""Fitting a run's model to its samples: in this process, or through `training.launcher`."""

import shlex
import subprocess
from functools import partial

from coclick.errors import CoclickError
from coclick.retraining.run_files import RunFiles
from coclick.storage.locks import exclusive_on_disk, require_locks
from coclick.training.data.samples import SampleFolder
from coclick.training.model_card import CARD, ModelCard
from coclick.utils.mirror import local_files


def fit(files: RunFiles) -> ModelCard:
    if (settings := files.settings).training.launcher:
        return _launch(files)
    from coclick.training.stored_training import train_stored  # torch takes seconds to import

    folder = SampleFolder.open(files.samples.folder)
    # A resumed run keeps its samples, but uses the current device settings, which may be the fix.
    current = settings.training.model_dump(include={"device", "cuda_graphs"})
    folder.manifest.training = folder.manifest.training.model_copy(update=current)
    # One model uses every core, so two at once would only be slower.
    with exclusive_on_disk(settings, "training"):
        return train_stored(folder, files.model, before_upload=partial(require_locks, settings))


def _launch(files: RunFiles) -> ModelCard:
    settings, model = files.settings, files.model
    command, uses_urls = settings.training.launcher, "{model_url}" in " ".join(settings.training.launcher)
    if uses_urls and not settings.is_stateless:
        raise CoclickError("training.launcher has {model_url}, which needs `database` and both [storage] settings.")
    for name, mirror in {"samples": files.samples, "model": model}.items():
        command = [
            each.replace(f"{{{name}}}", str(mirror.folder)).replace(f"{{{name}_url}}", str(mirror.url))
            for each in command
        ]
    model.folder.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run(command, cwd=settings.home, stdin=subprocess.DEVNULL, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error.strerror if isinstance(error, OSError) else f"exit status {error.returncode}"
        raise CoclickError(
            f"training.launcher failed ({cause}): {shlex.quote(command[0])}. Fix it, and run again."
        ) from None
    if uses_urls:
        model.pull(model.folder, only=[model.folder / CARD])
    else:
        require_locks(settings)
        model.upload(local_files(model.folder))
    if not (model.folder / CARD).exists():
        raise CoclickError(f"training.launcher left no model in {model.folder}. It must copy {{model}} back there.")
    return ModelCard.load(model.folder)

"""Where a task runs its step. Each runner returns the outcome that `coclick step` prints."""

import json
import logging
import os
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

# The home's own files, as JSON, for a step that cannot see its folder.
FILES_VARIABLE = "COCLICK_HOME_FILES"
OUTCOME_START = '{"step": '
STOP_SECONDS = 20

log = logging.getLogger("airflow.task")


@dataclass(frozen=True)
class Step:
    name: str
    home: Path
    options: dict[str, Any]
    secrets: dict[str, str] = field(repr=False)  # as variables

    @property
    def arguments(self) -> list[str]:
        flags = {f"--{name.replace('_', '-')}": value for name, value in self.options.items() if value}
        return ["step", self.name, *(flag if value is True else f"{flag}={value}" for flag, value in flags.items())]

    def variables_with_files(self) -> dict[str, str]:
        """With the worker's own COCLICK_ variables, which the DAGs were read with."""
        paths = [self.home / "coclick.toml", *self.home.glob("features/[!.]*.sql")]
        files = {path.relative_to(self.home).as_posix(): path.read_text(encoding="utf-8-sig") for path in paths}
        inherited = {name: value for name, value in os.environ.items() if name.startswith("COCLICK_")}
        inherited.pop("COCLICK_EXTRA_SETTINGS", None)  # a path on this host
        return inherited | self.secrets | {FILES_VARIABLE: json.dumps(files)}


class Runner(ABC):
    @abstractmethod
    def run(self, step: Step) -> dict[str, Any]: ...


class InProcess(Runner):
    """In the task's process, which needs Coclick installed beside Airflow."""

    def run(self, step: Step) -> dict[str, Any]:
        os.environ.update(step.secrets)
        return import_module("coclick.pipeline.single_step").run_step(step.name, step.home, **step.options)


class Command(Runner):
    """Through the `coclick` of another environment. With `empty_disk`, each step gets a new folder for its home."""

    def __init__(self, command: str | Path | Sequence[str] = "coclick", empty_disk: bool = False) -> None:
        self.command = [str(command)] if isinstance(command, str | Path) else list(map(str, command))
        self.empty_disk = empty_disk

    def run(self, step: Step) -> dict[str, Any]:
        if not self.empty_disk:
            return _run_process([*self.command, *step.arguments, f"--home={step.home}"], step.secrets)
        with tempfile.TemporaryDirectory(prefix="coclick-") as disk:
            return _run_process([*self.command, *step.arguments], step.variables_with_files() | {"TMPDIR": disk})


class Docker(Runner):
    """In a new container, through the `docker` command. `options` go to `docker run`, and `gpus` only for training."""

    def __init__(self, image: str, options: Sequence[str] = (), gpus: int | str = 0) -> None:
        self.image, self.options, self.gpus = image, list(options), gpus

    def run(self, step: Step) -> dict[str, Any]:
        variables = step.variables_with_files()
        # Only the names, since any user of the host can read a command line.
        options = [f"--env={name}" for name in variables] + self.options
        options += [f"--gpus={self.gpus}"] if self.gpus and step.name == "train" else []
        return _run_process(
            ["docker", "run", "--rm", "--init", *options, self.image, "coclick", *step.arguments], variables
        )


class Kubernetes(Runner):
    """In a new pod. `options` go to KubernetesPodOperator, and `gpus` and `training` apply only to training."""

    def __init__(self, image: str, gpus: int = 0, training: Mapping[str, Any] | None = None, **options: Any) -> None:
        self.image, self.gpus, self.training, self.options = image, gpus, dict(training or {}), options

    def run(self, step: Step) -> dict[str, Any]:
        from .pods import run_pod

        is_training = step.name == "train"
        options = {"image": self.image, **self.options, **(self.training if is_training else {})}
        return run_pod(step, options, self.gpus if is_training else 0)


def parse_outcome(line: str) -> dict[str, Any] | None:
    _, start, rest = line.partition(OUTCOME_START)
    try:
        outcome = json.loads(start + rest)
    except ValueError:
        return None
    return outcome if "status" in outcome else None


def crashed(cause: str) -> dict[str, Any]:
    return {"status": "crashed", "error": f"The step ended without an outcome: {cause}"}


def _run_process(command: list[str], variables: dict[str, str]) -> dict[str, Any]:
    # Airflow's own secrets and packages are not for the other environment.
    private = ("AIRFLOW", "_AIRFLOW", "PYTHONPATH", "PYTHONHOME")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(private)} | variables
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    outcome = None
    with subprocess.Popen(command, env=environment, encoding="utf-8", errors="replace", **pipes) as process:
        try:
            for line in process.stdout or ():
                if parsed := parse_outcome(line):
                    outcome = parsed
                else:
                    log.info("%s", line.rstrip())
        except BaseException:  # a timeout, or the task was stopped
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            finally:
                process.kill()
            raise
    return outcome or crashed(f"exit status {process.returncode}")

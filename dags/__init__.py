"""Airflow DAGs: ingest, features and retrain, each triggered by an asset that the previous one updates.

This package needs only Airflow 3.0 and Python 3.11, and works under any name, so that a managed service can load it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .runners import Command, Docker, InProcess, Kubernetes, Runner

__all__ = ["Command", "Docker", "InProcess", "Kubernetes", "load"]


def load(
    home: str | Path,
    name: str = "coclick",
    runner: Runner | str | Path | Sequence[str] | None = None,
    connections: Mapping[str, str] | None = None,
) -> tuple[Any, Any, Any]:
    """A home's ingest, features and retrain DAGs. Its release and rollback DAGs register themselves.

    `name` begins the ids of its DAGs and assets. `runner` runs each step, by default in the task's own process; a path
    is short for Command(path). `connections` gives the id of an Airflow Connection for each setting that is a secret.
    """
    from .features import features_dag
    from .ingest import ingest_dag
    from .pipeline import Pipeline
    from .release import release_dag, rollback_dag
    from .retrain import retrain_dag

    runner = InProcess() if runner is None else runner if isinstance(runner, Runner) else Command(runner)
    pipeline = Pipeline(Path(home).expanduser().absolute(), name, runner, dict(connections or {}))
    release_dag(pipeline)
    rollback_dag(pipeline)
    return ingest_dag(pipeline), features_dag(pipeline), retrain_dag(pipeline)

"""Airflow DAGs: ingest, features and retrain, each triggered by an asset that the previous one updates."""

import os
from typing import Any


def load(home: str) -> tuple[Any, Any, Any]:
    """The three DAGs of a home, for a file in Airflow's DAG folder. `coclick_release` registers itself."""
    os.environ["COCLICK_HOME"] = home
    from coclick.dags import features, ingest, release, retrain  # noqa: F401

    return ingest.DAG, features.DAG, retrain.DAG

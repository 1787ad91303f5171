"""Airflow DAGs: ingest, features and retrain, each started by the asset that the one before it updates."""

import os
from typing import Any


def load(home: str) -> tuple[Any, Any, Any]:
    """The three DAGs of a home, for a file in Airflow's own DAG folder."""
    os.environ["COCLICK_HOME"] = home
    from coclick.dags import features, ingest, retrain

    return ingest.DAG, features.DAG, retrain.DAG

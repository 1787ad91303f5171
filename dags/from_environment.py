"""Where this folder is Airflow's DAG folder, the DAGs of the home that COCLICK_HOME names."""

import os

if home := os.environ.get("COCLICK_HOME"):
    from coclick.dags import load

    ingest, features, retrain = load(home)

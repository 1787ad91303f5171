"""Airflow DAGs: ingest, features and retrain, each started by the asset that the one before it updates."""

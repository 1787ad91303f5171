"""Training: a folder of samples in, a model folder out. It needs no Airflow, Feast or DuckDB."""

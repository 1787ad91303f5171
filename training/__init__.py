"""Training: a folder of samples in, a model folder out. It needs no Airflow, Feast or DuckDB."""

import os

from coclick.utils import resources

# By default PyTorch's threads spin for milliseconds while they wait for each other. Next to any busy process,
# such as Airflow's scheduler or a second model, that makes training many times slower. Set before torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "300")
# PyTorch and Arrow would start a thread for each of the machine's cores, ignoring a container's CPU quota.
if resources.cores() < (os.cpu_count() or 1):
    os.environ.setdefault("OMP_NUM_THREADS", str(resources.cores()))

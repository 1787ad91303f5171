"""`python -m benchmarks.day.usual HOME DAY TRAIN_START HOLDOUT_START HOLDOUT_END` runs a day and prints its results."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path

seconds: dict[str, float] = {}


@contextmanager
def timed(stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - started, 1)


home, day = Path(sys.argv[1]), date.fromisoformat(sys.argv[2])
train_start, holdout_start, holdout_end = map(datetime.fromisoformat, sys.argv[3:6])

with timed("imports"):
    from benchmarks.day.usual import checks, model, store, tables
with timed("read and check"):
    logs = tables.read_logs(home, day)
    checks.check(logs)
with timed("store"):
    tables.store_day(home, day, logs)
    del logs
with timed("graph"):
    tables.build(home, day, "neighbors")
with timed("features"):
    for table in ("item_features", "user_features"):
        tables.build(home, day, table)
with timed("get_historical_features"):
    features = store.apply(home)
    pages, rows = store.training_set(features, tables.labelled_rows(home, day, train_start, holdout_end))
with timed("materialize"):
    store.materialize(features, day)
with timed("train"):
    training, holdout = model.encode(home, pages, rows, holdout_start)
    live, new = model.train(home, training)
with timed("validate"):
    metrics = model.validate(home, live, new, holdout)
sizes = {"rows": len(training["label"]), "holdout_rows": len(holdout["label"])}
print("\n" + json.dumps({"stages": seconds, **sizes, **metrics}))

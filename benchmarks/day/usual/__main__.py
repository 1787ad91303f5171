"""`python -m benchmarks.day.usual HOME DAY LEARN_FROM HOLD_FROM HOLD_UNTIL` does one day, and prints what it found."""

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
learn_from, hold_from, hold_until = map(datetime.fromisoformat, sys.argv[3:6])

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
    pages, rows = store.training_set(features, tables.labelled_rows(home, day, learn_from, hold_until))
with timed("materialize"):
    store.materialize(features, day)
with timed("train"):
    learned, held = model.encode(home, pages, rows, hold_from)
    live, new = model.train(home, learned)
with timed("validate"):
    found = model.validate(home, live, new, held)
print(
    "\n" + json.dumps({"stages": seconds, "rows": len(learned["label"]), "holdout_rows": len(held["label"]), **found})
)

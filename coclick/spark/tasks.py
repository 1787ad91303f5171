"""Running Python on the executors."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import cloudpickle

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spark.session import spark_session

Item = TypeVar("Item")
Result = TypeVar("Result")


def spread(settings: Settings, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`, with a task for each item. Results come to the driver, so they must be small.

    Spark may run a task twice. A failure that the user can mend is raised here, and is not tried again.
    """
    work = list(items)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in batches for number in batch["id"].to_pylist()):
            try:
                outcome: Any = function(work[number])
            except CoclickError as error:
                outcome = error
            yield pa.record_batch({"outcome": [cloudpickle.dumps(outcome)]})

    if not work:
        return []
    with spark_session(settings) as spark:
        rows = spark.range(0, len(work), 1, len(work)).mapInArrow(run, "outcome BINARY").collect()
    outcomes = [cloudpickle.loads(row.outcome) for row in rows]
    for outcome in outcomes:
        if isinstance(outcome, CoclickError):
            raise outcome
    return outcomes

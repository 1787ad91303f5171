"""Running Python on the executors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle

from coclick.engines.spark.session import spark_session
from coclick.settings import Settings


def map_on_executors(settings: Settings, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Like `map`, with a task for each item. Spark may run one twice. The results must be small."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            results = [cloudpickle.dumps(work(items[number])) for number in batch["id"].to_pylist()]
            yield pa.record_batch({"result": results})

    # Spark Connect has no RDDs.
    with spark_session(settings) as spark:
        rows = spark.range(0, len(items), 1, len(items)).mapInArrow(run, "result BINARY").collect()
    return [cloudpickle.loads(row.result) for row in rows]

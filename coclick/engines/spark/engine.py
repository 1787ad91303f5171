"""Building tables on Spark. Executors read and write the lake's files, and the driver only handles their paths."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, DataFrameReader, Observation, SparkSession
from pyspark.sql import functions as F
from sqlglot import exp

from coclick.engines.duckdb import Engine
from coclick.engines.spark.dialect import is_ordered
from coclick.engines.spark.session import NOT_SHARED, spark_session
from coclick.engines.spark.translation import spark_type, translate
from coclick.engines.sql import typed_query
from coclick.errors import CoclickError
from coclick.settings import Settings


@dataclass(frozen=True)
class SparkEngine:
    spark: SparkSession
    local: Engine
    views: set[str]

    def expose(self, view: str, table: str, paths: Sequence[Path]) -> None:
        self.local.expose(view, table, paths)
        types = {
            name: spark_type(exp.DataType.build(sql_type, "duckdb"))
            for name, sql_type in self.local.catalog.schema(table).items()
        }
        schema = ", ".join(f"`{name}` {sql_type}" for name, sql_type in {"day": "DATE", **types}.items())
        self._create_view(view, self.spark.read.schema(schema), paths)

    def register(self, view: str, rows: pa.Table) -> None:
        self.local.register(view, rows)
        pq.write_table(rows, path := self.local.scratch / f"{view}.parquet")
        self._create_view(view, self.spark.read, [path])

    def rows(self, query: str, **values: Any) -> list[Any]:
        return list(zip(*(column.to_pylist() for column in self.arrow(query, **values).columns), strict=True))

    def arrow(self, query: str, **values: Any) -> pa.Table:
        return self._frame(query, values).toArrow()

    def copy(self, query: str, table: str, path: Path, /, **values: Any) -> list[Path]:
        folder, observation = path.with_suffix(".parts"), Observation()
        frame = self._frame(typed_query(self.local.catalog.schema(table), query), values)
        # Sorting leaves files of a good size. Other plans can leave hundreds of small ones.
        frame = frame if is_ordered(query) else frame.hint("rebalance")
        # Spark marks provably non-null columns as required, and Arrow cannot combine files that differ in that.
        nullable = [
            f"IF(spark_partition_id() >= 0, `{name}`, NULL) AS `{name}`"
            for name in ("day", *self.local.catalog.schema(table))
        ]
        frame = frame.selectExpr(*nullable).observe(observation, F.count(F.lit(1)).alias("rows"))
        writer = frame.write.option("parquet.block.row.count.limit", self.local.catalog.row_group_rows(table))
        writer.parquet(_url(folder), compression="snappy")
        # Spark numbers its files in the order of their rows.
        parts = sorted(folder.glob("part-*.parquet"), key=lambda part: (len(part.name), part.name))
        rows = {part: pq.read_metadata(part).num_rows for part in parts}
        # An executor that has not mounted the home would silently write to its local disk.
        if not parts or sum(rows.values()) != observation.get["rows"]:
            raise CoclickError(f"Some of the rows that Spark wrote are not in {folder}. {NOT_SHARED}.")
        nonempty = [part for part in parts if rows[part]] or parts[:1]
        paths = [part.rename(path.with_suffix(f".{number:05}.parquet")) for number, part in enumerate(nonempty)]
        shutil.rmtree(folder)
        return paths

    def _frame(self, query: str, values: dict[str, Any]) -> DataFrame:
        return self.spark.sql(translate(query, values))

    def _create_view(self, view: str, reader: DataFrameReader, paths: Sequence[Path]) -> None:
        self.views.add(view)
        # Spark would take `*` and `[` in the home's name as a pattern.
        patterns = [re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", _url(path)) for path in paths]
        reader.parquet(*patterns).createOrReplaceTempView(view)


@contextmanager
def connect_spark(settings: Settings, local: Engine) -> Iterator[SparkEngine]:
    with spark_session(settings) as spark:
        engine = SparkEngine(spark, local, set())
        yield engine
        for view in engine.views:
            spark.catalog.dropTempView(view)


def _url(path: Path) -> str:
    """A bare path would be in the cluster's default file system. Hadoop does not decode percent escapes."""
    return f"file://{path}"

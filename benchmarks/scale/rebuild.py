"""The baselines for the daily graph refresh: a plain full rebuild of the neighbour table, on DuckDB and on Spark.

Each reads the window's `behaviour` files, writes Parquet files into a folder, and returns the seconds taken.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from coclick.engines.duckdb import connect
from coclick.engines.sql import file_literal
from coclick.graph.terms import SEPARATORS, UNSPACED
from coclick.settings import Settings
from coclick.settings.spark import Spark
from coclick.spec.queries import literal

DUCKDB = {
    "terms": "list_distinct(list_filter(regexp_split_to_array("
    rf"regexp_replace(lower(query), '{UNSPACED}', ' \1 ', 'g'), '{SEPARATORS}'), lambda term: term <> ''))",
    "size": "len",
    "list": "list_value",
    "unnest": "unnest",
}
SPARK = {
    "terms": "array_distinct(array_remove(split("
    f"regexp_replace(lower(query), r'{UNSPACED.replace('p{', 'p{Is')}', ' $1 '), r'{SEPARATORS}'), ''))",
    "size": "size",
    "list": "array",
    "unnest": "explode",
}
# Spark's default of 200 is for a cluster.
SPARK_TUNING = {"spark.sql.shuffle.partitions": "16"}


def on_duckdb(click_files: Sequence[Path], out_folder: Path, settings: Settings) -> float:
    out_folder.mkdir(parents=True, exist_ok=True)
    with connect(settings) as engine:
        start = time.perf_counter()
        engine.run(f"CREATE VIEW behaviour AS FROM read_parquet([{', '.join(map(file_literal, click_files))}])")
        engine.run(f"COPY ({_query(DUCKDB, settings)}) TO {literal(out_folder / 'neighbors.parquet')}")
        return time.perf_counter() - start


def on_spark(click_files: Sequence[Path], out_folder: Path, settings: Settings) -> float:
    """On `local[2]`. Starting Spark, and its first query, are not counted."""
    from coclick.engines.spark.session import spark_session

    with spark_session(settings.model_copy(update={"spark": Spark(master="local[2]", conf=SPARK_TUNING)})) as spark:
        spark.read.parquet(str(click_files[0])).limit(1).collect()
        start = time.perf_counter()
        spark.read.parquet(*map(str, click_files)).createOrReplaceTempView("behaviour")
        spark.sql(_query(SPARK, settings)).write.mode("overwrite").parquet(str(out_folder))
        return time.perf_counter() - start


def _query(dialect: dict[str, str], settings: Settings) -> str:
    graph = settings.graph
    earlier = ", ".join(f"lag(item_id, {back}) OVER in_session" for back in range(1, graph.window + 1))
    return (Path(__file__).with_suffix(".sql").read_text()).format(
        **dialect,
        **graph.model_dump(),
        earlier_items=f"{dialect['list']}({earlier})",
    )

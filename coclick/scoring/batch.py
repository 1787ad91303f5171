"""Scoring a file of requests, as the servers would now."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from coclick.engines.duckdb import connect
from coclick.engines.sql import file_literal
from coclick.errors import BadRequest, CoclickError
from coclick.release.manifest import Release
from coclick.scoring.request_file import FileRequest, RequestFile
from coclick.serving.client import Client
from coclick.serving.loaded_release import open_live_release
from coclick.settings import Settings
from coclick.settings.serving import Serving
from coclick.spec.features import CLICK
from coclick.tables.query import require_output, write_rows
from coclick.utils import resources
from coclick.utils.prefetch import results_in_order
from coclick.utils.progress import log, progress_bar

BATCH_REQUESTS = 500
# A worker loads the release for itself, which a small file does not repay.
MIN_PARALLEL_REQUESTS, MAX_WORKERS = 10_000, 8
_scorer: Scorer  # a worker's


class Scorer:
    """It logs no request, so parity checks and A/B tests see only the servers'. A worker gets a copy."""

    def __init__(self, settings: Settings, release: Release, model: str) -> None:
        self.settings = settings.model_copy(update={"serving": Serving(parity_sample=0)})
        outcomes = release.settings.outcomes if release.settings else []
        self.model, self.heads = model, [CLICK, *(outcome.name for outcome in outcomes)]
        texts = dict.fromkeys(["request_id", "user_id", "item_id"], pa.string())
        scores = dict.fromkeys(["score", *(f"{head}_probability" for head in self.heads)], pa.float64())
        self.schema = pa.schema({"row": pa.int64(), **texts, **scores, "model": pa.string(), "release": pa.string()})

    @cached_property
    def client(self) -> Client:
        return Client(self.settings)

    def __call__(self, requests: Sequence[FileRequest]) -> pa.Table:
        columns: list[list[Any]] = [[] for _ in self.schema]
        for each in requests:
            try:
                ranking = self.client.rank(
                    each.user, each.items, each.query, each.candidates, self.model, each.at,
                    request=each.request, item_fields=each.item_fields,
                )  # fmt: skip
            except BadRequest as error:
                raise CoclickError(f"Cannot score the request in row {each.rows[0]:,}: {error}") from None
            scores = [ranking.scores, *map(ranking.probabilities.get, self.heads)]
            values = [each.rows, each.id, each.user, each.items, *scores, self.model, ranking.release.id]
            for column, value in zip(columns, values, strict=True):
                column += value if isinstance(value, list) else [value] * len(each.items)
        return pa.table(columns, schema=self.schema)


def score_file(settings: Settings, source: Path, destination: Path, model: str | None = None) -> int:
    """Write a row for each item of each request, and return how many."""
    require_output(settings, destination, ".parquet", ".csv")
    if destination.resolve() == source.resolve():
        raise CoclickError(f"The scores would replace {source}. Name another file for them.")
    loaded = open_live_release(settings)
    scorer = Scorer(settings, loaded.release, loaded.choose_model(model, settings.serving.model)[0])
    fields, rows = [feature for feature in loaded.release.features if feature.is_field], 0
    del loaded
    with connect(settings) as engine:
        file, scores = RequestFile(engine, source, fields), engine.scratch / "scores.parquet"
        if lacking := [field.origin for field in fields if field not in file.fields]:
            log.warning("%s has no column %s, so that is missing in every request.", source, ", ".join(lacking))
        with pq.ParquetWriter(scores, scorer.schema) as writer, progress_bar("Scoring", file.count) as advance:
            for table in _scored(scorer, file):
                writer.write_table(table)
                rows += len(table)
                advance(BATCH_REQUESTS)
        write_rows(engine.connection.sql(f"FROM read_parquet({file_literal(scores)})"), destination)
    return rows


def _scored(scorer: Scorer, file: RequestFile) -> Iterator[pa.Table]:
    workers = min(resources.cores(), MAX_WORKERS)
    batches = batched(file, BATCH_REQUESTS, strict=False)
    if file.count < MIN_PARALLEL_REQUESTS or workers == 1:
        yield from map(scorer, batches)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (scorer,)) as pool:
        yield from results_in_order((pool.submit(_score_in_worker, batch) for batch in batches), 2 * workers)


def _start_worker(scorer: Scorer) -> None:
    global _scorer
    _scorer = scorer


def _score_in_worker(requests: Sequence[FileRequest]) -> pa.Table:
    return _scorer(requests)

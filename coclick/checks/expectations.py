"""Validates a profile, and the rows of the user's custom queries, with Great Expectations."""

import os
import threading
from functools import cache
from numbers import Real
from typing import Any

import duckdb
import pyarrow as pa

from coclick.checks.bounds import Bound
from coclick.engines.duckdb import Engine
from coclick.errors import CoclickError
from coclick.settings.checks import Expectation
from coclick.utils.digest import digest
from coclick.utils.imports import import_without
from coclick.utils.progress import pluralize


def validate(
    engine: Engine, gate: str, profile: dict[str, Any], bounds: list[Bound], custom: list[Expectation]
) -> tuple[dict[str, str], list[Any]]:
    """Return the messages of the unmet expectations, keyed by a stable name, and all results."""
    engine.register("profile", pa.Table.from_pylist([profile]))
    results = _validate(engine, "FROM profile", [_built_in(bound) for bound in bounds])
    unmet = {result.expectation_config.meta["message"] for result in results if not result.success}
    failures = {bound.column: bound.message for bound in bounds if bound.message in unmet}
    for number, expectation in enumerate(custom, 1):
        where = f"number {number} of checks.{gate}"
        (result,) = _validate_custom(engine, expectation, where)
        findings = _findings(result)
        # Row values may be user ids, which must not survive in a message or a page once deleted from the lake.
        result.result = {name: value for name, value in result.result.items() if isinstance(value, Real)}
        results.append(result)
        if not result.success:
            failures[digest(expectation.model_dump())] = f"{expectation.expect} is not met{findings} ({where})"
    return failures, results


def _built_in(bound: Bound) -> Any:
    limits = [f"at least {bound.min_value:,.0f}"] if bound.min_value is not None else []
    limits += [f"at most {bound.max_value:,.0f}"] if bound.max_value is not None else []
    return _gx().expectations.ExpectColumnMaxToBeBetween(
        column=bound.column,
        min_value=bound.min_value,
        max_value=bound.max_value,
        description=f"{bound.column} is {' and '.join(limits)}",
        meta={"message": bound.message},
    )


def _validate_custom(engine: Engine, expectation: Expectation, where: str) -> list[Any]:
    gx = _gx()
    try:
        expectation_type = gx.expectations.registry.get_expectation_impl(expectation.expect)
        results = _validate(engine, expectation.query, [expectation_type(**expectation.model_extra or {})])
        for result in results:
            # An exception is reported either at the top level or under each metric that raised it.
            for info in (result.exception_info, *result.exception_info.values()):
                if isinstance(info, dict) and info.get("raised_exception"):
                    raise ValueError(info["exception_message"])
    except (gx.exceptions.GreatExpectationsError, duckdb.Error, TypeError, ValueError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split()).rstrip(".")
        raise CoclickError(f"Expectation {where} cannot be evaluated: {cause}. Fix it in coclick.toml.") from None
    return results


def _validate(engine: Engine, query: str, expectations: list[Any]) -> list[Any]:
    if not expectations:
        return []
    if [statement.type for statement in engine.connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        raise ValueError("its query must be one SELECT")
    batch = _batches().get_batch(batch_parameters={"dataframe": engine.run(query).df()})
    return list(batch.validate(_gx().ExpectationSuite("day", expectations=expectations)).results)


def _findings(result: Any) -> str:
    """What was observed, as counts only. Each kind of expectation reports different ones."""
    column, observed = result.expectation_config.kwargs.get("column"), result.result
    subject = f" by {column}" if column else ""
    if (unexpected := observed.get("unexpected_count")) is not None:
        if rows := observed.get("element_count"):
            return f"{subject} in {unexpected:,} of {rows:,} rows"
        return f"{subject} in {pluralize(unexpected, 'value')}"
    if missing := observed.get("missing_count"):
        return f"{subject}, which lacks {pluralize(missing, 'value')}"
    return f"{subject}, with {value:,}" if isinstance(value := observed.get("observed_value"), Real) else subject


def _gx() -> Any:
    # Great Expectations takes seconds to import, and reports usage unless this is set first.
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    # It loads Spark Connect, which can exit the process if some of its optional dependencies are missing.
    return import_without("great_expectations", "pyspark")


@cache
def _batches() -> Any:
    gx = _gx()
    from great_expectations.data_context.types import base
    from tqdm import tqdm

    # Even a hidden bar makes a semaphore, and Python then reports it as leaked at the end of an Airflow task's log.
    tqdm.set_lock(threading.RLock())
    config = base.DataContextConfig(
        analytics_enabled=False,
        progress_bars=base.ProgressBarsConfig(globally=False),
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
    )
    source = gx.get_context(project_config=config, mode="ephemeral").data_sources.add_pandas("coclick")
    return source.add_dataframe_asset("profile").add_batch_definition_whole_dataframe("day")

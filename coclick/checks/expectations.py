"""Putting a profile, and the rows of the user's own queries, before Great Expectations."""

import os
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
    engine: Engine, gate: str, profile: dict[str, Any], bounds: list[Bound], own: list[Expectation]
) -> tuple[dict[str, str], list[Any]]:
    """Give a message for each expectation that is not met, by a name that lasts, and every result."""
    engine.register("profile", pa.Table.from_pylist([profile]))
    results = _validate(engine, "FROM profile", [_built_in(bound) for bound in bounds])
    unmet = {result.expectation_config.meta["message"] for result in results if not result.success}
    failures = {bound.column: bound.message for bound in bounds if bound.message in unmet}
    for number, expectation in enumerate(own, 1):
        where = f"number {number} of checks.{gate}"
        (result,) = _validate_own(engine, expectation, where)
        findings = _findings(result)
        # Values from the rows may be users' ids, which must not outlive the lake's in a message or a page.
        result.result = {name: value for name, value in result.result.items() if isinstance(value, Real)}
        results.append(result)
        if not result.success:
            failures[digest(expectation.model_dump())] = f"{expectation.expect} is not met{findings} ({where})"
    return failures, results


def _built_in(bound: Bound) -> Any:
    limits = [f"at least {bound.least:,.0f}"] if bound.least is not None else []
    limits += [f"at most {bound.most:,.0f}"] if bound.most is not None else []
    return _gx().expectations.ExpectColumnMaxToBeBetween(
        column=bound.column,
        min_value=bound.least,
        max_value=bound.most,
        description=f"{bound.column} is {' and '.join(limits)}",
        meta={"message": bound.message},
    )


def _validate_own(engine: Engine, expectation: Expectation, where: str) -> list[Any]:
    gx = _gx()
    try:
        kind = gx.expectations.registry.get_expectation_impl(expectation.expect)
        results = _validate(engine, expectation.query, [kind(**expectation.model_extra or {})])
        for result in results:
            # One that raised is described directly, or by each of its metrics that did.
            for each in (result.exception_info, *result.exception_info.values()):
                if isinstance(each, dict) and each.get("raised_exception"):
                    raise ValueError(each["exception_message"])
    except (gx.exceptions.GreatExpectationsError, duckdb.Error, TypeError, ValueError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split()).rstrip(".")
        raise CoclickError(f"Expectation {where} cannot be judged: {cause}. Fix it in coclick.toml.") from None
    return results


def _validate(engine: Engine, query: str, expectations: list[Any]) -> list[Any]:
    if not expectations:
        return []
    if [statement.type for statement in engine.connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        raise ValueError("its query must be one SELECT")
    batch = _batches().get_batch(batch_parameters={"dataframe": engine.run(query).df()})
    return list(batch.validate(_gx().ExpectationSuite("day", expectations=expectations)).results)


def _findings(result: Any) -> str:
    """What was observed, in counts alone. Each kind of expectation reports its own few."""
    column, observed = result.expectation_config.kwargs.get("column"), result.result
    words = f" by {column}" if column else ""
    if (unexpected := observed.get("unexpected_count")) is not None:
        rows = observed.get("element_count")
        return f"{words} in {unexpected:,} of {rows:,} rows" if rows else f"{words} in {pluralize(unexpected, 'value')}"
    if missing := observed.get("missing_count"):
        return f"{words}, which lacks {pluralize(missing, 'value')}"
    return f"{words}, with {value:,}" if isinstance(value := observed.get("observed_value"), Real) else words


def _gx() -> Any:
    # Great Expectations takes seconds to import, and reports usage unless this is set first.
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    # It loads Spark Connect, which can end a process that lacks some of its optional parts.
    return import_without("great_expectations", "pyspark")


@cache
def _batches() -> Any:
    gx = _gx()
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        analytics_enabled=False,
        progress_bars=base.ProgressBarsConfig(globally=False),
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
    )
    source = gx.get_context(project_config=config, mode="ephemeral").data_sources.add_pandas("coclick")
    return source.add_dataframe_asset("profile").add_batch_definition_whole_dataframe("day")

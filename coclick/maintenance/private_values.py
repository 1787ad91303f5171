"""The values that only the users being erased have, such as an address. They are in the engine's view `erased`."""

import pyarrow as pa
import pyarrow.compute as pc

from coclick.engines.duckdb import Engine
from coclick.feature_types import feature_type
from coclick.spec.features import KEY_SEPARATOR, Feature
from coclick.spec.queries import literal
from coclick.storage.lake import Lake
from coclick.training.data.vocabulary import input_field
from coclick.utils.arrow import as_array

IS_ERASED = "coalesce(user_id IN (FROM erased), false)"


def private_values(engine: Engine, table: str, value: str) -> set[str]:
    """Those of an expression on a view that has user_id."""
    rows = f"(SELECT {IS_ERASED} AS is_erased, {value} AS value FROM {table})"
    theirs = f"SELECT DISTINCT value FROM {rows} WHERE is_erased AND value IS NOT NULL"
    return {
        value for (value,) in engine.rows(f"FROM ({theirs}) ANTI JOIN (FROM {rows} WHERE NOT is_erased) USING (value)")
    }


def private_tokens(engine: Engine, lake: Lake) -> dict[str, set[str]]:
    """By a vocabulary's field: the terms of queries, and the tokens of declared features, that only they have."""
    lake.expose(engine, "samples")
    lake.expose(engine, "users")
    tokens = {
        f"user_categories/{key}": private_values(engine, "users", f"map_extract_value(categories, {literal(key)})")
        for (key,) in engine.rows(f"SELECT DISTINCT unnest(map_keys(categories)) FROM users WHERE {IS_ERASED}")
    }
    sources = {"term": ("query", "text")} | {
        input_field(each.column): (f"unnest({each.column})" if each.entity == "impression" else each.column, each.type)
        for each in lake.catalog.features
        if each.entity != "item" and feature_type(each.type).max_tokens
    }
    for field, (value, type_name) in sources.items():
        theirs, others = (
            engine.arrow(f"SELECT DISTINCT {value} FROM samples WHERE {negation} {IS_ERASED}")[0].drop_null()
            for negation in ("", "NOT")
        )
        own, shared = (feature_type(type_name).tokens(as_array(values))[0] for values in (theirs, others))
        tokens[field] = set(own.filter(pc.invert(pc.is_in(own, shared))).to_pylist())
    return tokens


def private_counter_keys(engine: Engine, lake: Lake) -> dict[Feature, list[str]]:
    """For each counter that is not by user, the keys with a part that only they have."""
    keys: dict[Feature, list[str]] = {}
    for counter in (counter for counter in lake.catalog.counters if not counter.is_by_user):
        parts = [
            (number, value)
            for number, part in enumerate(counter.key_parts, 1)
            for value in _private_parts(engine, lake, part)
        ]
        if parts:
            engine.register("parts", pa.table(list(zip(*parts, strict=True)), names=["number", "value"]))
            lake.expose(engine, f"counts_{counter.name}", view="counted")
            lake.expose(engine, counter.counter_table, view="summed")
            split = f"string_split(key, {literal(KEY_SEPARATOR)})"
            rows = engine.rows(f"""
                SELECT DISTINCT key FROM (
                    SELECT key, unnest({split}) AS value, generate_subscripts({split}, 1) AS number
                    FROM (SELECT key FROM counted UNION SELECT key FROM summed)
                ) SEMI JOIN parts USING (number, value)""")
            keys |= {counter: [key for (key,) in rows]} if rows else {}
    return keys


def _private_parts(engine: Engine, lake: Lake, part: str) -> set[str]:
    entity, _, name = part.partition(".")
    if entity == "user":
        lake.expose(engine, "users")
        return private_values(engine, "users", f"map_extract_value(categories, {literal(name)})")
    columns = {
        f"request.{each.name}": each.log_column
        for each in lake.catalog.features
        if each.is_field and each.entity == "request"
    }
    if column := (columns | {"query": "query"}).get(part):
        lake.expose(engine, "page_views")
        return private_values(engine, "page_views", column)
    return set()

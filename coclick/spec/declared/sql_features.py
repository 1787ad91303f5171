"""SQL features: each file features/NAME.sql of a home is one SELECT that gives columns for users or for items."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any

import duckdb

from coclick.errors import CoclickError
from coclick.spec.declared.entities import KEYS, vector_checks
from coclick.spec.features import Entity, Feature, identifier_of
from coclick.spec.queries import identifier
from coclick.spec.schemas import ATTRIBUTE_LOGS
from coclick.spec.tables import Table

NUMBER = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)"
# For each pattern of SQL types: the feature's type, and how a column is converted to it.
TYPES = {
    NUMBER: ("numeric", "CASE WHEN isfinite({0}::DOUBLE) THEN {0} END"),
    r"VARCHAR|BOOLEAN|ENUM\(.*\)": ("categorical", "{0}"),
    r"VARCHAR\[\]": ("tags", "nullif(list_sort(list_distinct({0})), [])"),
    rf"({NUMBER})\[\d*\]": (
        "vector",
        "CASE WHEN list_count({0}) = len({0}) AND isfinite(list_sum({0}::DOUBLE[])) THEN {0} END",
    ),
    r"DATE|TIMESTAMP.*": ("date", "epoch_ms({0})"),
}
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


def read_sql_feature(file: str, text: str, visible: Mapping[str, Mapping[str, str]]) -> tuple[Table, list[Feature]]:
    """The file's table and features. `visible` has the columns of each table that it may read."""
    name = file.removeprefix("features/").removesuffix(".sql")
    try:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name):
            raise ValueError("its name must be lower-case letters, digits and underscores")
        query, reads, columns = _inspect(text, visible)
        entity = _entity_of(columns)
        converted = dict(_features(file, entity, columns))
    except (ValueError, duckdb.Error) as error:
        cause = " ".join(str(error).split("\n\n")[0].split()).rstrip(".")
        raise CoclickError(f"{file} cannot be used: {cause}. Fix it; nothing was built.") from None
    key, features = KEYS[entity], list(converted)
    values = ", ".join(f"{value} AS {feature.column}" for feature, value in converted.items())
    repeated = {
        f"{file} gives {{}} rows for one {key}": f"SELECT count(*) FROM built GROUP BY {key} HAVING count(*) > 1"
    }
    table = Table(
        name=f"sql_{name}",
        stage="features",
        reads={table: "snapshot" if table in ATTRIBUTE_LOGS else "all" for table in reads},
        gives={key: "VARCHAR"} | {feature.column: feature.sql_type for feature in features},
        query=f"SELECT {key}, {values} FROM ({query}) WHERE {key} IS NOT NULL ORDER BY {key}",
        freezes=True,
        serves_next_day=True,
        is_local=True,
        checks=repeated | vector_checks(features),
        file=file,
    )
    return table, features


def _inspect(text: str, visible: Mapping[str, Mapping[str, str]]) -> tuple[str, list[str], list[tuple[str, str]]]:
    """The query without its comments, the tables that it reads, and its columns' names and types."""
    # It cannot read files, so it sees only the partitions that it is given.
    with duckdb.connect(config={"enable_external_access": False, "autoinstall_known_extensions": False}) as connection:
        statements = connection.extract_statements(text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ValueError("it must be one SELECT")
        for unknown in statements[0].named_parameters - {"day"}:
            raise ValueError(f"it has ${unknown}, and the only parameter is $day")
        ((tree,),) = connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [text]).fetchall()
        ((query,),) = connection.execute("SELECT json_deserialize_sql(?::JSON)", [tree]).fetchall()
        nodes = list(_nodes(json.loads(tree)))
        unstable = (
            "SELECT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT' AND function_name <> 'error'"
        )
        called = {
            name.lower() for node in nodes for name in (node.get("function_name", ""), *node.get("column_names", ()))
        }
        for name in called & (CLOCKS | {name for (name,) in connection.execute(unstable).fetchall()}):
            raise ValueError(f"{name} would give another result when a day is rebuilt; use $day for the date")
        reads = sorted(
            {node["table_name"].lower() for node in nodes if node.get("type") == "BASE_TABLE"} & visible.keys()
        )
        for table in reads:
            columns = ", ".join(f"{name} {kind}" for name, kind in visible[table].items())
            connection.execute(f"CREATE TABLE {table} (day DATE, {columns})")
        values = {"day": date(2000, 1, 1)} if statements[0].named_parameters else {}
        try:
            described = connection.execute(f"DESCRIBE {query}", values).fetchall()
        except (duckdb.CatalogException, duckdb.PermissionException) as error:
            raise ValueError(f"{str(error).splitlines()[0]} It can read {', '.join(visible)}") from None
    if not reads:
        raise ValueError(f"it reads none of {', '.join(visible)}")
    return query, reads, [(name, kind) for name, kind, *_ in described]


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _entity_of(columns: list[tuple[str, str]]) -> Entity:
    keys = [name.lower() for name, _ in columns if name.lower() in KEYS.values()]
    if len(keys) != 1 or len(columns) == 1:
        raise ValueError("it must give either user_id or item_id, and at least one other column")
    return "user" if keys == ["user_id"] else "item"


def _features(file: str, entity: Entity, columns: list[tuple[str, str]]) -> Iterator[tuple[Feature, str]]:
    names = [name.lower() for name, _ in columns]
    for name, kind in columns:
        if names.count(name.lower()) > 1 or not re.fullmatch(r"[^\W_][\w ]*", name):
            raise ValueError(f"its column {name} needs a name of its own: write ... AS name")
        if name.lower() != KEYS[entity]:
            if not (known := next((each for pattern, each in TYPES.items() if re.fullmatch(pattern, kind)), None)):
                raise ValueError(f"{name} is {kind}, and not a number, text, a date, or a list of text or numbers")
            feature = Feature(name=identifier_of(name), entity=entity, type=known[0], source="sql", origin=file)
            yield feature, known[1].format(identifier(name))

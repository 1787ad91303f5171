"""An item's or a user's declared features, as more columns of item_features, user_features and visitors."""

from coclick.feature_types import feature_type
from coclick.feature_types.vector import MAX_VECTOR_LENGTH
from coclick.spec.declared import counters
from coclick.spec.features import Feature
from coclick.spec.tables import Table

KEYS = {"item": "item_id", "user": "user_id"}


def attributes_table(entity: str, attributes: list[Feature]) -> Table:
    """The snapshot, with the attributes of other types taken out of its two maps and parsed."""
    # A column's name is matched without its punctuation, as in ingest.
    letters = r"regexp_replace(key, '[^\pL\pN]', '', 'g')"
    names = ", ".join(
        f"min(key) FILTER ({letters} = '{each.name.replace('_', '')}') AS {each.column}" for each in attributes
    )
    # One that was stored before it was declared may have been taken for a number.
    cell = "coalesce(categories[{0}], rtrim(rtrim(printf('%f', numbers[{0}]), '0'), '.')) AS {0}"
    cells = ", ".join(cell.format(each.column) for each in attributes)
    taken = f"[{', '.join(each.column for each in attributes)}]"
    kept = "map_from_entries([entry FOR entry IN map_entries({0}) IF NOT list_contains({1}, entry.key)]) AS kept_{0}"
    maps = ", ".join(kept.format(name, taken) for name in ("categories", "numbers"))
    parsed = ", ".join(f"{feature_type(each.type).parse(each.column, '.')} AS {each.column}" for each in attributes)
    return Table(
        name=f"{entity}_attributes",
        stage="features",
        reads={f"{entity}s": "snapshot"},
        gives={KEYS[entity]: "VARCHAR", "categories": "MAP(VARCHAR, VARCHAR)", "numbers": "MAP(VARCHAR, DOUBLE)"}
        | {each.column: each.sql_type for each in attributes},
        serves_next_day=True,
        is_local=True,
        checks=vector_checks(attributes),
        query=f"""
            WITH keys AS (SELECT DISTINCT unnest(map_keys(categories) || map_keys(numbers)) AS key FROM {entity}s),
            cells AS (SELECT {KEYS[entity]}, {maps}, {cells} FROM {entity}s CROSS JOIN (SELECT {names} FROM keys))
            SELECT {KEYS[entity]}, kept_categories AS categories, kept_numbers AS numbers, {parsed}
            FROM cells ORDER BY {KEYS[entity]}""",
    )


def vector_checks(features: list[Feature]) -> dict[str, str]:
    return {
        f"{each.origin}: {each.name} has {{}} numbers, and a vector's limit is {MAX_VECTOR_LENGTH:,}": (
            f"SELECT len({each.column}) AS length FROM built WHERE length > {MAX_VECTOR_LENGTH}"
        )
        for each in features
        if each.type == "vector"
    }


def extend(table: Table, entity: str, sources: list[Table], user_counters: list[Feature]) -> Table:
    """The table with the columns of the entity's own tables, and with the counters by user."""
    if not sources and not user_counters:
        return table
    key, reads, gives = KEYS[entity], dict(table.reads), dict(table.gives)
    wanted = f"in_slice({key})" + (" AND user_id IN (SELECT user_id FROM pages)" if "pages" in reads else "")
    snapshot, joins = "", ""
    for source in sources:
        columns = {name: kind for name, kind in source.gives.items() if name not in (key, "categories", "numbers")}
        if source.name == f"{entity}_attributes":
            del reads[f"{entity}s"]
            snapshot = f"WITH {entity}s AS (SELECT {key}, categories, numbers FROM {source.name}) "
        reads[source.name] = "D"
        gives |= columns
        joins += f" FULL JOIN (SELECT {key}, {', '.join(columns)} FROM {source.name} WHERE {wanted}) USING ({key})"
    for counter in user_counters:
        reads |= counters.window_reads(counter)
        gives[counter.counter_table] = "MAP(VARCHAR, DOUBLE[])"
        joins += f" FULL JOIN ({counters.maps_by_user(counter, wanted)}) USING ({key})"
    # A row may now be of an item or a user that the built-in query does not know.
    defaults = {"serves_day": "$day + 1", "valid_from": "$day_end"}
    for name, kind in table.gives.items():
        if kind.endswith(("]", ")")):
            defaults[name] = f"coalesce({name}, {'[]' if kind.endswith(']') else 'MAP {}'})"
    columns_sql = ", ".join(f"{defaults.get(name, name)} AS {name}" for name in gives)
    query = f"{snapshot}SELECT {columns_sql} FROM ({table.query}){joins} ORDER BY {key}"
    return table.model_copy(update={"reads": reads, "gives": gives, "query": query})

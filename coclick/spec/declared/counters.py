"""Counters: each day's counts by key are stored, and a window is a sum of stored days."""

from coclick.spec.features import CLICK, KEY_SEPARATOR, Feature, OutcomeSpec
from coclick.spec.queries import literal, query_text
from coclick.spec.tables import Table

# A user's counter is read whole with each request, so it keeps only the keys that were shown most.
MAX_KEYS_PER_USER = 1000
SMOOTHING = {"smoothing": "features.smoothing"}


def key_sql(counter: Feature) -> str:
    """From rows with item_id, query, the request's columns, item_categories and user_categories."""
    parts = []
    for key in counter.key_parts:
        entity, _, name = key.partition(".")
        attribute = f"map_extract_value({entity}_categories, {literal(name)})"
        parts.append(key if not name else f"request_{name}" if entity == "request" else attribute)
    return f" || '{KEY_SEPARATOR}' || ".join(parts) or "''"


def reads_attributes(counter: Feature, entity: str) -> bool:
    return any(key.startswith(f"{entity}.") for key in counter.by)


def events_table(outcomes: list[OutcomeSpec]) -> Table:
    """The impressions, first clicks and outcomes that became known today."""
    names = [CLICK, *(outcome.name for outcome in outcomes)]

    def counts(**values: str) -> str:
        return ", ".join(f"{values.get(name, '0')} AS {name}_count" for name in names)

    ids = "page_day, request_id, user_id, item_id"
    others = [f" UNION ALL SELECT {ids}, 0, {counts(**{each.name: '1'})} FROM {each.table}" for each in outcomes]
    return Table(
        name="impression_events",
        stage="features",
        reads={"pages": "D-1..D", "behaviour": "D-1..D", **{outcome.table: "D" for outcome in outcomes}},
        gives="page_day DATE, request_id VARCHAR, user_id VARCHAR, item_id VARCHAR, impressions INTEGER, "
        + ", ".join(f"{name}_count INTEGER" for name in names),
        query=f"""
            {query_text("parts/impressions")}
            SELECT {ids}, CASE WHEN shown_on = $day THEN 1 ELSE 0 END AS impressions,
                {counts(click="CASE WHEN clicked_on = $day THEN 1 ELSE 0 END")}
            FROM impressions LEFT JOIN first_clicks USING (request_id, page_day, item_id)
            WHERE shown_on = $day OR clicked_on = $day{"".join(others)}""",
    )


def daily_table(counter: Feature, outcomes: list[OutcomeSpec]) -> Table:
    """Rows whose key is missing stay, for the overall rates."""
    counts = ["impressions", *(f"{name}_count" for name in (CLICK, *(outcome.name for outcome in outcomes)))]
    reads, joins = {"impression_events": "D"}, ""
    if any(key == "query" or key.startswith("request.") for key in counter.by):
        reads["page_fields"] = f"D-{1 + max([0, *(outcome.window_days for outcome in outcomes)])}..D"
        joins += " LEFT JOIN (SELECT * EXCLUDE (day) FROM page_fields) USING (request_id, page_day)"
    for entity in (entity for entity in ("item", "user") if reads_attributes(counter, entity)):
        reads[f"{entity}s"] = "snapshot"
        joins += (
            f" LEFT JOIN (SELECT {entity}_id, categories AS {entity}_categories FROM {entity}s) USING ({entity}_id)"
        )
    user = ["user_id"] if counter.is_by_user else []
    groups = ", ".join(["page_day", *user, "key"])
    return Table(
        name=f"counts_{counter.name}",
        stage="features",
        reads=reads,
        gives={"page_day": "DATE", **dict.fromkeys([*user, "key"], "VARCHAR"), **dict.fromkeys(counts, "BIGINT")},
        row_group_rows=32_768,
        query=f"""
            SELECT {groups}, {", ".join(f"sum({name}) AS {name}" for name in counts)}
            FROM (SELECT *, {key_sql(counter)} AS key FROM impression_events{joins})
            GROUP BY {groups}{" ORDER BY user_id" if user else ""}""",
    )


def window_reads(counter: Feature) -> dict[str, str]:
    return {f"counts_{counter.name}": f"D-{max(map(_days, counter.labels)) - 1}..D"}


def window_table(counter: Feature) -> Table:
    """A counter that is not by user, as the next day's requests see it."""
    return Table(
        name=counter.counter_table,
        stage="features",
        reads=window_reads(counter),
        gives="serves_day VARCHAR, valid_from TIMESTAMPTZ, key VARCHAR, counter DOUBLE[]",
        parameters=SMOOTHING,
        freezes=True,
        serves_next_day=True,
        query=f"""
            SELECT $day + 1 AS serves_day, $day_end AS valid_from, key, counter
            FROM ({_windows(counter, "true")}) ORDER BY key""",
    )


def maps_by_user(counter: Feature, users: str) -> str:
    """A query for a counter by user, for the users that meet a condition: user_id, and a map from its other keys."""
    shown = counter.labels.index(f"impressions_{max(map(_days, counter.labels))}d") + 1
    return f"""
        SELECT user_id, map(list_select(keys, ranks), list_select(counters, ranks)) AS {counter.counter_table}
        FROM (
            SELECT user_id, list(key) AS keys, list(counter) AS counters, list_grade_up(list(key)) AS ranks
            FROM (
                SELECT * FROM ({_windows(counter, f"user_id IS NOT NULL AND {users}")})
                QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY counter[{shown}] DESC, key)
                    <= {MAX_KEYS_PER_USER}
            )
            GROUP BY user_id
        )"""


def _windows(counter: Feature, condition: str) -> str:
    sums, values = {}, []
    for label in counter.labels:
        value, days = label.rpartition("_")[0], _days(label)
        if value.endswith("_rate"):
            count, shown = f"{value.removesuffix('_rate')}_count_{days}d", f"impressions_{days}d"
            values.append(
                f"coalesce(({count} + $smoothing * (all_{count} / nullif(all_{shown}, 0))) / ({shown} + $smoothing), 0)"
            )
        else:
            sums[label] = f"coalesce(sum({value}) FILTER (page_day > $day - {days}), 0)::DOUBLE"
            values.append(label)
    groups = "user_id, key" if counter.is_by_user else "key"
    rows = f"counts_{counter.name} WHERE page_day > $day - {max(map(_days, counter.labels))}"
    return f"""
        SELECT {groups}, [{", ".join(values)}] AS counter
        FROM (
            SELECT {groups}, {", ".join(f"{total} AS {label}" for label, total in sums.items())}
            FROM {rows} AND key IS NOT NULL AND {condition} GROUP BY {groups}
        )
        CROSS JOIN (SELECT {", ".join(f"{total} AS all_{label}" for label, total in sums.items())} FROM {rows})"""


def _days(label: str) -> int:
    return int(label.rpartition("_")[2].removesuffix("d"))

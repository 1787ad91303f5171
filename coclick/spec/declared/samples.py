"""The declared features of a page, its user and its impressions, as more columns of samples."""

from coclick.spec.declared.counters import key_sql, reads_attributes
from coclick.spec.features import TIME_FEATURES, Feature
from coclick.spec.tables import Table

# The limit tells a request's own rows from those of a request id that is used again another day.
SAME_REQUEST = "abs(epoch_us(logged.event_time) - epoch_us(base.event_time)) < epoch_us(INTERVAL 12 HOUR)"


def page_fields_table(fields: list[Feature]) -> Table:
    """What describes each of today's pages as a whole. A field is that of the page's first row that has it."""
    firsts = "".join(
        f", min_by({each.log_column}, (event_time, position, item_id)) AS {each.column}" for each in fields
    )
    return Table(
        name="page_fields",
        stage="behaviour",
        reads={"pages": "D", "page_views": "D"},
        gives={"request_id": "VARCHAR", "page_day": "DATE", "query": "VARCHAR"}
        | {each.column: each.sql_type for each in (*TIME_FEATURES, *fields)},
        query=f"""
            SELECT request_id, page_day, query, hour(event_time)::VARCHAR AS request_hour,
                isodow(event_time)::VARCHAR AS request_weekday{"".join(f", {each.column}" for each in fields)}
            FROM pages INNER JOIN (SELECT request_id{firsts} FROM page_views GROUP BY request_id) USING (request_id)
            WHERE page_day = $day""",
    )


def extend(samples: Table, features: list[Feature]) -> Table:
    """`features` are all but the items', which a model finds in item_features."""
    if not features:
        return samples
    reads, gives = dict(samples.reads), samples.gives | {each.column: each.sample_type for each in features}
    counters = [each for each in features if each.type == "counter"]
    joins, values = "", {}

    from_user = [each.column for each in features if each.entity == "user"]
    if from_user := from_user + [each.counter_table for each in counters if each.is_by_user]:
        joins += f" LEFT JOIN (SELECT user_id, {', '.join(from_user)} FROM visitors) USING (user_id)"
    page_fields = ""
    if counters or any(each.entity == "request" for each in features):
        reads["page_fields"] = "D"
        page_fields = " LEFT JOIN (SELECT * EXCLUDE (day, page_day, query) FROM page_fields) USING (request_id)"

    for counter in counters:
        reads |= {} if counter.is_by_user else {counter.counter_table: "D-1"}
        if counter.entity == "impression" and counter.is_by_user:
            values[counter.column] = (
                f"[map_extract_value({counter.counter_table}, key) FOR key IN {_in_order(counter)}]"
            )
        elif counter.entity == "request" and counter.is_by_user:
            values[counter.column] = f"map_extract_value({counter.counter_table}, {key_sql(counter)})"
        elif counter.entity == "request":
            joins += _join_counter(counter)

    if of_rows := [each for each in features if each.entity == "impression"]:
        reads |= {each.source: samples.reads.get(each.source, "D..D+1") for each in of_rows if each.is_field}
        reads |= {"item_features": "D-1"} if any(reads_attributes(each, "item") for each in counters) else {}
        joins += f" INNER JOIN ({_lists_by_page(of_rows)}) USING (request_id)"
        values = {each.column: _in_order(each) for each in of_rows} | values
    if ranked := [each for each in features if each.reference_column]:
        gives |= {str(each.reference_column): each.sample_type for each in ranked}
        lists = (f"list_sort(list({e.column}) FILTER ({e.column} IS NOT NULL)) AS {e.reference_column}" for e in ranked)
        logged = _logged_fields("candidates", ranked)
        joins += (
            f" LEFT JOIN (SELECT request_id, {', '.join(lists)} FROM ({logged}) GROUP BY request_id) USING (request_id)"
        )

    query = f"""
        WITH base AS (SELECT * FROM ({samples.query}){page_fields})
        SELECT {", ".join(f"{values.get(name, name)} AS {name}" for name in gives)}
        FROM base{joins}
        ORDER BY event_time, request_id"""
    return samples.model_copy(update={"reads": reads, "gives": gives, "query": query})


def _lists_by_page(features: list[Feature]) -> str:
    """Each feature's values, or its keys for a counter by user, in any order. `slots` puts them in page order."""
    joins = ""
    for log in ("page_views", "candidates"):
        if fields := [each for each in features if each.source == log]:
            joins += f" LEFT JOIN ({_logged_fields(log, fields)}) USING (request_id, item_id)"
    if any(reads_attributes(each, "item") for each in features):
        joins += " LEFT JOIN (SELECT item_id, item_categories FROM item_features) USING (item_id)"
    joins += "".join(_join_counter(each) for each in features if each.type == "counter" and not each.is_by_user)
    lists = ", ".join(
        f"list({key_sql(each) if each.is_by_user else each.column}) AS {each.column}" for each in features
    )
    return f"""
        SELECT request_id, list_grade_up(list(slot)) AS slots, {lists}
        FROM (SELECT *, unnest(item_ids) AS item_id, unnest(range(0, len(item_ids))) AS slot FROM base){joins}
        GROUP BY request_id"""


def _in_order(feature: Feature) -> str:
    return f"list_select({feature.column}, slots)"


def _logged_fields(log: str, fields: list[Feature]) -> str:
    firsts = ", ".join(f"min_by({each.log_column}, logged.event_time) AS {each.column}" for each in fields)
    return f"""
        SELECT request_id, item_id, {firsts}
        FROM {log} AS logged INNER JOIN base USING (request_id) WHERE {SAME_REQUEST}
        GROUP BY request_id, item_id"""


def _join_counter(counter: Feature) -> str:
    rows = f"SELECT key AS key_{counter.name}, counter AS {counter.column} FROM {counter.counter_table}"
    return f" LEFT JOIN ({rows}) ON {key_sql(counter)} = key_{counter.name}"

"""DuckDB's functions in Spark's terms, by name and number of arguments. Most differ only at NULL or an empty list."""

from collections.abc import Iterable


def _identical(names: str, counts: Iterable[int]) -> dict[tuple[str, int], str]:
    return {(name, n): f"{name}({', '.join(['{}'] * n)})" for name in names.split() for n in counts}


# `{over}` stands for the call's FILTER and OVER clauses.
AGGREGATES = {
    **{key: call + "{over}" for key, call in _identical("row_number rank dense_rank", [0]).items()},
    **{key: call + "{over}" for key, call in _identical("count sum min max bool_and bool_or grouping", [1]).items()},
    **{key: call + "{over}" for key, call in _identical("lag lead", [1, 2, 3]).items()},
    ("any_value", 1): "any_value({0}, true){over}",
    # Spark's list drops NULLs, and is empty where DuckDB's is NULL.
    ("list", 1): "transform(nullif(collect_list(named_struct('v', {0})){over}, array()), _e -> _e.v)",
    # DuckDB skips a row whose value is NULL.
    ("min_by", 2): "min_by({0}, IF({0} IS NULL, NULL, {1})){over}",
    ("max_by", 2): "max_by({0}, IF({0} IS NULL, NULL, {1})){over}",
    ("min_by", 3): "nullif(min_by({0}, IF({0} IS NULL, NULL, {1}), {2}){over}, array())",
    ("max_by", 3): "nullif(max_by({0}, IF({0} IS NULL, NULL, {1}), {2}){over}, array())",
    ("min", 2): "nullif(min_by({0}, {0}, {1}){over}, array())",
    ("max", 2): "nullif(max_by({0}, {0}, {1}){over}, array())",
}


def _sequence(first: str, last: str, step: str) -> str:
    """Spark's `sequence` fails or counts down where DuckDB's range is empty."""
    first, last, step = (f"bigint({argument})" for argument in (first, last, step))
    distance = f"({last} - {first}) * sign({step})"
    return f"CASE WHEN {distance} >= 0 THEN sequence({first}, {last}, {step}) WHEN {distance} < 0 THEN array() END"


_FROM = "CASE WHEN {1} < 0 THEN greatest(size({0}) + {1} + 1, 1) WHEN {1} = 0 THEN 1 ELSE {1} END"
_TO = "CASE WHEN {2} < 0 THEN size({0}) + {2} + 1 ELSE {2} END"

SCALARS = {
    **_identical("abs", [1]),
    **_identical("nullif", [2]),
    **_identical("coalesce least greatest", range(2, 9)),
    ("len", 1): "size({0})",
    ("cardinality", 1): "size({0})",
    ("epoch_us", 1): "unix_micros({0})",
    ("epoch_ms", 1): "(unix_micros({0}) DIV 1000)",
    # Spark's other kind of interval treats 24 hours as a calendar day, which is wrong across a DST change.
    ("to_seconds", 1): "make_interval(0, 0, 0, 0, 0, 0, {0})",
    ("to_minutes", 1): "make_interval(0, 0, 0, 0, 0, {0})",
    ("to_hours", 1): "make_interval(0, 0, 0, 0, {0})",
    ("range", 2): _sequence("{0}", "{1} - 1", "1"),
    ("range", 3): _sequence("{0}", "{1} - bigint(sign({2}))", "{2}"),
    ("generate_series", 2): _sequence("{0}", "{1}", "1"),
    ("generate_series", 3): _sequence("{0}", "{1}", "{2}"),
    # For text alone: DuckDB joins lists by other rules for NULL, and `substr` makes Spark refuse them.
    ("||", 2): "concat(substr({0}, 1), {1})",
    ("hour", 1): "hour({0})",
    ("isodow", 1): "(weekday({0}) + 1)",
    ("map", 2): "map_from_arrays({0}, {1})",
    ("map_extract_value", 2): "try_element_at({0}, {1})",
    ("list_grade_up", 1): (
        "transform(array_sort(transform({0}, (_e, _i) -> struct(_e IS NULL, _e, _i + 1 AS i))), _e -> _e.i)"
    ),
    ("list_select", 2): "IF({0} IS NULL, NULL, transform({1}, _i -> IF(_i > 0, get({0}, int(_i) - 1), NULL)))",
    ("flatten", 1): "flatten(array_compact({0}))",
    ("list_concat", 2): "concat(coalesce({0}, array()), coalesce({1}, array()))",
    ("list_contains", 2): "(array_position({0}, {1}) > 0)",
    ("list_distinct", 1): "array_distinct(array_compact({0}))",
    ("list_extract", 2): "try_element_at({0}, nullif(int({1} | 0), 0))",
    ("list_filter", 2): "filter({0}, {1})",
    ("list_intersect", 2): "array_intersect(array_compact({0}), coalesce({1}, array()))",
    ("list_position", 2): "nullif(array_position(transform({0}, _e -> _e <=> {1}), true), 0)",
    ("list_reverse", 1): "reverse({0})",
    ("list_slice", 3): f"IF({{2}} IS NULL, NULL, slice({{0}}, {_FROM}, greatest({_TO} - {_FROM} + 1, 0)))",
    ("list_sort", 1): "array_sort({0})",
    ("list_transform", 2): "transform({0}, {1})",
    ("list_where", 2): (
        "IF({0} IS NULL, NULL, "
        "transform(filter(transform({1}, (_e, _i) -> IF(_e, _i, -1)), _i -> _i >= 0), _i -> get({0}, _i)))"
    ),
    # A fraction of integers is a double, and a divisor of zero is no error.
    ("/", 2): "IF({1} = 0, {0} * double('inf'), double({0}) / double({1}))",
    ("//", 2): "(({0} | 0) DIV nullif({1} | 0, 0))",
    ("%", 2): "(({0} | 0) % nullif({1} | 0, 0))",
}

SYNONYMS = {"arg_min": "min_by", "arg_max": "max_by", "array_agg": "list"}

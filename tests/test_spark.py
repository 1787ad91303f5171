"""Spark gives what DuckDB gives: for each construct that is translated, and for every table."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from coclick.errors import CoclickError
from coclick.spark.dialect import NotPortable
from coclick.spark.translation import translate
from coclick.storage.engine import connect_for_tables
from coclick.terms import SEPARATORS, UNSPACED
from tests.homes import march

# The tables are tiny, so compiling code for each query would take longer than running it.
QUICK = {
    "spark.sql.shuffle.partitions": 2,
    "spark.sql.codegen.wholeStage": False,
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def on_spark(home, master="local[2]", **values):
    home.configure(engine="spark", spark__master=master, memory="2GB", **values)
    with (home.path / "coclick.toml").open("a") as file:
        file.writelines(
            f"\nspark.conf.{name} = {str(value).lower() if value is False else repr(value)}"
            for name, value in QUICK.items()
        )
    return home


ROWS = {
    "id": [1, 2, 3, 4, 5, 6],
    "g": [1, 1, 1, 2, 2, 3],
    "n": [3, None, -7, 0, 2, None],
    "m": [2, 1, 2, 0, None, -1],
    "s": ["é", "Z", None, "\U0001f600", "\uff5e", "a"],
    "l": [["b", "a", None, "b"], [], None, ["Z", "é", "a"], ["\uff5e", "\U0001f600"], [None]],
    "words": ["ΟΔΟΣ İstanbul ẞǅ", "红色鞋ーカな x²", "ขาย,\U00031350a\u0301\U00010400", "--", "", None],
    # Berlin's clocks change on the first of these days.
    "at": [datetime(*parts, tzinfo=UTC) for parts in [(2026, 3, 28, 23, 30), (1969, 12, 31, 23, 59, 59, 999_500)] * 3],
}
VALUES = {"day": march(1), "end": datetime(2026, 3, 29, tzinfo=UTC), "share": 0.1, "odd": "it's \\n ${HOME} `{0}`"}
VALUES |= {"unspaced": UNSPACED, "separators": SEPARATORS, "none": 0, "back": -2}

EXPRESSIONS = r"""
n / m; n // m; n % m; (n + 1) / (m + 1) * $share; abs(n) - $back; least(n, m); greatest(s, 'a'); n::BIGINT; n::VARCHAR
nullif(n, 0); n IS NOT DISTINCT FROM m; (n > 0) IS NOT TRUE; n NOT IN (0, m); n BETWEEN m AND 3; (n > 0)::INTEGER
CASE WHEN n > 0 THEN 'a' WHEN m > 0 THEN $odd END; s < '\uff5e'; ($day + 1)::VARCHAR; $day - 1 < "at"::DATE; "at" < $end
epoch_ms("at"); epoch_us("at" + to_minutes(1500)); epoch_us("at" - INTERVAL 12 HOUR); epoch_us(INTERVAL 12 HOUR)
"at"::DATE; len(l); l[n]; l[m]; l[1:$none]; l[1:2]; l[m:n]; l[n:m]; l[2:]; l[:$back]; coalesce(l, []); list_sort(l)
list_contains(l, s); list_contains(l, 'q'); list_position(l, s); list_position(l, NULL::VARCHAR); list_reverse(l)
list_sort(list_distinct(l)); list_sort(list_intersect(l, ['a', s])); len(list_intersect(['a'], l)); list_concat(l, l)
list_where(l, [false, true, true]); flatten([l, [s]]); [x FOR x IN l IF x <> 'a']; [s FOR s IN l]; [x > s FOR x IN l]
list_transform(list_filter(l, lambda x: x > 'Z'), lambda x: [x]); range(m, n); range(n, m, -1); range(0, n, 2)
generate_series(m, n); generate_series(n, m, -2); cardinality(MAP {'k': n}); {'a': n, 'b': s} < {'a': m, 'b': 'b'}
[x.v FOR x IN list_sort([{'k': n, 'v': 1}, {'k': m, 'v': 2}, {'k': 1, 'v': NULL}])]; lower(words)
regexp_split_to_array(regexp_replace(lower(words), $unspaced, ' \1 ', 'g'), $separators)
regexp_replace(words, '(\w)\s|[[:upper:]]{2,}|\.', '$\12\\', 'g'); row_number() OVER (ORDER BY s, id)
rank() OVER (PARTITION BY g ORDER BY n DESC); dense_rank() OVER (ORDER BY n NULLS FIRST); lag(l) OVER (ORDER BY id)
sum(n) OVER (ORDER BY g); list(s) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING)
"""
AGGREGATES = """
count(*) FILTER (n > 0); count(DISTINCT (n, m)); count(DISTINCT m); sum(n) / sum(m); min(s); max(s); min(n > 0)
bool_or(n > 0); bool_and(n > 0); any_value(CASE WHEN id = 2 THEN s END); list_sort(list(s)); list(s) FILTER (n = 3)
list(s ORDER BY n DESC, id); list(id ORDER BY m NULLS FIRST, s DESC); min({'n': n, 's': s}).s; arg_min(s, n)
max_by(s, n); min_by(s, n, 2); arg_max(id, s, 2); min(s, 2); max(n, 2); arg_min(id, {'m': -m, 's': s}, 2)
"""
QUERIES = [
    "SELECT id, unnest(l) AS member, unnest(range(1, 3)) AS place FROM t",
    "SELECT g, unnest(arg_min(s, id, 2)) AS s FROM t GROUP BY g",
    "SELECT *, n + 1 AS next FROM (SELECT id, g, n FROM t) QUALIFY row_number() OVER (PARTITION BY g ORDER BY n) = 1",
    "SELECT id, rank() OVER by_s AS r FROM t WINDOW by_s AS (ORDER BY s DESC) QUALIFY r < 4 ORDER BY id LIMIT 2",
    "SELECT id, n FROM (SELECT * EXCLUDE (l) REPLACE (-n AS n) FROM t) ANTI JOIN (SELECT m AS n FROM t) USING (n)",
    "SELECT g, m, grouping(m) AS z, count(*) AS c FROM t GROUP BY GROUPING SETS ((g, m), (g))",
    "WITH u AS MATERIALIZED (SELECT m FROM t UNION SELECT n FROM t) SELECT id FROM t WHERE id IN (FROM u)",
]


@pytest.fixture
def engine(home):
    with connect_for_tables(on_spark(home, timezone="Europe/Berlin").settings) as engine:
        engine.register("t", pa.table(ROWS))
        yield engine


@pytest.mark.parametrize(
    ("key", "listed", "rest"), [("id", EXPRESSIONS, ""), ("g", AGGREGATES, "GROUP BY g")], ids=["rows", "groups"]
)
def test_expressions_mean_the_same(engine, key, listed, rest):
    expressions = listed.strip().replace("\n", "; ").split("; ")
    columns = ", ".join(f"{each} AS c{number}" for number, each in enumerate(expressions))
    query = f"SELECT {columns} FROM t {rest} ORDER BY {key}"

    def answers(each):
        # As text, so that NaN equals itself and no integer equals a fraction.
        found = (repr(list(column)) for column in zip(*each.rows(query, **VALUES), strict=True))
        return dict(zip(expressions, found, strict=True))

    assert answers(engine) == answers(engine.local)


def test_clauses_mean_the_same(engine):
    for query in QUERIES:
        assert sorted(engine.rows(query), key=repr) == sorted(engine.local.rows(query), key=repr), query


@pytest.mark.parametrize(
    "query",
    [
        "SELECT hash(s) FROM t",
        "SELECT date_diff('minute', a, b) FROM t",
        "SELECT a + INTERVAL 1 DAY FROM t",
        "SELECT a FROM t ASOF JOIN u USING (a)",
        "SELECT a FROM t UNION ALL BY NAME SELECT b FROM u",
        "SELECT DISTINCT ON (a) b FROM t",
        "SELECT a FROM t ORDER BY ALL",
        "SELECT a::DECIMAL FROM t",
        "SELECT l[1:4:2] FROM t",
        "SELECT list_sort(l, 'DESC') FROM t",
        "SELECT list(DISTINCT a) FROM t",
        "SELECT list_transform(l, lambda x, i: i) FROM t",
        "SELECT unnest(a) AS x, b, unnest(c) AS y FROM t",
        "SELECT unnest(a) + 1 AS x FROM t",
        "SELECT regexp_replace(s, 'a', 'b') FROM t",
        "SELECT regexp_split_to_array(s, 'a*') FROM t",
        r"SELECT regexp_split_to_array(s, '\bx') FROM t",
        "WITH j AS (SELECT * FROM t JOIN u USING (b)) SELECT * FROM j UNION ALL SELECT a, b FROM t",
    ],
)
def test_what_might_differ_is_refused(query):
    with pytest.raises(NotPortable):
        translate(query, {})


def test_a_cast_that_would_round_differently_is_refused(home):
    refusal = pytest.raises(CoclickError, match="A cast from double to BIGINT has no translation")
    with refusal, connect_for_tables(on_spark(home).settings) as engine:
        engine.rows("SELECT (3 / 2)::BIGINT")


def twins(home, tmp_path, master="local[2]", **values):
    """The home on Spark, and a copy of it on DuckDB."""
    return on_spark(home, master, **values), home.copy(tmp_path / "duckdb").configure(**values)


def test_the_example_gives_the_same_tables(home, tmp_path):
    spark, duckdb = twins(home.with_example(), tmp_path, features__freshness="realtime")
    assert spark.run().versions() == duckdb.run().versions()

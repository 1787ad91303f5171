"""Spark gives what DuckDB gives: for each construct that is translated, and for every table."""

import socket
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import redis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.scale import rebuild
from coclick import Client
from coclick.engines.configured import connect_for_tables
from coclick.engines.slices import unsliced
from coclick.engines.spark.dialect import NotPortable
from coclick.engines.spark.translation import translate
from coclick.errors import CoclickError
from coclick.graph.terms import SEPARATORS, UNSPACED
from coclick.onboarding.create_home import create_home
from coclick.online.base import Rows
from coclick.online.bulk_write import executors_reach_store
from coclick.spec.tables import TABLES
from coclick.storage.lake import Lake
from coclick.storage.records import FeatureCheck, LogCheck
from coclick.tables.builder import Builder
from coclick.tables.inputs import inputs_of
from coclick.tables.runner import write_table
from tests.conftest import LONG_TESTS
from tests.pipeline.test_ranklens import LOGS as RANKLENS
from tests.reference.declared import Logs
from tests.support.homes import Home, march
from tests.support.programs import require
from tests.support.spark_servers import connect_server, standalone
from tests.tables.test_declared import build as build_declared
from tests.tables.test_rules import SETTINGS, build_random_logs

pytestmark = pytest.mark.slow

long = pytest.mark.skipif(not LONG_TESTS, reason="set LONG_TESTS=1 to run it")

# The tables are tiny, so compiling code for each query would take longer than running it.
QUICK = {
    "spark.sql.shuffle.partitions": 2,
    "spark.sql.codegen.wholeStage": False,
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def on_spark(home, master="local[2]", **values):
    require("java")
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
(n / 2)::BIGINT; (id / 2)::INTEGER; (n / 3)::BIGINT; n::DOUBLE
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
s || 'x' || words; hour("at"); isodow("at"); list_grade_up(l); list_select(l, [2, 1, 9])
list_select(l, list_grade_up(l))
map_extract_value(map(['a', 'Z'], [[n], [m]]), s); map_extract_value(CASE WHEN n > 0 THEN MAP {'a': 1} END, 'a')
sum(n) OVER (ORDER BY g); list(s) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 PRECEDING)
"""
AGGREGATES = """
count(*) FILTER (n > 0); count(DISTINCT (n, m)); count(DISTINCT m); sum(n) / sum(m); min(s); max(s); min(n > 0)
bool_or(n > 0); bool_and(n > 0); any_value(CASE WHEN id = 2 THEN s END); list_sort(list(s)); list(s) FILTER (n = 3)
list(s ORDER BY n DESC, id); list(id ORDER BY m NULLS FIRST, s DESC); min({'n': n, 's': s}).s; arg_min(s, n)
sum(n::DOUBLE)::BIGINT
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
    columns = ", ".join(f"{expression} AS c{number}" for number, expression in enumerate(expressions))
    query = f"SELECT {columns} FROM t {rest} ORDER BY {key}"

    def results(runner):
        # As text, so that NaN equals itself and no integer equals a fraction.
        values = (repr(list(column)) for column in zip(*runner.rows(query, **VALUES), strict=True))
        return dict(zip(expressions, values, strict=True))

    assert results(engine) == results(engine.local)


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
def test_constructs_that_might_differ_are_rejected(query):
    with pytest.raises(NotPortable):
        translate(query, {})


def test_every_table_has_a_translation(home):
    for table in TABLES.values():
        assert "SELECT" in translate(unsliced(table.query), table.query_values(home.settings, march(1)))


def test_a_cast_that_would_be_formatted_differently_is_rejected(home):
    refusal = pytest.raises(CoclickError, match="A cast from double to STRING has no translation")
    with refusal, connect_for_tables(on_spark(home).settings) as engine:
        engine.rows("SELECT (3 / 2)::VARCHAR")


def published(home):
    """What the home stores and serves, and what its checks found."""
    lake, client = Lake(home.settings), Client(home.path)
    items = [item for (item,) in home.rows("SELECT DISTINCT item_id FROM clicks ORDER BY ALL LIMIT 20")]
    users = [user for (user,) in home.rows("SELECT DISTINCT user_id FROM clicks ORDER BY ALL LIMIT 20")]
    lookups = [replace(client.lookup(user, items), release=None) for user in users]
    assert any(lookup.history and any(lookup.neighbors.values()) for lookup in lookups)
    profiles = [{check.day: check.profile for check in lake.ledger.all(kind)} for kind in (LogCheck, FeatureCheck)]
    return home.versions(), profiles, lookups, len(home.online_keys())


@pytest.fixture
def empty_redis(redis_url):
    redis.Redis.from_url(redis_url).flushall()
    return redis_url


def test_the_example_gives_the_same_tables_and_release(home, tmp_path, empty_redis, monkeypatch):
    expected = published(home.with_example().copy(tmp_path / "duckdb").run("publish"))
    # Broken in this process only, which proves that the executors do the encoding.
    monkeypatch.setattr(Rows, "encode", None)
    on_spark(home, online_store=empty_redis).run("publish")

    assert published(home) == expected
    assert not list((home.path / "lake").glob("*/*/*.parts"))
    assert not Builder(Lake(home.configure().settings), [march(1), march(2)]).stale_days()


def assert_tables_are_the_same(home, days, **overrides):
    """Rebuild on Spark each table that DuckDB has built, and compare the two."""
    lake, spark_lake = Lake(home.settings), Lake(on_spark(home, **overrides).settings)
    for table in lake.catalog.tables.values():
        for day in days:
            inputs = inputs_of(lake, table, day)
            expected, actual = write_table(lake, table, day, inputs), write_table(spark_lake, table, day, inputs)
            assert (actual.rows, actual.version) == (expected.rows, expected.version), (table.name, day)


def test_declared_features_give_the_same_tables(home):
    lake, day = Lake(build_declared(home, Logs.draw(Random(0))).settings), march(3)
    spark = on_spark(Home(home.path / "other")).settings
    spark_lake = Lake(lake.settings.model_copy(update={"engine": spark.engine, "spark": spark.spark}))
    for table in (table for table in lake.catalog.tables.values() if table != TABLES.get(table.name)):
        inputs = inputs_of(lake, table, day)
        expected, actual = write_table(lake, table, day, inputs), write_table(spark_lake, table, day, inputs)
        assert (actual.rows, actual.version) == (expected.rows, expected.version), table.name


def test_random_logs_give_the_same_tables(home):
    overrides = {"timezone": "Europe/Berlin", "logs__max_user_clicks": 9, "graph__neighbors": 3, "graph__user_cap": 2}
    overrides |= {"features__history": 4, "features__page_context": 2, "features__candidates": 2}
    overrides |= {"features__freshness": "realtime"}
    home.configure(**overrides).write("items/items.csv", "item_id,colour,price\n007,red,1.5\né,,2\nnever,blue,")
    home.write("users/users.csv", "user_id,age,town\nu1,30,Köln\nu9,,Rome")
    build_random_logs(home, Random(1), by_request=True)
    assert_tables_are_the_same(home, [march(2)], **overrides)


@long
@settings(max_examples=5, phases=[Phase.generate])
@given(seed=st.integers(), overrides=SETTINGS, by_request=st.booleans())
def test_random_logs_give_the_same_tables_under_any_settings(tmp_path_factory, seed, overrides, by_request):
    home = Home(tmp_path_factory.mktemp("random")).configure(**overrides)
    build_random_logs(home, Random(seed), by_request)
    assert_tables_are_the_same(home, [march(2), march(3)], **overrides)


def test_files_match_duckdbs_row_order_and_layout(engine, tmp_path, monkeypatch):
    monkeypatch.setitem(engine.local.catalog.tables, "bots", TABLES["bots"].model_copy(update={"row_group_rows": 100}))
    engine.register("users", pa.table({"clicks": Random(0).sample(range(900), 900)}))
    query = "SELECT 'u' AS user_id, clicks FROM users ORDER BY clicks"
    engine.spark.conf.set(coalescing := "spark.sql.adaptive.coalescePartitions.enabled", False)
    try:
        paths = engine.copy(query, "bots", tmp_path / "spark.parquet", day=march(1))
    finally:
        engine.spark.conf.unset(coalescing)

    (expected,) = engine.local.copy(query, "bots", tmp_path / "duckdb.parquet", day=march(1))
    assert len(paths) == 2
    assert pa.concat_tables(map(pq.read_table, paths)) == pq.read_table(expected)
    assert pq.read_metadata(paths[0]).row_group(0).num_rows == 100


def test_a_file_that_spark_cannot_see_stops_the_step(home):
    settings = on_spark(home).settings
    with (
        pytest.raises(CoclickError, match="must have the home at the same path"),
        connect_for_tables(settings) as engine,
    ):
        engine.register("t", pa.table(ROWS))
        (engine.local.scratch / "t.parquet").unlink()
        engine.rows("FROM t")


def test_a_connect_server_that_is_down_is_reported(home):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        master = f"sc://127.0.0.1:{closed_port.getsockname()[1]}/;token=secret"
        _, errors = on_spark(home.with_example(), master).start("run").communicate()
    assert "Spark Connect" in errors and "cannot be reached" in errors and "secret" not in errors


@pytest.mark.parametrize(
    ("master", "store", "reached"),
    [
        ("local[2]", "redis://localhost", True),
        ("spark://spark.example:7077", "redis://:a;b@redis.example", True),
        ("spark://spark.example:7077", "redis://:a;b@127.0.0.1:6380/1", False),
        ("sc://[::1]:15002/;token=t", "redis://localhost", True),
        ("yarn", "redis://localhost", False),
        ("local[2]", None, False),
    ],
)
def test_the_driver_publishes_to_a_store_that_executors_cannot_reach(home, master, store, reached):
    assert executors_reach_store(on_spark(home, master, **{"online_store": store} if store else {}).settings) == reached


@long
@pytest.mark.skipif(not RANKLENS.exists(), reason="the RankLens logs are not beside the checkout")
def test_ranklens_gives_the_same_tables_and_release(tmp_path):
    create_home(tmp_path / "duckdb", RANKLENS)
    duckdb = Home(tmp_path / "duckdb")
    spark = duckdb.copy(tmp_path / "spark")
    text = (duckdb.path / "coclick.toml").read_text()
    (spark.path / "coclick.toml").write_text(f"{(on_spark(spark).path / 'coclick.toml').read_text()}\n{text}")
    assert published(spark.run("publish")) == published(duckdb.run("publish"))


@long
@pytest.mark.parametrize("cluster", ["standalone", "connect"])
def test_a_cluster_gives_the_same_tables_and_release(home, tmp_path, empty_redis, cluster):
    home.with_example().configure(**(realtime := {"features__freshness": "realtime"}))
    expected = published(home.copy(tmp_path / "duckdb").run("publish"))
    with standalone(tmp_path) if cluster == "standalone" else connect_server(tmp_path, QUICK) as master:
        run = on_spark(home, master, online_store=empty_redis, **realtime).start("run", "--until", "publish")
        _, errors = run.communicate()
    assert run.returncode == 0, errors
    assert published(home) == expected
    if cluster == "standalone":
        busy = {
            log.parents[2].name for log in tmp_path.glob("worker*/*/*/stderr") if "Finished task" in log.read_text()
        }
        assert busy == {"worker0", "worker1"}


@pytest.mark.parametrize("peer", [rebuild.on_duckdb, pytest.param(rebuild.on_spark, marks=long)])
def test_the_benchmarks_full_rebuilds_give_the_same_neighbors(tmp_path, peer):
    home = Home(tmp_path / "home").configure(graph__neighbors=4, graph__user_cap=2)
    *_, days = build_random_logs(home, Random(2), by_request=True)
    lake = Lake(home.settings)
    peer(lake.paths(lake.select("behaviour")), tmp_path / "out", home.settings)

    actual = [tuple(row.values()) for row in pq.read_table(tmp_path / "out").to_pylist()]
    expected = home.rows(f"SELECT * EXCLUDE (day) FROM neighbors WHERE day = '{days[-1]}'")
    assert len(actual) > 20
    assert sorted(actual) == sorted(expected)

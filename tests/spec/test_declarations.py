"""A wrong declaration is refused before anything is built, and a right one rebuilds only what depends on it."""

import pytest

from coclick import CoclickError
from tests.support.homes import Home

COUNTER = 'features.counters.by_brand = { by = ["item.brand"], days = [1, 7] }\n'
CLICKERS = "SELECT item_id, count(*) AS clickers FROM clicks GROUP BY ALL"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("built") / "home")
    home.write("items/items.csv", "item_id,brand,price,genres\nA,x,1.5,a|b\nB,y,2.5,b")
    for day in (1, 2):
        home.write_day(day)
    return home.run()


def declare(home, settings="", **queries):
    (home.path / "coclick.toml").write_text(settings)
    (home.path / "features").mkdir(exist_ok=True)
    for path in (home.path / "features").iterdir():
        path.unlink()
    for name, query in queries.items():
        (home.path / "features" / f"{name}.sql").write_text(query)
    return home


def rebuilt_by(home):
    before = home.build_times()
    return {table for (table, day), time in home.run().build_times().items() if before.get((table, day)) != time}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('logs.items.tags = ["genre"]', r"logs.items.tags: no file of items has a column genre \(did you mean genres"),
        ('logs.items.colours = ["genres"]', "colours is neither a setting nor a type"),
        ('logs.page_views.request.categorical = ["id"]', "a built-in feature has that name"),
        ('features.counters.c.by = ["item.price"]', "price is a number; list it under logs.items.categorical"),
        ('features.counters.c.by = ["item.maker"]', "the items have no attribute maker"),
        ('features.counters.c.by = ["request.device"]', "request.device is not a categorical field"),
        ('features.counters.c.by = ["brand"]', "'brand' is not user_id, item_id"),
        ('features.counters.c.by = ["user_id", "item_id", "query", "item.a", "item.b"]', "at most 4"),
        ('features.counters.c = { by = ["user_id"], day = [1] }', r"features.counters.c.day \(did you mean days"),
        ('outcomes.like = { column = "a", files = "b" }', "either `column` or `files`"),
        ("serving.objective = { purchase = 1 }", "serving.objective.purchase: there is no such outcome"),
    ],
)
def test_a_wrong_setting_is_refused(built, tmp_path, settings, cause):
    home = declare(built.copy(tmp_path / "home"), settings)
    with pytest.raises(CoclickError, match=cause) as error:
        home.run()
    assert "coclick.toml" in str(error.value) and declare(home).build_times() == built.build_times()


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT item_id, colour FROM clicks", 'column "colour" not found'),
        ("SELEC 1", "syntax error"),
        (f"{CLICKERS}; {CLICKERS}", "one SELECT"),
        ("DROP TABLE clicks", "one SELECT"),
        ("SELECT item_id, user_id, 1 AS n FROM clicks", "either user_id or item_id"),
        ("SELECT item_id, count(*) FROM clicks GROUP BY ALL", "needs a name of its own"),
        ("SELECT item_id, 1 AS n FROM clicks", "gives 6 rows for one item_id"),
        ("SELECT item_id, min(user_id)::INTEGER AS n FROM clicks GROUP BY ALL", "fails on 2026-03-02: Conversion"),
        ("SELECT item_id, avg(label) AS rate FROM samples GROUP BY ALL", "samples does not exist.*It can read clicks"),
        ("SELECT item_id, 1 AS n FROM clicks, read_parquet('lake/*/*/*')", "It can read clicks"),
        ("SELECT item_id, max(now()) AS n FROM clicks GROUP BY ALL", r"use \$day"),
        ("SELECT item_id, count(*) AS n FROM clicks WHERE day < current_date GROUP BY ALL", r"use \$day"),
        ("SELECT item_id, {'a': 1} AS n FROM items", "STRUCT"),
        ("SELECT item_id, 1 AS ctr FROM items", "a built-in feature has that name"),
        ("SELECT item_id, range(5000) AS v FROM items", "5,000 numbers, and a vector's limit is 4,096"),
    ],
)
def test_a_wrong_query_is_refused(built, tmp_path, query, cause):
    home = declare(built.copy(tmp_path / "home"), COUNTER, mine=query)
    with pytest.raises(CoclickError, match=cause) as error:
        home.run()
    assert "features/mine.sql" in str(error.value) and declare(home).build_times() == built.build_times()


def test_a_change_rebuilds_only_what_depends_on_it(built, tmp_path):
    home = declare(built.copy(tmp_path / "home"), COUNTER)
    assert rebuilt_by(home) == {"page_fields", "impression_events", "counts_by_brand", "counter_by_brand", "samples"}
    assert rebuilt_by(declare(home, COUNTER.replace("1, 7", "7"))) == {"counter_by_brand", "samples"}
    assert rebuilt_by(declare(home, clickers=CLICKERS)) == {"sql_clickers", "item_features", "samples"}
    assert home.rows("SELECT item_clickers FROM item_features WHERE item_id = 'A' ORDER BY day") == [
        (None,),
        (3,),
        (6,),
    ]
    assert rebuilt_by(declare(home, clickers=f"-- A comment\n{CLICKERS.replace(' FROM', chr(10) + 'FROM')};")) == set()

    as_text = CLICKERS.replace("count(*)", "count(*)::VARCHAR")
    with pytest.raises(
        CoclickError, match=r"features/clickers\.sql makes clickers categorical, but it was built as numeric"
    ):
        declare(home, clickers=as_text).run()
    assert declare(home).run().versions() == built.versions()
    assert "sql_clickers" in rebuilt_by(declare(home, clickers=as_text))

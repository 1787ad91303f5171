import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coclick import Client, CoclickError
from coclick.onboarding.simulation import Shop
from coclick.tables.leaks import dispersions
from tests.support.homes import Home, march


def stored_items(home):
    return home.rows("SELECT item_id, categories, numbers FROM items ORDER BY day, item_id")


def colours(home):
    """Item A's colour, by the day that the features serve."""
    query = "SELECT right(serves_day, 1), item_categories['colour'] FROM item_features WHERE item_id = 'A'"
    return dict(home.rows(query))


def test_columns_are_split_into_categories_and_numbers(home):
    home.write_day(1)
    home.write("items/items.csv", "Item ID;Price;zip;brand_id;size;it's\nA;9,5;0123;4;38;x\nB;n/a;4567;5;40;\nB;1;;;;")
    assert home.configure(logs__items__categorical=["size"]).ingest()["duplicates"] == 1
    assert stored_items(home) == [
        ("A", {"brand_id": "4", "it's": "x", "size": "38", "zip": "0123"}, {"price": 9.5}),
        ("B", {}, {"price": 1.0}),
    ]


def test_numbers_are_read_as_spreadsheets_save_them(home):
    home.write_day(1)
    spellings = ["1299.5", "1,299.50", "1.299,5", "1 299,5", "$1,299.50", "1299,50 €"]
    cells = [*spellings * 4, "#DIV/0!", "ask us"]
    home.write_csv("items/items.csv", "item_id,price", [(f"{index:02}", cell) for index, cell in enumerate(cells)])
    home.ingest()
    assert [numbers for _, _, numbers in stored_items(home)] == [{"price": 1299.5}] * 24 + [{}] * 2


def test_an_ambiguous_number_is_rejected(home):
    home.write_day(1)
    home.write("items/items.csv", 'item_id,price\nA,"1,234"\nB,5')
    with pytest.raises(CoclickError, match="decimals or thousands"):
        home.ingest()
    assert not list(home.path.glob("lake/**/*.parquet"))


def test_a_day_sees_the_snapshot_of_the_day_before(home):
    for day in (1, 2, 3):
        home.write_day(day)
    home.write("items/2026-03-01.csv", "item_id,colour\nA,red")
    home.write("items/dt=2026-03-02/part-0.csv", "item_id,colour\nA,blue")
    assert colours(home.run()) == {"1": "red", "2": "red", "3": "blue", "4": "blue"}


@pytest.fixture(scope="module")
def four_days(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("four"))
    Shop(items=800, users=600, pages_per_day=600, days=4).write(home.logs, march(4))
    return home.run()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "leak", "through"),
    [
        ("items/items.csv", "sum(label)", 4),
        ("items/items.csv", "round(avg(label), 3)", 4),
        ("items/items.csv", "CASE WHEN max(label) = 1 THEN 'clicked' ELSE 'not' END", 4),
        ("items/2026-03-03.csv", "sum(label) FILTER (day = '2026-03-03')", 3),
        ("users/users.csv", "sum(label) FILTER (day > '2026-03-02')", 4),
    ],
)
def test_an_attribute_that_leaks_clicks_is_reported_and_left_out_of_those_days(four_days, home, name, leak, through):
    entity = name[:4]
    for path in four_days.logs.glob("*/2026*"):
        home.write(path.relative_to(four_days.logs), path.read_bytes())
    clean = {"item": "any_value(numbers['price'])", "user": "any_value(categories['plan'])"}[entity]
    rows = f"samples JOIN (SELECT * EXCLUDE (day) FROM {entity}s) USING ({entity}_id)"
    query = f"SELECT {entity}_id, {clean}, {leak} FROM {rows} GROUP BY 1"
    home.write_csv(name, f"{entity}_id,clean,leaky", four_days.rows(query))

    (note,) = home.run("publish").status()["notes"]
    assert f"attributes, leaky leaks the clicks up to 2026-03-0{through}" in note
    table, day = ("item_features", "day(day + 1)") if entity == "item" else ("sample_pages", "day(day)")
    seen = home.rows(
        f"SELECT DISTINCT {day}, unnest(map_keys({entity}_numbers) || map_keys({entity}_categories)) FROM {table}"
    )
    assert {day for day, name in seen if name == "clean"} >= {1, 2, 3, 4}
    assert all(day > through for day, name in seen if name == "leaky")
    response = Client(home.path).lookup("u1", ["i1"])
    assert "leaky" in (response.items[0] if entity == "item" else response.user).attributes


def test_attributes_without_leaks_are_left_alone(four_days):
    assert four_days.status()["notes"] == []


@settings(max_examples=30)
@given(st.integers(0, 1000), st.sampled_from([2, 20, 500]), st.sampled_from([0.02, 0.3]))
def test_even_the_true_rate_leaves_binomial_variance(seed, impressions, ctr):
    random = np.random.default_rng(seed)
    rates, shown = np.sort(random.beta(2, 2 / ctr, 20_000)), random.poisson(impressions, 20_000)
    counts = np.stack([shown, random.binomial(shown, rates)]).astype(float)
    assert all(share > 0.8 for share, pairs in dispersions(counts, None) if pairs > 500)
    assert dispersions(counts[:, np.argsort(counts[1])], None)[0][0] < 0.1


def test_an_overwritten_snapshot_makes_no_earlier_day_stale(home):
    home.write_day(1)
    home.write_day(2)
    home.write("items/items.csv", "item_id,colour\nA,red")
    before = home.run().build_times()
    home.write("items/items.csv", "item_id,colour\nA,blue")
    after = home.run().build_times()

    assert colours(home) == {"1": "red", "2": "red", "3": "blue"}
    assert {key for key in before if before[key] != after[key]} == {("item_features", 2)}


def test_an_empty_export_does_not_wipe_the_attributes(home):
    home.write_day(1)
    home.write("items/items.csv", "item_id,colour\nA,red")
    home.ingest()
    home.write("items/items.csv", "item_id,colour\n")
    with pytest.raises(CoclickError, match="describes no items"):
        home.ingest()


def test_other_columns_or_a_setting_resolve_an_ambiguous_number(home):
    home.write_day(1)
    home.write("items/items.csv", "item_id;price;stock\nA;9,5;1.500")
    home.write("users/users.csv", 'user_id,spent\nu,"1,234"')
    home.configure(logs__users__decimal_mark=".").ingest()
    assert home.rows("SELECT numbers FROM items") == [({"price": 9.5, "stock": 1500},)]
    assert home.rows("SELECT numbers FROM users") == [({"spent": 1234},)]


def test_a_total_and_a_repeated_header_are_not_items(home):
    home.write_day(1)
    home.write("items/items.csv", "item_id,price\ntotal,1\nitem_id,price\nA,2\nTotal,3\n,\n")
    assert home.ingest()["quarantined"] == 2
    assert stored_items(home) == [("A", {}, {"price": 2}), ("total", {}, {"price": 1})]

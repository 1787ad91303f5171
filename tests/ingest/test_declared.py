"""Fields, flags, outcomes' logs and typed attributes that a home declares."""

import pytest

from coclick import CoclickError
from coclick.ingest.logged_days import logged_days
from coclick.ingest.run import ingest
from coclick.storage.lake import Lake
from coclick.storage.records import Delivery, Rewrite
from tests.ingest.test_events import NOON, as_json_lines, as_parquet
from tests.support.homes import march

PAGES = "request_id,user_id,event_time,item_id,position"
ORDERS = "user_id,item_id,event_time,value"
DEVICE = {"logs__page_views__request__categorical": ["device"]}
SCORE = {"logs__page_views__item__numeric": ["score"]}
LIKE = {"outcomes__like__column": "is_like"}
PURCHASE = {"outcomes__purchase__files": "orders"}
DEVICES = "SELECT request_id, request_device_categorical FROM page_views ORDER BY 1"
SCORES = "SELECT item_id, impression_score_numeric FROM page_views ORDER BY 1"


def write_page(home, request, **cells):
    home.write_csv(
        f"page_views/{request}.csv", ",".join([PAGES, *cells]), [(request, "u", NOON, "A", 1, *cells.values())]
    )


def accounts(home):
    records = Lake(home.settings).ledger.all(Delivery)
    return {record.file: (record.accepted, record.duplicates, record.quarantined, record.days) for record in records}


def test_duplicates_merge_without_losing_a_field(home):
    home.configure(**DEVICE, **SCORE, **LIKE)
    rows = [
        f"r;u;{NOON};A;1; ios ;;0",
        f"r;u;{NOON};A;1;;0,5;yes",
        f"r;u;{NOON};B;2;ios;1.250;",
        f"r;u;{NOON};C;3;;x;?",
    ]
    home.write("page_views/a.csv", "\n".join([PAGES.replace(",", ";") + ";Device;score;is_like", *rows]))
    assert home.ingest() == {"accepted": 3, "duplicates": 1, "quarantined": 0}
    home.write_csv("page_views/late.csv", PAGES, [("r", "u", NOON, "B", 2)])
    home.ingest()
    query = "SELECT request_device_categorical, impression_score_numeric, outcome_like FROM page_views ORDER BY item_id"
    assert home.rows(query) == [("ios", 0.5, True), ("ios", 1250, False), (None, None, None)]


@pytest.mark.parametrize("scores", ["0.5||2", "0,5;NA;2", "[0.5, null, 2.0]", "[0.5, None, 2]", "{0.5,NULL,2}"])
def test_an_item_field_is_a_list_beside_item_ids(home, scores, caplog):
    rows = [("r", "u", NOON, "A|B|C", scores), ("s", "u", NOON, "D|E", "1|2|3")]
    home.configure(**SCORE).write_csv("page_views/a.csv", "request_id,user_id,event_time,item_ids,score", rows)
    home.ingest()
    assert home.rows(SCORES) == [("A", 0.5), ("B", None), ("C", 2), ("D", None), ("E", None)]
    assert "score is not a number in 2 cells, such as '1|2|3'" in caplog.text


@pytest.mark.parametrize("encode", [as_json_lines, as_parquet])
def test_nested_items_give_fields_to_candidates(home, encode):
    items = [{"id": "A", "score": 0.25, "why": ["new", "a, b"]}, {"id": "B", "score": None, "why": []}]
    home.write("candidates/a", encode([{"request_id": "r", "event_time": NOON, "items": items}]))
    home.configure(
        logs__candidates__columns__item_ids="items.id",
        logs__candidates__item__numeric=["items.score"],
        logs__candidates__item__tags=["items.why"],
    ).ingest()
    query = "SELECT impression_items_score_numeric, impression_items_why_tags FROM candidates ORDER BY rank"
    assert home.rows(query) == [(0.25, ["a, b", "new"]), (None, None)]


def test_a_flag_comes_from_a_combined_log_and_follows_its_setting(home):
    rows = [("r", "u", NOON, "A", 1, 1, 1, 0), ("r", "u", NOON, "B", 2, 0, 1, 1)]
    home.write_csv("page_views/a.csv", f"{PAGES},clicked,is_like,liked", rows)
    query = "SELECT list(outcome_like ORDER BY item_id) FROM {}"
    for column, flags in {"is_like": [True, True], "liked": [False, True]}.items():
        home.configure(logs__clicks__files="page_views", outcomes__like__column=column).ingest()
        assert home.rows(query.format("page_views")) == [(flags,)]
        assert home.rows(query.format("clicks")) == [(flags[:1],)]


def test_a_field_declared_later_is_read_from_the_files_that_remain(home):
    write_page(home, "gone", device="tv")
    write_page(home, "older")
    write_page(home, "r", device="ios")
    home.ingest()
    before, lineage = accounts(home), Lake(home.settings).partitions["page_views"][march(1)].lineage_digest
    (home.logs / "page_views/gone.csv").unlink()
    assert home.configure(**DEVICE).ingest() == {"accepted": 0, "duplicates": 0, "quarantined": 0}
    assert home.rows(DEVICES) == [("gone", None), ("older", None), ("r", "ios")]
    assert accounts(home) == before
    assert Lake(home.settings).partitions["page_views"][march(1)].lineage_digest == lineage

    write_page(home, "s", device="web")
    home.configure().ingest()
    write_page(home, "t", device="app")
    assert home.configure(**DEVICE).ingest()["accepted"] == 1
    assert home.rows(DEVICES)[2:] == [("r", "ios"), ("s", "web"), ("t", "app")]
    assert not Lake(home.settings).ledger.all(Rewrite)
    stored = home.stored()
    home.ingest()
    assert home.stored() == stored


def test_declaring_a_field_does_not_store_the_rows_of_a_held_file(home):
    for request in ("r", "s"):
        home.write_csv(f"page_views/{march(1)}.csv", f"{PAGES},device", [(request, "u", NOON, "A", 1, request * 3)])
        home.ingest()
    home.configure(**DEVICE).ingest()
    assert home.rows(DEVICES) == [("r", None)]


def test_a_lost_day_is_repaired_under_other_declarations(home):
    write_page(home, "r", device="ios")
    home.ingest()
    next((home.path / "lake/page_views").rglob("*.parquet")).unlink()
    home.configure(**DEVICE).ingest()
    assert home.rows(DEVICES) == [("r", "ios")]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        (
            {"logs__page_views__request__categorical": ["devise"]},
            r"request.categorical: no file of page_views has .* devise \(did you mean device\?\).*position, device",
        ),
        (LIKE, "outcomes.like.column: no file of clicks or page_views has a column is_like"),
        ({"logs__page_views__item__numeric": ["device"]}, "item.numeric: no cell of device is a number.*'ios'"),
        ({"outcomes__like__column": "device"}, "no cell of device is yes or no"),
        ({"logs__candidates__item__numeric": ["score"]}, "no file of candidates has"),
        ({"logs__items__tags": ["colours"]}, r"logs.items.tags: .* \(did you mean colour\?\)"),
        ({"logs__items__vector": ["colour"]}, "no cell of colour is a list of numbers"),
        ({"outcomes__purchase__files": "items"}, r"no column user_id.*\[outcomes.purchase.columns\]"),
    ],
)
def test_a_wrong_declaration_stores_nothing(home, declared, cause):
    write_page(home, "r", device="ios")
    home.write("items/a.csv", "item_id,colour\nA,red")
    with pytest.raises(CoclickError, match=cause):
        home.configure(**declared).ingest()
    assert not accounts(home)
    assert not list(home.path.glob("lake/**/*.parquet"))


def test_an_outcomes_log_is_read_like_the_others(home):
    write_page(home, "r")
    lines = ["u;A;01/03/2026 13:00;9,5;paid"] * 2 + ["u;;01/03/2026 13:00;1;paid", "u;B;01/03/2026 13:00;1;void"]
    home.write("orders/a.csv", "\n".join(["user_id;sku;event_time;value;state", *lines]))
    home.configure(
        **PURCHASE,
        outcomes__purchase__columns__item_id="sku",
        outcomes__purchase__where__state="paid",
        outcomes__purchase__time_format="%d/%m/%Y %H:%M",
    )
    assert home.ingest() == {"accepted": 2, "duplicates": 1, "quarantined": 1}
    assert home.rows("SELECT log, line, reason FROM quarantine") == [("log_purchase", 4, "item_id is empty")]
    next((home.path / "lake/log_purchase").rglob("*.parquet")).unlink()
    home.ingest()
    assert home.rows("SELECT day, user_id, item_id, value FROM log_purchase") == [(march(1), "u", "A", 9.5)]


def test_an_outcomes_log_neither_opens_nor_blocks_a_day(home, caplog):
    write_page(home, "r")
    name, items = f"orders/{march(1)}.csv", "SELECT string_agg(item_id, '' ORDER BY item_id) FROM log_purchase"
    home.write_csv(name, ORDERS, [("u", "A", NOON, 1), ("u", "Z", "2026-03-02T10:00:00Z", 1)])
    home.configure(**PURCHASE).ingest()
    assert logged_days(Lake(home.settings)) == [march(1)]

    home.write_csv(name, ORDERS, [("u", "B", NOON, 10)])
    home.write("orders/broken.csv", f"{ORDERS}\nu,C,soon,1")
    write_page(home, "s")
    assert home.ingest()["accepted"] == 2
    assert not Lake(home.settings).ledger.all(Rewrite)
    assert all(phrase in caplog.text for phrase in ("Both versions are kept", "broken.csv: none of its times"))
    home.write_csv("orders/broken.csv", ORDERS, [("u", "C", NOON, 1)])
    home.ingest()
    assert home.rows(items) == [("ABCZ",)]
    ingest(home.settings, [march(1)], reingest=True)
    assert home.rows(items) == [("BCZ",)]


@pytest.mark.parametrize("encode", [as_json_lines, as_parquet])
def test_typed_attributes_stay_text_even_if_declared_later(home, encode):
    write_page(home, "r")
    home.write("items/a", encode([{"item_id": "A", "tag": "20,43", "made": 1772359200, "image": [0.5, 1.5], "n": 2}]))
    home.ingest()
    home.configure(logs__items__tags=["tag"], logs__items__date=["made"], logs__items__vector=["image"]).ingest()
    texts = {"tag": "20,43", "made": "1772359200", "image": "[0.5,1.5]"}
    assert home.rows("SELECT categories, numbers FROM items") == [(texts, {"n": 2})]

"""Logs in the shapes that common tools write: each is read right, or refused with its cause."""

import json
import re
import shutil
from pathlib import Path

import pytest

from coclick import CoclickError
from coclick.onboarding.create_home import create_home
from coclick.onboarding.findings import Sample
from tests.support.homes import Home

INPUTS = Path(__file__).parents[1] / "inputs"
SAMPLES = "SELECT count(*), sum(label) FROM samples"
FULL = [(96, 24)]


def init(home, logs=None):
    findings = create_home(home.path / "home", INPUTS / logs / "logs" if logs else home.logs)
    return Home(home.path / "home"), findings


def configure(home, text):
    (home.path / "coclick.toml").write_text(text)
    return home


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ga4-click-in-list", "personalize-impression"])
def test_an_explicit_mapping_gives_every_sample(home, name):
    shutil.copytree(INPUTS / name, home.path, dirs_exist_ok=True)
    assert home.run().rows(SAMPLES) == FULL


@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [
        ("numpy-list", "SELECT count(DISTINCT item_id), max(position) FROM page_views", (12, 4)),
        ("ga4-click-in-list", "SELECT min(item_id), count(query) FROM page_views", ("101", 96)),
        ("personalize-impression", "SELECT count(*), max(position) FROM page_views", (96, 4)),
        ("ga4-flat-all-clicks", "SELECT count(*) FROM page_views", (96,)),
        ("hive-label", "SELECT count(*) FROM page_views", (96,)),
        ("date-yyyymmdd", "SELECT strftime(min(event_time), '%X') FROM clicks", ("09:00:07",)),
        ("date-and-time-columns", "SELECT min(event_time)::VARCHAR FROM clicks", ("2026-03-02 09:00:27+00",)),
        ("delta-stale", "SELECT min(numbers['price']), max(numbers['price']) FROM items", (20, 20)),
        ("tag-list-as-decimal", "SELECT categories['tag'] FROM items WHERE item_id = '103'", ("3,17",)),
        ("backslash-n-user", "SELECT count(DISTINCT user_id) FROM page_views", (3,)),
        ("firehose", "SELECT count(*) FROM quarantine", (0,)),
        ("spark-csv-escape", """SELECT count(*) FROM clicks WHERE query = 'tv 32"'""", (6,)),
        ("recbole-init", "SELECT count(*) FROM items", (12,)),
        ("orc", "SELECT count(*) FROM quarantine", (0,)),
        ("gzip-without-suffix", "SELECT count(*) FROM quarantine", (0,)),
    ],
)
def test_init_needs_no_edits(home, name, query, expected):
    created, findings = init(home, name)
    assert findings.problems == []
    if "page_views" in findings.logs:
        assert (findings.sample.impressions, findings.sample.clicked, findings.sample.found) == (96, 24, 24)
    created.ingest()
    assert created.rows("SELECT count(*) FROM clicks") == [(24,)]
    assert created.rows(query) == [expected]


def test_labels_within_ids_need_a_query_and_the_one_that_init_suggests_works(home):
    _, findings = init(home, "mind-impressions")
    (query,) = re.findall(r'query = ".*"', findings.problems[0])
    common = f"files = 'behaviors.tsv'\n{query}\ncolumns = {{ request_id = 'impression_id', event_time = 'time' }}"
    logs = f"[logs]\npath = '{INPUTS}/mind-impressions/logs'\ntime_format = '%m/%d/%Y %I:%M:%S %p'"
    configure(home, f"{logs}\n[logs.clicks]\n{common}\n[logs.page_views]\n{common}").ingest()
    assert home.rows("SELECT count(*), max(position), min(item_id) FROM page_views") == [(96, 4, "N101")]
    assert home.rows("SELECT count(*) FROM clicks") == [(24,)]


def test_a_file_with_no_header_says_so_and_a_setting_names_its_columns(home):
    _, findings = init(home, "headerless-tsv")
    assert "seems to have no header" in findings.problems[0]
    settings = f"logs.path = '{INPUTS}/headerless-tsv/logs'\n[logs.clicks]\nfiles = 'enriched'\n"
    with pytest.raises(CoclickError, match=r"no header.*header = \["):
        configure(home, settings).ingest()
    settings += "header = { event_time = 4, user_id = 9, action = 11, item_id = 12 }\nwhere = { action = 'click' }"
    assert configure(home, settings).ingest()["accepted"] == 24
    assert home.status()["left_out"] == {"clicks": 96}


def test_a_log_with_no_users_or_requests_labels_its_own_rows(home):
    home.write_csv(
        "log.csv", "item,ts,click", [(item, 1772359200 + n, int(item == "A")) for n in range(5) for item in "AB"]
    )
    created, findings = init(home)
    assert (findings.problems, findings.sample) == ([], Sample(pages=5, impressions=10, clicks=5, clicked=5, found=5))
    assert created.ingest() == {"accepted": 15, "duplicates": 0, "quarantined": 0}


def test_an_absurd_column_gives_way_to_the_next(home):
    rows = [("", "p", item, "2026-03-01 00:00", 1772359200, 1, int(item == "A")) for item in "ABC"]
    home.write_csv("log.csv", "user_id,visitor_id,item_id,timestamp,time,click,label", rows)
    _, findings = init(home)
    assert findings.problems == []
    assert findings.logs["clicks"]["columns"] == {"user_id": "visitor_id", "event_time": "time", "clicked": "label"}
    assert any("at midnight" in note for note in findings.notes)


CLICK = "user_id,item_id,event_time\nu,A,1772359200"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"clicks.csv": "user_id,item_id,date\nu,A,2026-03-01 00:00"}, "at midnight"),
        ({"clicks.csv": "user_id,item_id,date\nu,A,20260301"}, "a date with no time"),
        ({"clicks.csv": "user_id,item_id,event_time\nu,A|B,1772359200"}, "look like lists"),
        ({"clicks.csv": CLICK + "\n,A,1772359200" * 2}, "2 of the 3 rows of clicks .* user_id is empty"),
        ({"log.csv": "user,item,ts,action\nu,A,1772359200,saw\nu,A,1772359201,tapped"}, "action is saw, tapped"),
        ({"log.csv": "user,item,ts,click\nu,A,1772359200,0"}, "No row is in clicks"),
        ({"clicks.csv": CLICK, "views.csv": CLICK}, "Every impression would count as a click"),
        ({"clicks.csv": CLICK, "views.csv": CLICK.replace("u,A", "u,B")}, "Only 0 of 1 clicks find their page"),
        ({"export.csv.xz": b"\xfd7zXZ\0"}, "compressed with xz"),
    ],
)
def test_an_absurd_result_is_refused_with_its_cause(home, files, cause):
    for name, content in files.items():
        home.write(name, content)
    assert re.search(cause, " ".join(init(home)[1].problems))


def test_numbers_that_may_be_lists_get_a_question(home):
    home.write("clicks.csv", CLICK)
    home.write("items.csv", 'item_id,shelves\nA,3\nB,17\nC,"3,17"')
    assert any("Is shelves = 3,17 a number, or a list?" in note for note in init(home)[1].notes)


def as_lines(*events):
    return "\n".join(map(json.dumps, events))


def snowplow(second, action, products):
    """An enriched event, with the fields at their documented places."""
    schema = "iglu:com.snowplowanalytics.snowplow.ecommerce/{}/jsonschema/1-0-0".format
    entities = [{"schema": "iglu:com.snowplowanalytics.snowplow/web_page/jsonschema/1-0-0", "data": {"id": "page"}}]
    entities += [{"schema": schema("product"), "data": {"name": 'tv 32"', **each}} for each in products]
    cells = {
        0: "shop",
        3: "2026-03-01 23:00:00.000",
        6: f"e{second}",
        15: "u",
        30: '"Sale',
        124: f"2026-03-01 10:00:0{second}.000",
    }
    cells[52] = json.dumps({"data": entities})
    cells[58] = json.dumps({"data": {"schema": schema("snowplow_ecommerce_action"), "data": {"type": action}}})
    return "\t".join(cells.get(index, "") for index in range(131))


SEGMENT = {
    "type": "track",
    "anonymousId": "u",
    "userId": None,
    "messageId": "m",
    "timestamp": "2026-03-01T10:00:00.000Z",
}
ALGOLIA = [
    {"index": "products", "userToken": "u", "timestamp": 1772359200000} | event
    for event in [
        {"eventType": "view", "objectIDs": ["A", "7"]},
        {"eventType": "click", "objectIDs": ["7"], "positions": [2], "queryID": "q"},
        {"eventType": "view", "filters": ["brand:x"]},
        {"eventType": "conversion", "objectIDs": ["A"]},
    ]
]
GA4 = {
    "event_timestamp": 1772359200000000,
    "user_pseudo_id": "u",
    "event_params": [{"key": "ga_session_id", "value": {}}],
}
EXPORTS = [
    (
        "ga4",
        as_lines(
            GA4
            | {
                "event_name": "view_item_list",
                "items": [{"item_id": "A", "item_list_index": "(not set)"}, {"item_id": "7"}],
            },
            GA4 | {"event_name": "select_item", "items": [{"item_id": "7"}]},
            GA4 | {"event_name": "page_view", "items": []},
        ),
    ),
    (
        "segment",
        as_lines(
            SEGMENT
            | {
                "event": "Product List Viewed",
                "properties": {"products": [{"product_id": 7, "position": 2}, {"sku": "A", "position": 1}]},
            },
            SEGMENT | {"event": "Product Clicked", "properties": {"product_id": "7"}},
            SEGMENT | {"event": "Product Added", "properties": {"product_id": "A"}},
        ),
    ),
    (
        "snowplow",
        "\n".join(
            [
                snowplow(0, "list_view", [{"id": "A"}, {"id": "7", "position": 2}]),
                snowplow(1, "list_click", [{"id": "7"}]),
                snowplow(2, "add_to_cart", [{"id": "A"}]),
            ]
        ),
    ),
    ("algolia", as_lines(*ALGOLIA)),
    ("algolia", as_lines({"events": ALGOLIA})),
    (
        "personalize",
        "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,IMPRESSION\nu,7,1772359200,Click,A|7\nu,A,1772359260,Purchase,",
    ),
    ("personalize", "USER_ID,ITEM_ID,TIMESTAMP,IMPRESSION\nu,7,1772359200,A|7"),
]


@pytest.mark.parametrize(("recipe", "content"), EXPORTS, ids=[recipe for recipe, _ in EXPORTS])
def test_a_vendors_export_gets_its_recipe(home, recipe, content):
    home.write("export_20260301", content)
    findings = create_home(home.path / "home", home.logs, "Asia/Tokyo")
    assert (findings.problems, findings.notes[0]) == (
        [],
        f"export_[0-9]* is read by the recipe for {recipe}: see docs/sources.md.",
    )
    created = Home(home.path / "home")
    assert created.ingest() == {"accepted": 3, "duplicates": 0, "quarantined": 0}
    assert created.rows("SELECT user_id, position, item_id FROM page_views ORDER BY 2") == [
        ("u", 1, "A"),
        ("u", 2, "7"),
    ]
    assert created.rows("SELECT user_id, item_id, hour(event_time) FROM clicks") == [("u", "7", 19)]

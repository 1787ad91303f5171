"""`init` on exports that have none of Coclick's names."""

import json
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coclick import CoclickError
from coclick.onboarding.column_types import recognise
from coclick.onboarding.create_home import create_home
from coclick.onboarding.settings_file import assignments
from coclick.onboarding.simulation import Shop
from tests.support.homes import Home, march

SHOWN = "SELECT day, user_id, position, item_id, query FROM page_views ORDER BY ALL"


def init(exports, **options):
    findings = create_home(exports.path / "home", exports.logs, **options)
    return Home(exports.path / "home"), findings


def test_a_combined_log_from_a_spreadsheet_needs_no_edits(home):
    for day, hit in [(2, "A"), (13, "B")]:
        rows = [f"u1;{item};{day:02}/03/2026 10:00;{slot};{int(item == hit)};red" for slot, item in enumerate("AB")]
        home.write(
            f"ads [1]_{march(day)}.csv",
            "\n".join(["Report;;;;;", 'Visitor;SKU;it\'s "when";Slot;IsClick;Keywords', *rows]),
        )
    home.write("products.csv", "id;Price;Colour\nA;9,5;red\nB;1.299;green\n")
    home.write("notes.txt", "Exported on Friday")
    created, findings = init(home)
    home.write("ads [1]_2026-03-14.csv", 'Visitor;SKU;it\'s "when";Slot;IsClick\nu2;C;14/03/2026 10:00;0;0')
    created.ingest()

    assert findings.problems == []
    assert findings.rows["items"][1] == {"item_id": "B", "colour": "green", "price": 1299}
    assert (created.settings.logs.items.numeric, created.settings.logs.items.categorical) == (["price"], ["colour"])
    notes = " ".join(findings.notes)
    assert all(phrase in notes for phrase in ("like request_id", "No candidates", "Not used: notes.txt"))
    shown = [(march(day), "u1", position, item, "red") for day in (2, 13) for position, item in enumerate("AB", 1)]
    assert created.rows(SHOWN) == [*shown, (march(14), "u2", 1, "C", None)]
    assert created.rows("SELECT day, item_id FROM clicks ORDER BY 1") == [(march(2), "A"), (march(13), "B")]


def test_one_stream_of_nested_events_needs_no_edits(home):
    common = {"ts": 1772359200000, "context": {"user": {"id": 7}, "search_id": "s"}}
    events = [
        {"type": "impression", "results": [{"id": "A"}, {"id": "B"}]},
        {"type": "click", "product": {"id": "B"}},
        {"type": "purchase", "product": {"id": "A"}},
    ]
    home.write("dt=2026-03-01/part-0.json", "\n".join(json.dumps(common | event) for event in events))
    created, _ = init(home)
    assert created.ingest() == {"accepted": 3, "duplicates": 0, "quarantined": 0}
    assert created.rows(SHOWN) == [(march(1), "7", 1, "A", None), (march(1), "7", 2, "B", None)]
    assert created.rows("SELECT request_id, user_id, item_id FROM clicks") == [("s", "7", "B")]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("kinds", ["drama|crime", "drama", "crime|war|drama", "war"], "tags"),
        ("cast", ['["A B", "C"]', "[]"], "tags"),
        ("tag", ["39", "39,68", "2"], "tags"),
        ("film", ["Godfather, The (1972)", "Toy Story (1995)", "Fish Called Wanda, A (1988)"], "text"),
        ("Title", ["青い靴", "赤い帽子"], "text"),
        ("picture", ["[0.5, -1.0]", "[1e-3, 2.5]"], "vector"),
        ("picture", ["0.1 0.2 0.3 0.4", "1.5 2.5 -1.0 0.0"], "vector"),
        ("listed", ["2025-01-31", "2025-02-01T10:00:00Z"], "date"),
        ("created_at", ["1738281600", "1738368000"], "date"),
        ("views", ["1738281600", "1738368000"], None),
        ("price", ["9,5", "9,5", "5,9", "5,5 €"], None),
        ("fans", ["[1,10)", "[10,100)", "[1,10)", "[1,10)", "(100,500]"], None),
        ("brand name", ["Acme", "Acme", "Acme", "Zed", "Zed"], None),
        ("seller", ["s1", "s2", "s3"], None),
    ],
)
def test_an_attributes_type_is_recognised(name, values, expected):
    assert recognise(name, values) == expected


def test_the_unused_columns_are_ready_to_switch_on(home):
    Shop(items=80, users=50, pages_per_day=100, days=2, extras=True).write(home.logs, march(2))
    created, _ = init(home)
    assert created.settings.logs.items.types["tags"] == ["tags"] and not created.settings.outcomes
    path = created.path / "coclick.toml"
    before, comments, after = re.split(r"# Not used yet.*\n((?:#.*\n)+)", path.read_text())
    path.write_text(before + comments.replace("# ", "") + after)
    created.ingest()
    logs = created.settings.logs.page_views
    assert (logs.request, logs.item) == ({"categorical": ["device"]}, {"numeric": ["prerank_score"]})
    assert created.rows("SELECT count(*) > 0 FROM log_orders") == [(True,)]


def test_clicks_alone_get_a_note_on_what_is_missing(home):
    home.write("user_clicks/1.csv", "uid,product,timestamp,label\nu,A,1772359200,Buy now")
    home.write("orders/1.csv", "uid,product,timestamp\nu,B,1772359200")
    created, findings = init(home)
    created.ingest()
    assert findings.files == {"clicks": 1}
    assert "No page views" in findings.notes[0]
    assert created.rows("SELECT user_id, item_id FROM clicks") == [("u", "A")]


@pytest.mark.parametrize(
    ("content", "cause", "option"),
    [
        (
            "uid,sku,ts\nu,A,01/03/2026 10:00",
            '"%d/%m/%Y %H:%M" if the day comes first',
            {"time_format": "%d/%m/%Y %H:%M"},
        ),
        ("uid,sku,ts\nu,é,1772359200", r"logs.encoding", {"encoding": "cp1252"}),
        ("who,sku,ts\nu,A,1772359200", 'set user_id = "that name" under [logs.clicks.columns]', None),
    ],
)
def test_what_cannot_be_inferred_is_reported(home, content, cause, option):
    home.write("clicks.csv", content.encode("cp1252"))
    created, findings = init(home)
    (problem,) = findings.problems
    assert cause in problem
    with pytest.raises(CoclickError):
        created.ingest()
    if option:
        assert create_home(home.path / "again", home.logs, **option).logs["start"] == march(1)


def test_a_bad_option_is_named_and_makes_no_home(home):
    with pytest.raises(CoclickError, match=r"invalid timezone: Berlin\. Fix the option"):
        init(home, timezone="Berlin")
    assert not (home.path / "home").exists()


def test_only_the_first_and_last_dated_files_are_read(home):
    for day in range(1, 18):
        home.write(f"clicks/{march(day)}.csv", f"user_id,item_id,event_time\nu,{'A' * (day != 16)},{march(day)} 10:00")
    _, findings = init(home)
    assert (findings.logs["start"], findings.files) == (march(1), {"clicks": 17})
    assert not any("quarantined" in note for note in findings.notes)


@given(st.dictionaries(st.text(), st.text() | st.lists(st.text()) | st.dictionaries(st.text(), st.text()) | st.dates()))
def test_any_name_round_trips_through_the_settings_file(table):
    assert tomllib.loads(assignments(table)) == table

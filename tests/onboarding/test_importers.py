"""The importers, on small files made in each format, and on the public samples where those are beside the checkout."""

import json
from collections import Counter
from datetime import date
from itertools import permutations
from pathlib import Path
from random import Random

import pytest

from coclick import CoclickError
from coclick.checks.calendar import calendar
from coclick.onboarding.importers import import_home
from coclick.onboarding.importers.conversion import Options
from coclick.spec.tables import STAGES
from coclick.storage.lake import Lake
from coclick.tables.builder import Builder
from tests.support.homes import Home, march

DATA = Path(__file__).parents[3] / "shared/data"
needs_public_data = pytest.mark.skipif(not DATA.exists(), reason="the public data is not beside the checkout")


def run_import(source_format, source, folder, **options):
    imported = import_home(source_format, source, folder / "it's a home", options=Options(**options))
    tally = {(kind, outcome): records for kind, outcome, records in imported.tally}
    return Home(folder / "it's a home"), tally, imported


def json_lines(folder, records):
    (path := folder / "events.jsonl").write_text("\n".join(r if isinstance(r, str) else json.dumps(r) for r in records))
    return path


def build(home, *days):
    builder = Builder(Lake(home.settings), list(days))
    for stage in STAGES:
        builder.build(stage)
    return home


def ubi_event(action, query_id, item, ordinal=None, day=1, **more):
    position = {"xy": {"x": 1, "y": 2}} if ordinal is None else {"ordinal": ordinal}
    attributes = {"object": {"object_id": item}, "position": position}
    time = f"{march(day)}T10:00:05Z"
    return {"action_name": action, "query_id": query_id, "timestamp": time, "event_attributes": attributes, **more}


def test_ubi(tmp_path):
    records = [
        {"index": {"_index": "ubi_queries"}},
        {"query_id": "q1", "client_id": "c", "user_query": "lamp", "query_response_hit_ids": ["A", "7", "C"]},
        ubi_event("impression", "q1", "A", 0),
        {"_source": ubi_event("impression", "q1", 7, 1)},
        ubi_event("Item_Click ", "q1", 7.0, 1, user_id="ann"),
        ubi_event("add_to_cart", "q1", 7, 1),
        {"query_id": "q2", "client_id": "d", "timestamp": 1772532000000, "query_response_hit_ids": ["C", "A"]},
        ubi_event("click", "q2", "C", day=3),
        ubi_event("click", "q2", None),
        {"query_id": "q3", "user_query": "nothing"},
        "{cut",
    ]
    home, tally, imported = run_import("ubi", json_lines(tmp_path, records), tmp_path, clicks=("click", "item_click"))

    assert sum(tally.values()) == len(records) - 1
    assert sum(count for (_, outcome), count in tally.items() if outcome.startswith("left out")) == 4
    assert home.rows("SELECT request_id, user_id, query, position, item_id FROM page_views ORDER BY ALL") == [
        ("q1", "ann", "lamp", 1, "A"),
        ("q1", "ann", "lamp", 2, "7"),
        ("q2", "d", None, 1, "C"),
        ("q2", "d", None, 2, "A"),
    ]
    assert home.rows("SELECT user_id, item_id FROM clicks ORDER BY ALL") == [("ann", "7"), ("d", "C")]
    assert home.rows("SELECT request_id, list(item_id ORDER BY rank) FROM candidates GROUP BY 1") == [
        ("q1", ["A", "7", "C"])
    ]
    assert imported.gaps == [march(2)]
    assert [day.state for day in calendar(Lake(home.settings))] == ["unchecked", "accepted", "unchecked"]


def test_metarank(tmp_path):
    def event(kind, day, fields=(), **more):
        fields = [{"name": name, "value": value} for name, value in dict(fields).items()]
        return {"event": kind, "timestamp": str(1772359200000 + (day - 1) * 86_400_000), "fields": fields, **more}

    records = [
        event("item", 0, {"tags": ["a", 'b"'], "price": 5, "note": "x\ty"}, item="007"),
        event("item", 1, {"price": 6}, item="007"),
        event("user", 0, user="u"),
        event("ranking", 1, {"query": "lamp"}, id="r", session="s", items=[{"id": 7.0}, {"id": "007"}]),
        event("interaction", 1, id="e", ranking="r", session="s", type="click", item="007"),
        event("interaction", 1, id="f", ranking="r", session="s", type="purchase", item="007"),
    ]
    home, tally, _ = run_import("metarank", json_lines(tmp_path, records), tmp_path)

    assert (sum(tally.values()), tally["interaction purchase", "left out: not a click"]) == (6, 1)
    assert home.rows("SELECT user_id, query, position, item_id FROM page_views ORDER BY 3") == [
        ("s", "lamp", 1, "7"),
        ("s", "lamp", 2, "007"),
    ]
    assert home.rows("SELECT request_id, user_id, item_id FROM clicks") == [("r", "s", "007")]
    assert home.rows("SELECT day, categories, numbers FROM items ORDER BY day") == [
        (day, {"note": "x\ty", "tags": 'a|b"'}, {"price": price})
        for day, price in [(date(2026, 2, 28), 5), (march(1), 6)]
    ]
    assert home.rows("SELECT user_id FROM users") == [("u",)]


def test_earlier_versions_of_ubi(tmp_path):
    records = [
        {"query_id": "q", "client_id": "c", "timestamp": 1772359200000, "query_response_object_ids": ["A", "B", "C"]},
        *(ubi_event("impression", "q", item, {"index": slot}) for item, slot in [("B", 3), ("A", 1)]),
        ubi_event("click", "q", "B", {"index": 3}),
    ]
    home, _, _ = run_import("ubi", json_lines(tmp_path, records), tmp_path)
    assert home.rows("SELECT position, item_id FROM page_views ORDER BY 1") == [(1, "A"), (3, "B")]
    assert home.rows("SELECT count(*) FROM candidates") == [(3,)]


def test_a_metarank_interaction_with_no_user_is_its_rankings(tmp_path):
    common = {"timestamp": "1772359200000", "session": "s"}
    records = [
        common | {"event": "ranking", "id": "r", "user": "u", "items": [{"id": "A"}]},
        common | {"event": "interaction", "ranking": "r", "type": "click", "item": "A"},
    ]
    home, _, _ = run_import("metarank", json_lines(tmp_path, records), tmp_path)
    assert home.rows("SELECT user_id FROM clicks") == [("u",)]


def write_avito(folder, searches):
    """`searches` are (day, user, [(ad, IsClick)])."""
    search_columns = ["SearchID", "SearchDate", "IPID", "UserID", "IsUserLoggedOn", "SearchQuery"]
    files = {
        "SearchInfo": [[*search_columns, "LocationID", "CategoryID", "SearchParams"]],
        "trainSearchStream": [["SearchID", "AdID", "Position", "ObjectType", "HistCTR", "IsClick"]],
        "AdsInfo": [["AdID", "LocationID", "CategoryID", "Params", "Price", "Title", "IsContext"]],
    }
    for number, (day, user, ads) in enumerate(searches):
        time = f"2015-05-{day} 18:{number // 60:02}:{number % 60:02}.0"
        files["SearchInfo"].append([number, time, 1, user, 0, '"диван', 3, 4, "{83:'Обувь'}"])
        for position, (ad, clicked) in enumerate(ads, 1):
            files["trainSearchStream"].append([number, ad, position, 1 if clicked == "" else 3, "", clicked])
    files["AdsInfo"] += [[ad, "", 34, "", 100.5, '"19" монитор', 1] for ad in range(40)] + [["cut", "short"]]
    folder.mkdir()
    for name, rows in files.items():
        (folder / f"{name}.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return folder


def test_avitos_other_ads_are_context_but_never_samples(tmp_path):
    searches = [(10, 9, [(1, 1), (2, ""), (3, 0)]), (10, 9, [(2, "")]), (11, 9, [(3, 1), (4, "")])]
    home, tally, _ = run_import("avito", write_avito(tmp_path / "avito", searches), tmp_path)
    build(home, date(2015, 5, 10), date(2015, 5, 11))

    assert home.rows("SELECT day(day), item_id, label, history, context, candidates FROM samples ORDER BY 1, 2") == [
        (10, "1", 1, [], [], []),
        (10, "3", 0, [], [], []),
        (11, "3", 1, ["1"], [["2", "3"]], ["1", "2"]),
    ]
    features = "item_id, item_impressions, item_categories['category_id'], item_numbers['price']"
    assert home.rows(f"SELECT {features} FROM item_features WHERE day(day) = 11 ORDER BY 1") == [
        (ad, impressions, "34", 100.5) for ad, impressions in [("1", 1), ("2", 0), ("3", 2), ("4", 0)]
    ]
    assert home.rows("SELECT DISTINCT query FROM page_views") == [('"диван',)]
    assert sum(tally.values()) == 3 + 6 + 41
    assert tally["row of AdsInfo", "left out: malformed"] == 1


def test_avitos_candidates_come_from_earlier_days_of_the_users_kept(tmp_path):
    random = Random(0)
    searches = [
        (10 + number % 3, random.randrange(30), [(ad, 1) for ad in random.sample(range(40), 5)])
        for number in range(300)
    ]
    home, _, _ = run_import("avito", write_avito(tmp_path / "avito", searches), tmp_path, users=0.7)
    kept = {int(user) for (user,) in home.rows("SELECT DISTINCT user_id FROM page_views")}
    assert 12 < len(kept) < 29
    pages = {str(n): (day, [str(ad) for ad, _ in ads]) for n, (day, user, ads) in enumerate(searches) if user in kept}

    def best(counts):
        return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:20]

    expected = {}
    for request, (day, ads) in pages.items():
        pairs = Counter(pair for earlier, shown in pages.values() if earlier < day for pair in permutations(shown, 2))
        closest = [Counter(dict(best({b: n for (a, b), n in pairs.items() if a == ad}))) for ad in ads]
        if pairs:
            expected[request] = [ad for ad, _ in best(sum(closest, Counter()))]
    assert dict(home.rows("SELECT request_id, list(item_id ORDER BY rank) FROM candidates GROUP BY 1")) == expected


@pytest.mark.parametrize(
    ("source_format", "content", "cause"),
    [
        ("ubi", json.dumps(ubi_event("tap", "q", "A")), "no clicks.*1 tap.*--click"),
        ("metarank", "a,b\n1,2", "not JSON"),
        ("avito", "", "no SearchInfo.tsv"),
    ],
)
def test_a_failed_import_leaves_nothing(tmp_path, source_format, content, cause):
    with pytest.raises(CoclickError, match=cause):
        import_home(source_format, json_lines(tmp_path, [content]), tmp_path / "home")
    assert not list((tmp_path / "home").iterdir())


@needs_public_data
def test_the_ubi_sample_is_accounted_for(tmp_path):
    """The sample of o19s/chorus-opensearch-edition, Apache-2.0."""
    home, tally, imported = run_import("ubi", DATA / "ubi", tmp_path)
    assert (sum(tally.values()), tally["click", "clicks"], tally["impression", "page_views"]) == (3010, 217, 1501)
    assert imported.rows["quarantined"] == 0
    assert build(home, date(2024, 12, 10)).rows("SELECT count(*), sum(label) FROM samples") == [(100, 11)]


@needs_public_data
def test_the_ranklens_events_are_accounted_for(tmp_path):
    """RankLens, by Metarank, CC BY-SA 4.0."""
    home, tally, _ = run_import("metarank", DATA / "ranklens/metarank-events.jsonl.gz", tmp_path)
    assert list(tally.values()) == [36_225, 7661, 2512]
    assert build(home, date(2021, 11, 15)).rows("SELECT count(*), sum(label) FROM samples") == [(183_864, 36_225)]

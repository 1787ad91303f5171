from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from coclick import Client, CoclickError
from coclick.scoring import batch
from coclick.scoring.batch import score_file

AT = datetime(2026, 3, 5, 14, 30, tzinfo=UTC)
LISTED = """user_id,query,event_time,item_ids
u1,shoes,2026-03-05T14:30:00Z,i1|i2|i3

,,2026-03-05T14:30:00Z,i4
"""
ONE_ITEM_A_ROW = """Requests for Thursday
Request ID;User ID;Item ID;Query;Event Time
a;u1;i1;shoes;2026-03-05 14:30:00
b;;i4;;2026-03-05 14:30:00
a;u1;i2;shoes;2026-03-05 14:30:00
a;u1;i3;shoes;2026-03-05 14:30:00
"""


def scored(home, folder, text, model="dcin"):
    (folder / "requests.csv").write_text(text)
    rows = score_file(home.settings, folder / "requests.csv", folder / "scores.parquet", model)
    table = pq.read_table(folder / "scores.parquet")
    assert rows == len(table)
    return table.to_pydict()


@pytest.mark.parametrize("text", [LISTED, ONE_ITEM_A_ROW])
def test_a_file_gets_the_clients_scores(live_shop, tmp_path, text):
    client, scores = Client(live_shop.path), scored(live_shop, tmp_path, text)
    first = client.rank("u1", ["i1", "i2", "i3"], "shoes", model="dcin", at=AT)
    assert scores["score"] == first.scores + client.rank(None, ["i4"], model="dcin", at=AT).scores
    assert (scores["user_id"], scores["item_id"]) == (["u1"] * 3 + [None], ["i1", "i2", "i3", "i4"])
    assert set(scores["release"]) == {first.release.id}


def test_workers_give_the_same_scores_in_the_same_order(live_shop, tmp_path, monkeypatch):
    text = "user_id,event_time,item_ids\n" + "".join(f"u{n},{AT},i{n} i{n + 1}\n" for n in range(20))
    alone = scored(live_shop, tmp_path, text)
    monkeypatch.setattr(batch, "MIN_PARALLEL_REQUESTS", 1)
    monkeypatch.setattr(batch, "BATCH_REQUESTS", 3)
    assert scored(live_shop, tmp_path, text) == alone


@pytest.mark.slow
def test_parquet_with_fields_gives_every_heads_probability(declared_shop, tmp_path):
    request = {"user_id": "u1", "event_time": AT, "item_ids": ["i1", "i2"], "candidates": ["i1", "i2", "i9"]}
    request |= {"device": "phone", "prerank_score": [0.9, 0.1]}
    pq.write_table(pa.Table.from_pylist([request]), tmp_path / "in.parquet")
    score_file(declared_shop.settings, tmp_path / "in.parquet", tmp_path / "out.csv")
    scores = pyarrow.csv.read_csv(tmp_path / "out.csv").to_pydict()
    fields = {"request": {"device": "phone"}, "item_fields": {"prerank_score": [0.9, 0.1]}}
    ranking = Client(declared_shop.path).rank("u1", ["i1", "i2"], None, ["i1", "i2", "i9"], at=AT, **fields)
    assert not ranking.ignored_fields
    assert {name: scores[f"{name}_probability"] for name in ("click", "purchase")} == ranking.probabilities


def test_a_file_without_requests_gives_no_scores(live_shop, tmp_path):
    assert scored(live_shop, tmp_path, "user_id,item_id\n")["score"] == []


def test_scoring_is_not_logged_as_traffic(shop, tmp_path):
    shop.configure(serving__parity_sample=1)
    before = shop.stored()
    scored(shop, tmp_path, LISTED)
    assert shop.stored() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("customer,item_id\nu1,i1\n", "needs the columns user_id"),
        ("user_id,item_id\nu1,i1\nu1,\n", "line 3: an item's id is empty"),
        ("user_id,item_id\nu1,1.23457E+15\n", "line 2: an id has lost digits"),
        ("user_id,item_id,event_time\nu1,i1,03/04/2026\n", "line 2: event_time cannot be read"),
        ("user_id,item_id,event_time\nu1,i1,1999-01-01 10:00:00\n", "the request in row 1: at"),
    ],
)
def test_a_bad_row_fails_the_file_and_keeps_earlier_scores(live_shop, tmp_path, text, message):
    (tmp_path / "scores.parquet").write_text("earlier")
    with pytest.raises(CoclickError, match=message):
        scored(live_shop, tmp_path, text)
    assert (tmp_path / "scores.parquet").read_text() == "earlier"

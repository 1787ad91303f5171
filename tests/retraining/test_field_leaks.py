"""A declared field that gives a label away holds training until it is removed or accepted."""

import csv
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from coclick import CoclickError
from coclick.retraining.field_leaks import MAX_CLICK_AUC, accept_field, held_fields, leak_evidence
from coclick.storage.lake import Lake
from coclick.training.data.base_rates import sigmoid
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import march

ROWS = 20_000
random = np.random.default_rng(0)
LOGITS = random.normal(-3, 2.5, ROWS)
CLICKS = random.random(ROWS) < sigmoid(LOGITS)
NOISE = random.random(ROWS)

LEAKS = {
    "play time": pa.array(np.exp(3 * CLICKS + random.normal(0, 1, ROWS))),
    "present after a click": pa.array(NOISE, mask=~CLICKS),
    "present after a third of clicks": pa.array(NOISE, mask=~CLICKS | (NOISE > 1 / 3)),
    "zero without a click": pa.array(NOISE * CLICKS * (NOISE > 0.5)),
    "a status": pa.array(np.where(CLICKS, "opened", "shown")),
    "tags": pa.array([["opened", "new"] if click else ["new"] for click in CLICKS]),
    "a vector": pa.array([[1.0, 2.0] if click else None for click in CLICKS]),
}
HONEST = {
    "the true probability, whose AUC is over 0.9": pa.array(sigmoid(LOGITS)),
    "a unique id": pa.array(map(str, range(ROWS))),
    "an id for each three rows": pa.array(str(row // 3) for row in range(ROWS)),
    "a constant": pa.array(np.ones(ROWS)),
    "rarely present": pa.array(NOISE, mask=NOISE > 0.001),
}


@pytest.mark.parametrize("name", [*LEAKS, *HONEST])
def test_a_leak_is_told_from_a_strong_or_sparse_field(name):
    assert bool(leak_evidence((LEAKS | HONEST)[name], CLICKS, MAX_CLICK_AUC)) == (name in LEAKS)


@pytest.mark.slow
def test_leaking_fields_hold_training_until_they_are_removed_or_accepted(home, webhook):
    replace(SMALL_SHOP, extras=True).write(home.logs, march(4))

    def read(name):
        return [row for path in home.logs.glob(name) for row in csv.DictReader(path.read_text().splitlines())]

    clicks = {(row["request_id"], row["item_id"]) for row in read("clicks/*")}
    clicked_pages = {request for request, _ in clicks}
    for day in map(march, range(1, 5)):
        rows = read(f"page_views/{day}.csv")
        for number, row in enumerate(rows):
            row["dwell"] = 9 if (row["request_id"], row["item_id"]) in clicks else ""
            row["exit"] = "item" if row["request_id"] in clicked_pages else "back"
            row["saved"] = row["basket"] = int(number % 37 == 0)
        home.write_csv(f"page_views/{day}.csv", ",".join(rows[0]), [row.values() for row in rows])

    def run(request, item):
        webhook.messages.clear()
        settings = {"logs__page_views__request__categorical": request, "logs__page_views__item__numeric": item}
        settings |= {"outcomes__save__column": "saved", "airflow__webhook": f"http://127.0.0.1:{webhook.server_port}"}
        return home.configure(**QUICK, **settings, training__models=["dnn", "nfm"]).run(None).status()

    state = run(["device", "exit"], ["prerank_score", "dwell", "basket"])
    held = held_fields(Lake(home.settings))
    assert [reason.split(" away")[0] for reason in held] == [
        "the field exit gives the click",
        "the field dwell gives the click",
        "the field basket gives the save",
    ]
    assert "AUC alone is 1.000" in held[1] and "`coclick accept --field dwell --reason ...`" in held[1]
    assert [(each["state"], each["reasons"]) for each in state["training"]] == [("skipped", held)] * 2
    assert state["release"]["day"] == str(march(4)) and not state["release"]["models"]
    assert len(webhook.messages) == 1 and held[1] in webhook.messages[0]

    with pytest.raises(CoclickError, match=r"There is no field 'dwel'\. Choose from device, exit"):
        accept_field(home.settings, "dwel", "a typo")
    assert not run(["device"], ["prerank_score", "dwell"])["release"]["models"]
    accept_field(home.settings, "dwell", "It is known")
    assert held_fields(Lake(home.settings)) == []
    assert run(["device"], ["prerank_score", "dwell"])["release"]["models"] and not webhook.messages

"""Homes stored by earlier releases still work. Each is a simulated shop, with that release's outputs for it."""

import json
import tarfile
from dataclasses import asdict
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from coclick import Client
from coclick.onboarding.simulation import Shop
from coclick.pipeline.steps import promote, rollback
from coclick.release.manifest import live_release
from coclick.storage.lake import Lake
from coclick.utils.numbered_ids import is_numbered
from tests.support.homes import EXAMPLE, Home, march


def assert_tables_unchanged(home):
    for path in (home.path / "expected").iterdir():
        expected = pq.read_table(path)
        actual = home.sql(f"SELECT {', '.join(expected.column_names)} FROM {path.stem} ORDER BY ALL")
        assert actual and actual == home.sql(f"FROM '{path}' ORDER BY ALL")


@pytest.mark.slow
def test_the_first_release_responds_as_before_and_runs_its_next_day(tmp_path):
    with tarfile.open(EXAMPLE / "first-release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    home = Home(tmp_path / "shop")
    client, expected = Client(home.path), json.loads((home.path / "expected.json").read_text())
    assert client.lookup("u1").history == expected["history"]
    for model, scores in expected["scores"].items():
        ranked = client.rank("u1", ["i1", "i2"], model=model, at=datetime(2026, 3, 4, 12, tzinfo=UTC))
        assert ranked.scores == pytest.approx(scores, abs=1e-6)
    assert_tables_unchanged(home)
    assert_tables_unchanged(home.run("publish"))
    assert not (home.path / "feature_repo" / "offline").exists()

    Shop(items=60, users=60, pages_per_day=250, days=4).write(tmp_path / "more", march(4))
    for path in (tmp_path / "more").glob(f"*/{march(4)}.*"):
        home.write(f"{path.parent.name}/{path.name}", path.read_bytes())
    release = home.run(None).status()["release"]
    assert {release["day"], *(model["id"].split(".")[1] for model in release["models"].values())} == {str(march(4))}


@pytest.fixture
def second_release(tmp_path):
    """Stored by version 0.2.0 (afc137a) on the nights of 3 and 4 March. Half its clicks of the 2nd are an hour late."""
    with tarfile.open(EXAMPLE / "second-release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Home(tmp_path / "shop"), json.loads((tmp_path / "shop/expected.json").read_text())


def assert_responses(home, expected):
    client, at = Client(home.path), datetime(2026, 3, 5, 12, tzinfo=UTC)
    actual = asdict(client.lookup("u1", ["i1", "i2"]))
    assert actual | {"release": actual["release"]["day"]} == expected["lookup"]
    for model, scores in expected["scores"].items():
        assert client.rank("u1", ["i1", "i2"], model=model, at=at).scores == pytest.approx(scores, abs=1e-6)


def test_the_second_release_responds_as_before_runs_its_next_day_and_rolls_back(second_release, monkeypatch):
    home, expected = second_release
    assert_responses(home, expected["live"])
    state = home.run("publish").status()
    assert_responses(home, expected["live"])
    lake = Lake(home.settings)
    assert all(map(is_numbered, lake.paths(lake.select("samples"))))
    assert state["release"]["files"] and state["blocked"] is None
    assert [day["day"] for day in state["days"] if day["accepted"]] == ["2026-03-02"]
    colours = "SELECT right(serves_day, 1), item_categories['colour'] FROM item_features WHERE item_id = 'i1'"
    assert dict(home.rows(colours)) == {"1": "red", "2": "red", "3": "red", "4": "blue", "5": "blue"}

    for path in (home.path / "next").glob("*/*"):
        home.write(path.relative_to(home.path / "next"), path.read_bytes())
    monkeypatch.setenv("COCLICK_GATE__RANKING_MARGIN", "1")  # as its other margins are: the logs are tiny
    state = home.run(None).status()
    assert state["release"]["day"] == "2026-03-05" and state["training"][0]["state"] == "promoted"
    rollback(home.settings)
    assert_responses(home, expected["live"])


def test_the_next_run_numbers_the_stored_samples_and_exports_the_live_models(second_release):
    home, expected = second_release

    def forms():
        lake, release = Lake(home.settings), live_release(home.settings)
        numbered = set(map(is_numbered, lake.paths(lake.select("samples"))))
        return numbered, {release.is_exported(model.id) for model in release.models.values()}

    pages, versions = home.sql("FROM sample_pages ORDER BY request_id"), home.versions()
    assert forms() == ({False}, {False})
    Lake(home.settings).migrate()
    promote(home.settings)
    assert forms() == ({True}, {True})
    assert (home.sql("FROM sample_pages ORDER BY request_id"), home.versions()) == (pages, versions)
    assert_responses(home, expected["live"])


def test_the_second_release_rolls_back_before_any_run(second_release):
    home, expected = second_release
    rollback(home.settings)
    assert_responses(home, expected["before"])

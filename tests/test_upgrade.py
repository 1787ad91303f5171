"""A home stored by the first release opens whole. It is a simulated shop, with what that release gave for it."""

import json
import tarfile
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from coclick import Client
from coclick.simulation import Shop
from tests.homes import EXAMPLE, Home, march


def assert_tables_are_as_they_were(home):
    for path in (home.path / "expected").iterdir():
        expected = pq.read_table(path)
        found = home.sql(f"SELECT {', '.join(expected.column_names)} FROM {path.stem} ORDER BY ALL")
        assert found and found == home.sql(f"FROM '{path}' ORDER BY ALL")


def test_it_answers_as_it_did_and_goes_on(tmp_path):
    with tarfile.open(EXAMPLE / "first-release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    home = Home(tmp_path / "shop")
    client, expected = Client(home.path), json.loads((home.path / "expected.json").read_text())
    assert client.lookup("u1").history == expected["history"]
    for model, scores in expected["scores"].items():
        ranked = client.rank("u1", ["i1", "i2"], model=model, at=datetime(2026, 3, 4, 12, tzinfo=UTC))
        assert ranked.scores == pytest.approx(scores, abs=1e-6)
    assert_tables_are_as_they_were(home)
    assert_tables_are_as_they_were(home.run("publish"))
    assert not (home.path / "feature_repo" / "offline").exists()

    Shop(items=60, users=60, pages_a_day=250, days=4).write(tmp_path / "more", march(4))
    for path in (tmp_path / "more").glob(f"*/{march(4)}.*"):
        home.write(f"{path.parent.name}/{path.name}", path.read_bytes())
    release = home.run(None).status()["release"]
    assert {release["day"], *(model["id"].split(".")[1] for model in release["models"].values())} == {str(march(4))}

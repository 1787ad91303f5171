"""Tables declared by their SQL files."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pydantic import ValidationError

from coclick.spec.catalog import catalog_of
from coclick.spec.tables import Table
from tests.support.homes import PROGRAMS

CHECKOUT = Path(__file__).parents[2]


def test_each_table_is_built_after_those_that_it_reads(home):
    tables = catalog_of(home.settings).stored_tables
    names = [table.name for table in tables]
    for number, table in enumerate(tables):
        assert not table.reads.keys() & set(names[number:]), table.name


@pytest.mark.parametrize(
    ("days", "offsets"), [("D", [0]), ("D-1", [-1]), ("D-1..D+1", [-1, 0, 1]), ("window", [-2, -1, 0])]
)
def test_the_days_that_a_table_reads(home, days, offsets):
    table = Table(name="t", query="", reads={"clicks": days}, gives="a MAP(VARCHAR, DOUBLE),\n b VARCHAR[][]")
    assert list(table.offsets("clicks", home.configure(graph__days=3).settings)) == offsets
    assert table.gives == {"a": "MAP(VARCHAR, DOUBLE)", "b": "VARCHAR[][]"}


def test_a_misspelt_header_is_refused():
    with pytest.raises(ValidationError, match=r"reads\.clicks"):
        Table(name="t", query="", reads={"clicks": "yesterday"}, gives="a DATE")


@pytest.mark.slow
def test_the_manuals_table_is_one_file(home, tmp_path):
    (source,) = re.findall(r"```sql\n(.*?)```", (CHECKOUT / "docs/architecture.md").read_text(), re.DOTALL)
    shutil.copytree(CHECKOUT / "coclick", tmp_path / "copy/coclick")
    (tmp_path / "copy/coclick/sql/tables/recent_clicks.sql").write_text(source)
    for day in range(1, 5):
        home.write_day(day)

    def coclick(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "copy")}
        return subprocess.check_output([PROGRAMS / "coclick", *arguments, "--home", home.path], env=environment)

    coclick("run", "--until", "features")
    rows = json.loads(coclick("sql", "--json", "SELECT clicks FROM recent_clicks WHERE item_id = 'A' ORDER BY day"))
    assert [row["clicks"] for row in rows] == [3, 6, 9, 9]

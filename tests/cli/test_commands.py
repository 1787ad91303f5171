import json
import subprocess
import sys

import pytest

from coclick import CoclickError
from tests.support.homes import EXAMPLE, PROGRAMS, Home


def coclick(*arguments, **options):
    return subprocess.run([PROGRAMS / "coclick", *arguments], capture_output=True, text=True, **options)


def output(home, *arguments):
    result = coclick(*arguments, cwd=home.path)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_init_then_run_needs_no_edits(tmp_path):
    logs = Home(tmp_path / "it's").with_example()
    logs.write("clicks/outlier.csv", "user_id,item_id,event_time\nu,A,2015-01-01T00:00:00Z")
    before = sorted(logs.logs.rglob("*"))
    assert coclick("init", tmp_path / "home", "--logs", logs.logs).returncode == 0
    home = Home(tmp_path / "home")

    assert "features of 2026-03-02; item_ctr answers" in output(home, "run")
    assert "too small to evaluate" in output(home, "status")
    assert json.loads(output(home, "status", "--json"))["release"]["day"] == "2026-03-02"
    assert json.loads(output(home, "sql", "SELECT max(day) AS day, sum(label) AS n FROM samples", "--json")) == [
        {"day": "2026-03-02", "n": 13}
    ]
    assert "[b]" in output(home, "sql", "SELECT '[b]'")
    assert json.loads(output(home, "lookup", "--user", "u2", "--items", "007,7"))["history"][:2] == ["7", "007"]
    assert sorted(logs.logs.rglob("*")) == before


def test_rank_prints_probabilities(live_shop):
    ranked = json.loads(
        output(live_shop, "rank", "--user", "u1", "--items", "i1,i2", "--query", "shoes", "--model", "gin")
    )
    assert (ranked["model"], len(ranked["scores"])) == ("gin", 2)


def test_a_no_op_run_changes_nothing_and_imports_nothing_slow(live_shop):
    before = live_shop.stored()
    script = """
import sys
from coclick.pipeline.plan import Plan
from coclick.settings import Settings
Plan(Settings.load()).run()
print({"torch", "feast", "great_expectations"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=live_shop.path, text=True) == "set()\n"
    assert live_shop.stored() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "no logs in"),
        (["run", "--from", "2026-03-01"], "both --from and --to"),
        (["run", "--reingest"], "name them"),
        (["status", "--home", "nowhere"], "not a Coclick home"),
        (["sql", "FROM nothing"], "The tables are"),
        (["sql", "COPY clicks TO 'x.csv'"], "one SELECT"),
        (["sql", "SELECT 1", "--output", "rows.xlsx"], "ends in .parquet or .csv"),
        (["export", "set.parquet"], "No day has samples"),
        (["accept", "--reason", "why"], "either a day or --field"),
        (["rank", "--user", "u", "--items", "A", "--request", "ios"], "takes NAME=VALUE"),
        (["lookup", "--user", "u"], "No release is live"),
        (["init", ".", "--logs", EXAMPLE / "logs"], "a home already"),
        (["init", "logs/inside", "--logs", "logs"], "inside the logs"),
        (["init", "new", "--logs", "logs"], "no files in"),
        (["init", "new", "--logs", EXAMPLE / "logs", "--timezone", "Mars/Olympus"], "timezone"),
        (["import", "ubi", "nowhere.json", "new"], "There is no"),
        (["demo", "."], "not empty"),
    ],
)
def test_a_failure_prints_one_line(home, arguments, cause):
    result = coclick(*arguments, cwd=home.path)
    assert (result.returncode, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[graph]\nday = 3", r"Unknown setting graph.day \(did you mean days\?\)"),
        ("colour = 1", "Unknown setting colour"),
        ("graph.days = 0", "graph.days"),
        ("features.attribution_minutes = 1440", "attribution_minutes"),
        ("training.models = ['gpt']", "choose from"),
        ("logs.clicks.columns.uid = 'user_id'", "logs.clicks.columns.uid"),
        ("[graph", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(home, text, cause):
    (home.with_example().path / "coclick.toml").write_text(text)
    with pytest.raises(CoclickError, match=cause):
        home.ingest()


def test_the_environment_overrides_the_file(home, monkeypatch):
    monkeypatch.setenv("COCLICK_GRAPH__DAYS", "7")
    graph = home.configure(graph__days=3, graph__window=2).settings.graph
    assert (graph.days, graph.window) == (7, 2)
    monkeypatch.setenv("COCLICK_GRAHP__DAYS", "7")
    with pytest.raises(CoclickError, match="COCLICK_GRAHP__DAYS"):
        home.status()

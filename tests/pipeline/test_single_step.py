"""`coclick step`: outcomes, and mending a day."""

import json
from datetime import UTC, datetime, timedelta

from typer.testing import CliRunner

from coclick.cli import app
from coclick.pipeline.single_step import run_step
from tests.support.homes import march


def step(home, name, day, **options):
    return run_step(name, home.path, str(march(day)), **options)


def test_logs_that_are_not_in_yet_exit_with_75_and_a_wrong_name_with_1(home):
    home.configure(logs__grace_minutes=0, airflow__deadline_hours=25).write_day(1)
    results = [CliRunner().invoke(app, ["step", name, "--home", str(home.path)]) for name in ("wait_for_logs", "x")]
    outcomes = [json.loads(result.stdout) for result in results]
    assert [result.exit_code for result in results] == [75, 1]
    assert (outcomes[0]["status"], outcomes[0]["day"]) == ("waiting", str(datetime.now(UTC).date() - timedelta(1)))
    assert "The steps: wait_for_logs, ingest" in outcomes[1]["error"]


def test_a_failed_check_ends_with_the_quarantines_reasons_and_mending_it_unblocks_the_later_days(home):
    for day in (1, 2, 4):
        home.write_day(day)
    home.write_csv(
        "clicks/2026-03-02.csv", "user_id,item_id,event_time", [(n, "", "2026-03-02 10:00") for n in range(50)]
    )
    assert step(home, "ingest", 2)["result"]["quarantined"] == 50
    failed = step(home, "check", 2)
    assert failed["status"] == "failed" and failed["error"].startswith("2026-03-02 failed its checks")
    assert failed["error"].endswith(
        "50 rows of clicks, since item_id is empty (first in clicks/2026-03-02.csv, line 2)."
    )

    home.write_day(2)
    for day, options, through in [(2, {"reingest": True}, 2), *[(3, {"accept": "an outage"}, 4)] * 2]:
        assert step(home, "ingest", day, **options)["status"] == "done"
        assert step(home, "check", day, **options)["result"]["through"] == str(march(through))

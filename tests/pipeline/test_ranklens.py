"""A week of real page views and clicks: RankLens, by Metarank (CC BY-SA 4.0), which is not part of this repository."""

from pathlib import Path

import pytest

from coclick import Client
from coclick.onboarding.create_home import create_home
from tests.conftest import LONG_TESTS
from tests.support.homes import Home

pytestmark = pytest.mark.slow

LOGS = Path(__file__).parents[3] / "shared/data/ranklens/logs"


@pytest.mark.skipif(
    not (LONG_TESTS and LOGS.exists()), reason="set LONG_TESTS, with the public data beside the checkout"
)
def test_both_models_beat_the_baseline_and_go_live(tmp_path):
    create_home(tmp_path, LOGS)
    home = Home(tmp_path).run(None)

    status = home.status()
    assert status["rows"]["clicks"] == {"accepted": 36_225, "duplicates": 0, "quarantined": 0}
    assert set(status["release"]["models"]) == {"gin", "dcin"}
    assert all(run["auc"] > 0.79 > run["baseline_auc"] for run in status["training"])
    ((user, items),) = home.rows("SELECT user_id, item_ids FROM sample_pages WHERE len(history) > 0 LIMIT 1")
    client = Client(tmp_path)
    assert client.lookup(user, items).history
    assert len(set(client.rank(user, items).scores)) == 24

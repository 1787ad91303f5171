"""Retraining day after day, through the pipeline."""

import sys
from dataclasses import replace

import mmh3
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file

from coclick import Client, CoclickError
from coclick.maintenance.user_deletion import forget
from coclick.release.manifest import model_folder
from coclick.storage.ledger import Ledger
from coclick.storage.records import TrainingRun
from coclick.training.model import Model
from coclick.training.model_card import VOCABULARY, ModelCard
from coclick.training.trainer import OPTIMIZER_FILE
from tests.conftest import QUICK, SMALL_SHOP
from tests.support.homes import march

ONE_MODEL = {**QUICK, "training__models": ["gin"]}


@pytest.fixture(scope="module")
def built_next_day(live_shop, tmp_path_factory):
    home = live_shop.copy(tmp_path_factory.mktemp("next") / "shop")
    replace(SMALL_SHOP, days=5).write(home.logs, march(5))
    return home.run()


@pytest.fixture
def next_day(built_next_day, tmp_path):
    """The live shop, with one more day of samples."""
    return built_next_day.copy(tmp_path / "shop").configure(**ONE_MODEL)


def live(home):
    return model_folder(home.settings, home.status()["release"]["models"]["gin"]["id"])


def last_run(home):
    return max(Ledger(home.settings).all(TrainingRun), key=lambda run: run.trained_at)


def test_a_warm_start_trains_on_unseen_pages_and_replays_some_seen_ones(next_day):
    parent = live(next_day)
    child = live(next_day.configure(**ONE_MODEL | {"training__epochs": 4}).run(None))
    before, after = ModelCard.load(parent), ModelCard.load(child)

    unseen = (
        f"SELECT count(*) FROM samples WHERE event_time >= '{before.seen_until}' AND event_time < '{after.seen_until}'"
    )
    assert after.warm_started and [(after.rows,)] == next_day.rows(unseen)
    steps = [load_file(folder / OPTIMIZER_FILE)["adam.from_row.weight.steps"] for folder in (parent, child)]
    assert steps[0] < steps[1] and after.replayed_rows > 0
    slices = last_run(next_day).metrics["slices"]
    assert sum(part["rows"] for name, part in slices.items() if name.startswith("history")) == slices["all"]["rows"]
    change = slices["all"]["new - live"]["log_loss"]
    assert change["low"] < change["value"] < change["high"]
    assert Client(next_day.path).rank("u1", ["i1"]).model == "gin"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "options"),
    [({}, {"full_retrain": True}), ({"training__full_every_days": 1}, {}), ({"training__network__depth": 1}, {})],
    ids=["asked for", "scheduled", "new network"],
)
def test_a_full_retrain_starts_from_scratch(next_day, settings, options):
    trained = last_run(next_day.configure(**ONE_MODEL, **settings).run(None, **options))
    card = ModelCard.load(model_folder(next_day.settings, trained.id))
    assert (card.warm_started, card.days[0], card.fresh_on) == (False, march(1), march(5))
    assert last_run(next_day.run(None)).id == trained.id


@pytest.mark.slow
def test_hashed_ids_keep_their_rows_from_day_to_day_and_are_served_and_forgotten(next_day):
    hashed = {"training__network__hashed_items": 2000, "training__network__hashed_users": 1000, "gate__margin": 0.05}
    next_day.configure(**ONE_MODEL, **hashed).run(None)
    parent = Model.load(live(next_day))
    replace(SMALL_SHOP, days=6).write(next_day.logs, march(6))
    child = Model.load(live(next_day.run(None)))
    assert (parent.card.warm_started, child.card.warm_started) == (False, True)
    assert (child.vocabulary.sizes["item"], child.vocabulary.sizes["user"]) == (2000, 1000)
    assert '"u1"' not in (live(next_day) / VOCABULARY).read_text()
    assert last_run(next_day).measured("new", "auc") > last_run(next_day).measured("baseline", "auc")

    def row(model):
        return int(model.vocabulary.rows_of("user", pa.array(["u1"]))[0])

    assert row(child) - child.vocabulary.unknown["user"] - 1 == mmh3.hash("u1", signed=False) % 1000
    before, after = (net.embeddings.vectors[net.vocabulary.unknown["user"] + 1 :][:1000] for net in (parent, child))
    assert 700 < (before == after).all(1).sum() < 1000  # the shop has 300 users
    scores = Client(next_day.path).rank("u1", ["i1", "i2", "never", "nor this"]).scores
    assert len(set(scores[:3])) == 3 and scores[2] == pytest.approx(scores[3])

    forget(next_day.settings, ["u1"])
    changed = (Model.load(live(next_day)).embeddings.vectors != child.embeddings.vectors).any(1)
    assert changed.nonzero().flatten().tolist() == [row(child)]
    assert not Model.load(live(next_day)).embeddings.vectors[row(child)].any()
    client = Client(next_day.path)
    assert client.rank("u1", ["i1"]).scores == client.rank("a stranger", ["i1"]).scores


@pytest.mark.parametrize(("rate", "reason"), [(1e30, "diverged"), (2, "above that of the live gin")])
def test_a_bad_model_leaves_the_live_one_serving(next_day, rate, reason):
    before = live(next_day)
    next_day.configure(**ONE_MODEL, training__learning_rate=rate).run(None)
    assert last_run(next_day).state == "rejected" and reason in " ".join(last_run(next_day).reasons)
    assert live(next_day) == before
    assert Client(next_day.path).rank("u1", ["i1"], model="gin").release.day == "2026-03-05"


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is available")
def test_a_failed_training_does_not_block_the_features(next_day):
    with pytest.raises(CoclickError, match="no GPU"):
        next_day.configure(**ONE_MODEL, training__device="cuda").run(None)
    assert next_day.status()["release"]["day"] == "2026-03-05"
    assert last_run(next_day.configure(**ONE_MODEL).run(None)).state == "promoted"


@pytest.mark.slow
def test_a_launcher_trains_elsewhere_from_the_folder_alone(next_day, tmp_path):
    with pytest.raises(CoclickError, match=r"training\.launcher failed \(exit status 1\)"):
        next_day.configure(**ONE_MODEL, training__launcher=["false"]).run(None)

    train = f"{sys.executable} -m coclick.training in out"
    script = f'cd {tmp_path} && cp -r "$1" in && {train} && cp out/* "$2"'
    next_day.configure(**ONE_MODEL, training__launcher=["sh", "-c", script, "sh", "{samples}", "{model}"]).run(None)
    assert last_run(next_day).state == "promoted"
    assert ModelCard.load(live(next_day)) == ModelCard.load(tmp_path / "out")
    assert str(tmp_path) not in (live(next_day) / "model.json").read_text()


@pytest.mark.slow
def test_runs_and_models_go_to_mlflow(next_day, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    trained = last_run(next_day.run(None))

    import mlflow

    (logged,) = mlflow.search_runs(experiment_names=["coclick"], output_format="list")
    assert (logged.data.tags["verdict"], logged.data.params["network.width"]) == ("passed", "16")
    assert logged.data.metrics["new.auc"] == trained.measured("new", "auc")
    files = {artifact.path for artifact in mlflow.MlflowClient().list_artifacts(logged.info.run_id, "model")}
    assert files == {f"model/{path.name}" for path in live(next_day).iterdir() if path.suffix != ".onnx"}

"""Training from a folder of samples."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from coclick import Client, CoclickError
from coclick.checks.calendar import built_days
from coclick.release.item_file import read_items
from coclick.release.manifest import items_file, model_folder
from coclick.retraining.sample_export import export_samples
from coclick.serving.item_index import ItemIndex
from coclick.serving.ranker import Ranker
from coclick.settings.learning import Gate
from coclick.training.batches import downsample_negatives
from coclick.training.data import streaming
from coclick.training.data.build_vocabulary import build_vocabulary
from coclick.training.data.samples import ITEM_LISTS, Period, SampleDay, SampleFolder
from coclick.training.data.splitting import split_pages
from coclick.training.data.vocabulary import FieldValues, Vocabulary
from coclick.training.evaluation.gate import evaluate_models
from coclick.training.evaluation.holdout import Holdout
from coclick.training.fixed_steps import FixedSteps, has_fixed_step
from coclick.training.model import WEIGHTS, Model
from coclick.training.optimizer import Optimizer
from coclick.training.trainer import CHECKPOINT, Trainer, prepare, train
from coclick.utils.arrow import Index
from coclick.utils.digest import digest
from coclick.utils.numbered_ids import number_ids
from tests.conftest import QUICK
from tests.support.homes import march
from tests.support.samples import read_with_text_ids


@pytest.fixture(scope="module")
def samples(live_shop, tmp_path_factory):
    return export_samples(*built_days(live_shop.settings, "samples"), tmp_path_factory.mktemp("samples"), "dnn")


def job(samples, model="dnn", network=None, **training):
    folder = samples.for_model(model, **network or {})
    folder.manifest.training = folder.manifest.training.model_copy(update=training)
    return folder


def weights(folder, destination):
    train(folder, destination)
    return digest((destination / WEIGHTS).read_bytes())


def test_the_split_is_in_time_order_and_leaves_out_unsettled_pages(samples, live_shop):
    split = samples.manifest.split
    assert split.training.end == split.validation.start < split.validation.end == split.holdout.start
    assert split.holdout.end == live_shop.settings.end_of(march(4)) - timedelta(minutes=30)
    assert Holdout(samples).describe()["clicks"] >= 500


def test_the_holdouts_slices_and_baseline_equal_a_sql_query(samples, live_shop):
    folder, end = job(samples), live_shop.settings.end_of(march(2))
    two_days = Period(start=live_shop.settings.start_of(march(1)) + timedelta(hours=20), end=end)
    folder.manifest.split = folder.manifest.split.model_copy(update={"holdout": two_days})
    holdout = Holdout(folder)
    expected = live_shop.sql(f"""
        SELECT coalesce(item_impressions, 0) = 0 AS "new items", coalesce(user_impressions, 0) = 0 AS "new users",
            len(history) BETWEEN 1 AND 4 AS "history 1-4", item_ctr
        FROM (SELECT *, unnest(item_ids) AS item_id, unnest(positions) AS position FROM sample_pages) AS shown
        LEFT JOIN item_features ON shown.item_id = item_features.item_id AND shown.day = item_features.day + 1
        WHERE event_time >= '{two_days.start}' AND event_time < '{end}' ORDER BY event_time, request_id, position""")
    for part in ("new items", "new users", "history 1-4"):
        np.testing.assert_array_equal(holdout.slices[part], [row[part] for row in expected])
    # The first day has no statistics, and there the baseline is the rate of the validation pages.
    base_rate = holdout.validation.outcomes.labels.mean()
    np.testing.assert_allclose(holdout.item_ctr().served, [row["item_ctr"] or base_rate for row in expected])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gin", "dcin"])
def test_the_same_seed_gives_the_same_model(samples, tmp_path, model):
    first, again, other = (
        weights(job(samples, model, seed=seed), tmp_path / name) for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert first == again != other
    assert {path.suffix for path in (tmp_path / "a").iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("network", [{"neighbors": 2}, {"neighbors": 2, "hashed_items": 100}], ids=["listed", "hashed"])
def test_a_subgraph_catalog_scores_the_same_as_a_full_one(samples, live_shop, monkeypatch, network):
    folder, start = job(samples, "gdcin", network), live_shop.settings.start_of(march(4))
    model = prepare(folder)[0].model
    # A few pages of a day with features, and of the first day, which has none.
    periods = [Period(start=time, end=time + timedelta(minutes=10)) for time in (start - timedelta(days=3), start)]
    chunks = [chunk for period in periods for chunk in folder.chunks(period)]
    full = list(streaming.Stream(folder, model)(chunks))
    monkeypatch.setattr(streaming, "MAX_ITEMS_IN_MEMORY", -1)
    subgraph = list(streaming.Stream(folder, model)(chunks))

    assert len(subgraph[1][1].neighbors) < 0.8 * len(full[1][1].neighbors)
    for part, everything in zip(subgraph, full, strict=True):
        assert torch.equal(model.logits(*part), model.logits(*everything))


def test_a_day_in_several_files_reads_as_it_does_in_one(samples, tmp_path):
    def in_parts(name):
        table = read_with_text_ids(samples.root / name)
        cuts = [0, len(table) // 3, len(table) // 3, len(table)]  # the middle file is empty
        for number, (first, last) in enumerate(pairwise(cuts)):
            pq.write_table(table[first:last], path := tmp_path / f"{number}.{name}")
            if number and name.startswith("samples"):  # the first is as an earlier Coclick wrote it
                number_ids(path.rename(tmp_path / "text"), path, ITEM_LISTS)
        return [f"{number}.{name}" for number in range(3)]

    days = [
        SampleDay(day=day.day, samples=in_parts(*day.samples), items=in_parts(*day.items))
        for day in samples.manifest.days
    ]
    split = samples.manifest.split
    assert split_pages(tmp_path, days, split.holdout.end, Gate().holdout) == split
    folders = (
        job(samples, "gin"),
        job(SampleFolder(tmp_path, samples.manifest.model_copy(update={"days": days})), "gin"),
    )
    full, in_files = (Holdout(folder).scores(prepare(folder)[0].model) for folder in folders)
    np.testing.assert_allclose(in_files, full, rtol=1e-5)


def test_a_killed_training_resumes_to_the_same_model(samples, tmp_path, monkeypatch):
    folder = job(samples, network={"dropout": 0.3}, epochs=2, checkpoint_minutes=0, negatives=0.8)
    steps, learn = [], Optimizer.step

    def counted(optimizer, *batch):
        steps.append(None)
        if len(steps) == fatal_step:
            raise KeyboardInterrupt
        learn(optimizer, *batch)

    monkeypatch.setattr(Optimizer, "step", counted)
    fatal_step = None
    uninterrupted, all_steps = weights(folder, tmp_path / "complete"), len(steps)
    fatal_step = all_steps * 7 // 4
    with pytest.raises(KeyboardInterrupt):
        train(folder, tmp_path / "killed")
    steps.clear()
    assert weights(folder, tmp_path / "killed") == uninterrupted
    assert len(steps) < all_steps / 2
    assert not (tmp_path / "killed" / CHECKPOINT).exists()


def test_an_epoch_that_worsens_the_validation_loss_is_not_kept(samples, tmp_path):
    card = train(job(samples, epochs=20, embedding_learning_rate=0.3), tmp_path / "long")
    assert card.validation_losses[-1] > card.validation_losses[card.kept_epoch] == min(card.validation_losses)
    stopped = weights(job(samples, epochs=card.kept_epoch, embedding_learning_rate=0.3), tmp_path / "short")
    assert stopped == digest((tmp_path / "long" / WEIGHTS).read_bytes())


def test_dropping_negatives_keeps_the_probabilities_calibrated(samples, tmp_path):
    full, downsampled = (train(job(samples, negatives=share), tmp_path / str(share)) for share in (1, 0.25))
    holdout = Holdout(samples)
    assert downsampled.rows < full.rows / 2
    assert holdout.measure(holdout.scores(Model.load(tmp_path / "0.25")))["calibration"].value == pytest.approx(
        1, abs=0.15
    )


def test_dropping_negatives_changes_no_candidates_label(samples):
    folder = job(samples, "cim")
    model = prepare(folder)[0].model
    pages, catalog = next(streaming.Stream(folder, model)(folder.chunks(folder.manifest.split.holdout)))
    downsampled = downsample_negatives(pages, 0.3, np.random.default_rng(0))
    page_rows = downsampled.sizes.nonzero().squeeze(1)
    full, part = (model.batch(source, page_rows, catalog) for source in (pages, downsampled))
    assert (part.targets != 0).sum() < 0.6 * (full.targets != 0).sum()
    torch.testing.assert_close(*(model.network.auxiliary_loss(batch, model.vectors(batch)) for batch in (full, part)))


def test_the_vocabulary_admits_by_count_and_evicts_by_age(samples):
    today = march(4).toordinal()
    earlier = Vocabulary({"item": FieldValues(Index(["gone", "idle"]), np.array([today - 60, today - 59]))}, {})

    def items(min_count):
        summary = build_vocabulary(job(samples, min_count=min_count), samples.manifest.split.learned, earlier)
        return set(summary.vocabulary.known["item"].index.values.to_pylist())

    assert {"idle"} < items(300) < items(2)
    assert "gone" not in items(2)


def test_a_holdout_of_one_class_or_already_seen_promotes_nothing(samples, tmp_path):
    train(job(samples), tmp_path)
    split = samples.manifest.split
    tiny = Period(start=split.holdout.start, end=split.holdout.start + timedelta(microseconds=1))
    for holdout, cause in [(tiny, "too small"), (split.validation, "already seen")]:
        folder = job(samples)
        folder.manifest.split = split.model_copy(update={"holdout": holdout})
        verdict = evaluate_models(folder, {"dnn": tmp_path}, {}, Gate(), []).verdicts["dnn"]
        assert not verdict.passed and cause in verdict.reasons[0] and "slices" not in verdict.metrics


def test_weights_of_a_network_that_has_since_changed_are_refused(samples, tmp_path):
    model = prepare(job(samples))[0].model
    model.network.dropped_since = torch.nn.Linear(1, 1)
    model.save(tmp_path)
    with pytest.raises(CoclickError, match=r"do not fit training/models/dnn\.py"):
        Model.load(tmp_path)


def test_the_gate_rejects_scores_that_are_all_too_high(samples, tmp_path):
    train(job(samples), tmp_path)
    model = Model.load(tmp_path)
    model.network.position_bias.data += 0.6
    model.save(tmp_path)
    verdict = evaluate_models(samples, {"dnn": tmp_path}, {}, Gate(margin=1), []).verdicts["dnn"]
    assert not verdict.passed and "clicks for each real one" in verdict.reasons[0]


def write_pages(home, chance, order, pages=2500, days=3):
    """Pages of six of twelve items. `order` ranks them, and `chance` gives each slot's chance of a click."""
    random, views, clicks = np.random.default_rng(0), [], []
    for page in range(pages * days):
        time, user = 1772323200 + page * 86_400 // pages, f"u{random.integers(200)}"
        for position, item in enumerate(order(random)[:6], 1):
            views.append((page, user, time, item, position))
            if random.random() < chance(item, position):
                clicks.append((page, user, time + random.integers(-2, 3) * (page > 0), item))
    home.write_csv("page_views/a.csv", "request_id,user_id,event_time,item_id,position", views)
    home.write_csv("clicks/a.csv", "request_id,user_id,event_time,item_id", clicks)


@pytest.mark.slow
def test_random_labels_cannot_be_learned(home):
    write_pages(home, lambda item, position: 0.2, lambda random: random.permutation(12))
    home.configure(**QUICK, features__freshness="realtime", training__models=["gdcin"]).run(None)
    assert home.status()["training"][0]["auc"] == pytest.approx(0.5, abs=0.04)


def test_being_shown_first_is_not_mistaken_for_being_good(home):
    # All items are equally good, but the shop mostly shows the small numbers first.
    write_pages(
        home, lambda item, position: 0.5 / position, lambda random: np.argsort(np.arange(12) + random.normal(0, 3, 12))
    )
    home.configure(**QUICK, training__models=["dnn"]).run(None)
    client = Client(home.path)
    first, last = (client.lookup("u1", [item]).items[0].ctr for item in (0, 7))
    assert first > 1.7 * last
    # It is no better than a constant, so it is not live.
    folder = model_folder(home.settings, home.status()["training"][0]["id"])
    ranker = Ranker(folder, ItemIndex(read_items(items_file(home.settings, home.status()["release"]["generation"]))))
    user = {"user_id": "u1", "history": [], "history_times": []}
    request = ranker.request(user, list("01234567"), None, [], home.settings.end_of(march(3)), {})
    assert ranker.score(request)["click"] == pytest.approx([0.5] * 8, abs=0.07)


def test_a_new_item_is_scored_by_its_attributes(home):
    write_pages(
        home, lambda item, position: 0.4 if item % 2 else 0.05, lambda random: random.choice(3000, 6, replace=False)
    )
    colours = [(item, "red" if item % 2 else "grey") for item in range(3002)]
    home.write_csv("items/items.csv", "item_id,colour", colours)
    home.configure(**QUICK, training__models=["dnn"]).run(None)
    assert Client(home.path).rank("u1", [3000, 3001]).scores == pytest.approx([0.05, 0.4], abs=0.08)


@pytest.mark.slow
def test_fixed_steps_learn_declared_inputs_and_outcomes_as_plain_ones_do(declared_shop, tmp_path):
    folder = export_samples(*built_days(declared_shop.settings, "samples"), tmp_path / "samples", "gdcin")
    gains = []
    for is_fixed in (True, False):
        optimizer, summary = prepare(folder)
        trainer = Trainer(folder, optimizer, summary.rows, tmp_path / CHECKPOINT)
        assert has_fixed_step(optimizer.model, *next(trainer.stream(trainer.validation)))
        if is_fixed:
            trainer.steps = FixedSteps(optimizer, trainer.steps.batch_rows, summary.rows)
        trainer.run()
        assert optimizer.moments["outcomes.0.tower.0.weight"]["mean"].any()
        gains.append(trainer.state.losses[0] - trainer.state.losses[1])
    assert gains[1] > 0 and gains[0] == pytest.approx(gains[1], rel=0.2)

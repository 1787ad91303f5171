import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from coclick.training.evaluation.metrics import (
    Outcomes,
    Scores,
    auc,
    calibration,
    log_loss,
    mean_auc,
    measure,
    ndcg,
    reliable,
)

ROWS = st.lists(
    st.tuples(st.booleans(), st.sampled_from([0.1, 0.2, 0.5, 0.7]), st.integers(0, 4)), min_size=1, max_size=40
)


@given(ROWS)
def test_metrics_equal_scikit_learns(rows):
    labels, scores, pages = map(np.array, zip(*rows, strict=True))
    outcomes = Outcomes(labels, pages, pages // 2, pages, pages * 0)
    assert log_loss(outcomes, scores).value == pytest.approx(reference.log_loss(labels, scores, labels=[0, 1]))
    if len(set(labels)) == 2:
        assert auc(outcomes, scores).value == pytest.approx(reference.roc_auc_score(labels, scores))
        assert calibration(outcomes, scores).value == pytest.approx(scores.mean() / labels.mean())
    else:
        assert auc(outcomes, scores) is None
    mixed = [pages == page for page in set(pages) if len(set(labels[pages == page])) == 2]
    by_page = [reference.roc_auc_score(labels[rows], scores[rows]) for rows in mixed]
    page_auc = mean_auc(outcomes, scores, pages)
    assert (page_auc and page_auc.value) == (pytest.approx(np.mean(by_page)) if by_page else None)
    if mixed:
        gains = [reference.ndcg_score([labels[rows] * 1], [scores[rows]]) for rows in mixed]
        assert ndcg(outcomes, scores).value == pytest.approx(np.mean(gains))
        by_clicks = np.average(by_page, weights=[labels[rows].sum() for rows in mixed])
        assert auc(outcomes, scores, outcomes.positions).value == pytest.approx(by_clicks)


def test_intervals_match_the_variation_between_independent_samples():
    random, rows = np.random.default_rng(0), np.arange(200 * 16)
    differences = []
    for _ in range(150):
        # Users differ a lot, so treating rows as independent would give intervals far too narrow.
        known, hidden = random.normal(-1, 1, len(rows)), random.normal(0, 1.5, 200)[rows // 16]
        labels = random.random(len(rows)) < 1 / (1 + np.exp(-known - hidden))
        outcomes = Outcomes(labels, rows // 8, rows // 16, rows % 8, rows * 0)
        first, second = (
            1 / (1 + np.exp(-known - share * hidden - random.normal(0, 0.5, len(rows)))) for share in (0.5, 0)
        )
        ours, theirs = (measure(outcomes, Scores(scores, scores, scores)) for scores in (first, second))
        differences.append({name: ours[name] - theirs[name] for name in ours})
    for name in differences[0]:
        std = np.std([trial[name].value for trial in differences])
        assert np.mean([trial[name].margin for trial in differences]) == pytest.approx(1.96 * std, rel=0.2), name


@pytest.mark.parametrize(
    ("users", "clicked_pages", "kept"),
    [(29, 100, set()), (30, 24, set()), (30, 29, {"auc"}), (30, 30, {"auc", "page_auc"})],
)
def test_a_figure_needs_enough_users_clicks_and_pages(users, clicked_pages, kept):
    pages, positions = np.divmod(np.arange(400), 4)
    outcomes = Outcomes((positions == 0) & (pages < clicked_pages), pages, pages % users, positions, pages * 0)
    measured = reliable(outcomes, measure(outcomes, Scores(*np.random.default_rng(0).random((3, 400)))))
    assert {name for name in ("auc", "page_auc") if measured[name]} == kept

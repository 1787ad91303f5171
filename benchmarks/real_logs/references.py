"""Models that a team would build from `coclick export`. Each scores one day, and is fitted on the days before it."""

from collections.abc import Sequence
from datetime import date

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.real_logs.datasets import Dataset
from coclick.training.data.base_rates import logit

MAX_CATEGORIES, SMOOTHING, ITEM_SMOOTHING, PAIR_SMOOTHING = 100, 5, 20, 100


def logistic_on_ids(rows: pd.DataFrame, day: date, label: str, dataset: Dataset) -> np.ndarray:
    """On ids, categories, tags, request fields, and the deciles of the items' numbers."""
    cells = rows[["user_id", "item_id", "request_hour", *dataset.linear]].apply(
        lambda column: (
            pd.qcut(column, 10, labels=False, duplicates="drop")
            if column.dtype.kind == "f" and column.nunique() > 10
            else column
        )
    )
    records = [
        {f"{name}={part}": 1 for name, value in row.items() for part in np.atleast_1d(value)}
        for row in cells.to_dict("records")
    ]
    return _logistic(DictVectorizer().fit_transform(records), rows, day, label, penalty=3.3)


def logistic_on_rates(rows: pd.DataFrame, day: date, label: str) -> np.ndarray:
    """On the item's and the user's rates, repeats, and co-clicks beyond those expected, with live clicks and skips."""
    days = sorted(rows["day"].unique())
    scored = rows[rows["day"].between(days[2], day)]
    columns = np.concatenate([_rates(rows, each, label) for each in days[2 : days.index(day) + 1]])
    return _logistic(columns, scored, day, label, penalty=0.1)


def boosted(rows: pd.DataFrame, day: date, label: str, dataset: Dataset, seed: int) -> np.ndarray:
    """LightGBM on attributes, fields, and crossed statistics of earlier days. The day before chooses the rounds."""
    rows = rows.assign(**{name: rows[name].str[0] for name in _inputs(rows, "item_tag")})
    table = rows[
        [*_inputs(rows, "item_"), *_inputs(rows, "user_"), *_inputs(rows, "request_tab"), "request_hour"]
    ].drop(columns=list(dataset.redundant))
    for name in table.select_dtypes(exclude="number"):
        column = table.pop(name)
        codes, values = pd.factorize(column.str.zfill(3), sort=True)  # codes that are numbers keep their order
        table = table.assign(**{name: codes}) if len(values) <= MAX_CATEGORIES else table
    counted = [(keys, "label") for keys in dataset.crossed]
    counted += [((key,), each) for key in ("user_id", "item_id") for each in _inputs(rows, "label")]
    for number, (keys, outcome) in enumerate(counted):
        table[f"count_{number}"], table[f"rate_{number}"] = _earlier_statistics(rows, keys, outcome)
    if dataset.is_realtime:
        table["clicks"] = rows["history"].map(len)
        pairs = zip(rows["history"], rows["neighbors"], strict=True)
        table["co_clicks"] = [0 if near is None else len({*history} & {*near}) for history, near in pairs]

    days = sorted(rows["day"].unique())
    earlier = days[1 : days.index(day)]  # the first has no statistics

    def data(chosen: Sequence[date]) -> lightgbm.Dataset:
        mask = rows["day"].isin(chosen)
        return lightgbm.Dataset(table[mask], rows[label][mask])

    parameters = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 15, "min_data_in_leaf": 200}
    parameters |= {"feature_fraction": 0.7, "seed": seed, "num_threads": 1, "verbose": -1}
    stopping = [lightgbm.early_stopping(30, verbose=False)]
    trial = lightgbm.train(parameters, data(earlier[:-1]), 1000, [data(earlier[-1:])], callbacks=stopping)
    return np.asarray(
        lightgbm.train(parameters, data(earlier), trial.best_iteration).predict(table[rows["day"] == day])
    )


def _inputs(rows: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in rows if name.startswith(prefix) and name != f"{prefix}id"]


def _logistic(
    inputs: np.ndarray | sparse.csr_matrix, rows: pd.DataFrame, day: date, label: str, penalty: float
) -> np.ndarray:
    fitted, scored = (rows["day"] < day).to_numpy(), (rows["day"] == day).to_numpy()
    model = LogisticRegression(alpha=penalty, max_iter=1000).fit(inputs[fitted], rows[label][fitted])
    return model.predict_proba(inputs[scored])[:, 1]


def _earlier_statistics(rows: pd.DataFrame, keys: Sequence[str], label: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row: its key's impressions on earlier days, and their smoothed rate."""
    daily = rows.groupby([*keys, "day"], dropna=False)[label].agg(["size", "sum"])
    earlier = (daily.groupby(list(keys), dropna=False).cumsum() - daily).reset_index()
    totals = rows[[*keys, "day"]].merge(earlier, how="left")
    prior = rows[label][rows["day"] == rows["day"].min()].mean()
    weight = ITEM_SMOOTHING if keys == ("item_id",) else SMOOTHING
    return totals["size"].to_numpy(), ((totals["sum"] + weight * prior) / (totals["size"] + weight)).to_numpy()


def _rates(rows: pd.DataFrame, day: date, label: str) -> np.ndarray:
    """Four columns for the day's rows, which are in order of time."""
    users, items, labels = pd.factorize(rows["user_id"])[0], pd.factorize(rows["item_id"])[0], rows[label].to_numpy()
    past = (rows["day"] < day).to_numpy()
    seen, clicked = np.zeros((2, users.max() + 1, items.max() + 1), np.float32)
    seen[users[past], items[past]], clicked[users[past], items[past]] = 1, labels[past]
    item_rates = (clicked.sum(0) + 10 * labels[past].mean()) / (seen.sum(0) + 10)

    def residuals(clicked: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lift = (clicked.sum(-1) + 2) / (seen @ item_rates + 2)
        return lift, ((clicked - np.minimum(lift[..., None] * item_rates, 0.95)) * seen).astype(np.float32)

    _, excess = residuals(clicked, seen)
    together = excess.T @ excess / (seen.T @ seen + PAIR_SMOOTHING)
    np.fill_diagonal(together, 0)
    columns, today = np.zeros((len(rows), 4)), np.flatnonzero(rows["day"] == day)
    for slots in rows.iloc[today].groupby("request_id", sort=False).indices.values():
        page = today[slots]
        user, shown = users[page[0]], items[page]
        lift, own = residuals(clicked[user], seen[user])
        columns[page] = np.column_stack(
            [logit(item_rates[shown]), np.full(len(page), np.log(lift)), own[shown], 10 * together[shown] @ own]
        )
        seen[user, shown], clicked[user, shown] = 1, labels[page]
    return columns[today]

"""torch-rechub's DIN with Coclick's sizes and fused Adam, warm-started. Dense features must be binned for it."""

import copy
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch
import torch.nn.functional as F
from sklearn.metrics import log_loss, roc_auc_score
from torch import Tensor
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN

WIDTH, HISTORY, BATCH_ROWS, LEARNING_RATE = 32, 20, 1024, 0.003
BINS = 256
CATEGORIES = {"users": ["plan"], "items": ["category", "brand", "style"]}
SMALL_FIELDS = ["query", "position", "user_ctr", "item_ctr", "price", *CATEGORIES["users"], *CATEGORIES["items"]]
Rows = dict[str, Tensor]


def encode(home: Path, pages: pa.Table, rows: pa.Table, holdout_start: datetime) -> tuple[Rows, Rows]:
    """The training and holdout rows. Ids are indexed by the attribute files, and 0 is unknown."""
    users, items = _catalogs(home)

    def indexed(values: pa.ChunkedArray, vocabulary: pa.ChunkedArray) -> np.ndarray:
        return pc.index_in(values, vocabulary.unique()).fill_null(-1).to_numpy() + 1

    def binned(values: pa.ChunkedArray) -> np.ndarray:
        return np.clip(100 + 4 * np.log(values.fill_null(0).to_numpy() + 1e-9), 0, BINS - 1).astype(np.int32)

    clicks = pages["history"].combine_chunks()
    history = np.zeros((len(pages), HISTORY), np.int32)
    filled = np.arange(HISTORY) < clicks.value_lengths().fill_null(0).to_numpy()[:, None]
    history[filled] = indexed(clicks.flatten(), items["item_id"])
    page_columns = {
        "user": indexed(pages["user_id"], users["user_id"]),
        "history": history,
        "query": (pd.util.hash_array(pages["query"].to_numpy()) % BINS).astype(np.int32),
        "user_ctr": binned(pages["user_ctr"]),
        **{name: indexed(pages[name], users[name]) for name in CATEGORIES["users"]},
    }
    page = indexed(rows["request_id"], pages["request_id"]) - 1
    columns = {name: values[page] for name, values in page_columns.items()} | {
        "item": indexed(rows["item_id"], items["item_id"]),
        "position": rows["position"].to_numpy(),
        "label": rows["label"].to_numpy().astype(np.float32),
        **{name: binned(rows[name]) for name in ("item_ctr", "price")},
        **{name: indexed(rows[name], items[name]) for name in CATEGORIES["items"]},
    }
    is_holdout = pc.greater_equal(rows["event_timestamp"], holdout_start).to_numpy()
    training, holdout = (
        {name: torch.from_numpy(values[mask]) for name, values in columns.items()} for mask in (~is_holdout, is_holdout)
    )
    return training, holdout


def train(home: Path, rows: Rows) -> tuple[DIN | None, DIN]:
    """The live model if there is one, and the new one after one epoch, which is saved."""
    torch.manual_seed(0)
    network, live = _network(home), None
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    if (home / "live.pt").exists():
        saved = torch.load(home / "live.pt")
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        live = copy.deepcopy(network)
    for indices in torch.randperm(len(rows["label"])).tensor_split(max(1, len(rows["label"]) // BATCH_ROWS)):
        batch = {name: values.index_select(0, indices) for name, values in rows.items()}
        optimizer.zero_grad()
        F.binary_cross_entropy(network(batch), batch["label"]).backward()
        optimizer.step()
    torch.save({"network": network.state_dict(), "optimizer": optimizer.state_dict()}, home / "new.pt")
    return live, network


@torch.no_grad()
def validate(home: Path, live: DIN | None, new: DIN, rows: Rows) -> dict[str, float]:
    """Promote the new model unless its log loss is over 0.5% above the live one's."""

    def scores(network: DIN) -> np.ndarray:
        batches = zip(*(values.split(2048) for values in rows.values()), strict=True)
        return torch.cat([network.eval()(dict(zip(rows, batch, strict=True))) for batch in batches]).double().numpy()

    labels, predicted = rows["label"].numpy(), scores(new)
    loss = log_loss(labels, predicted)
    if live is None or loss <= 1.005 * log_loss(labels, scores(live)):
        (home / "new.pt").replace(home / "live.pt")
    return {"auc": round(roc_auc_score(labels, predicted), 4), "log_loss": round(loss, 4)}


def _catalogs(home: Path) -> list[pa.Table]:
    return [pyarrow.csv.read_csv(home / "logs" / name / f"{name}.csv") for name in CATEGORIES]


def _network(home: Path) -> DIN:
    users, items = (len(catalog) + 1 for catalog in _catalogs(home))
    return DIN(
        features=[SparseFeature("user", users, WIDTH), *(SparseFeature(name, BINS, WIDTH) for name in SMALL_FIELDS)],
        history_features=[SequenceFeature("history", items, WIDTH, "concat", shared_with="item")],
        target_features=[SparseFeature("item", items, WIDTH)],
        mlp_params={"dims": [256, 128, 64]},
        attention_mlp_params={"dims": [32], "activation": "relu"},
    )

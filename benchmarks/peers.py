"""torch-rechub's and DeepCTR-Torch's DIN, at their fastest: with either optimiser, on rows that are already tensors.

They get Coclick's layer sizes and its numbering of users and items. DeepCTR-Torch also gets the CTR statistics and the
position; torch-rechub's DIN takes no dense inputs.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coclick.training.data.samples import Period, SampleFolder
from coclick.training.data.streaming import Stream
from coclick.training.encoding import take
from coclick.training.model import Model
from coclick.training.trainer import prepare

LEARNING_RATE, SPARSE_LEARNING_RATE = 0.003, 0.03
# On a network that is then discarded, so that loading the libraries is not timed.
WARM_UP_STEPS = 3
Rows = dict[str, Tensor]


@dataclass(frozen=True)
class Peer:
    network: nn.Module
    pack: Callable[[Rows], Rows]  # into the layout that it reads, before the clock starts
    predict: Callable[[Rows], Tensor]


def flat_rows(folder: SampleFolder, model: Model, period: Period) -> Rows:
    """A row for each shown item, as CTR libraries expect."""
    parts, unknown_index = [], model.vocabulary.unknown
    for pages, catalog in Stream(folder, model)(folder.chunks(period)):
        page = torch.repeat_interleave(pages.sizes)
        ids = (catalog.bags[:, 0] - unknown_index["item"] + 1).clamp(min=0).long()
        statistics = [take(catalog.statistics, pages.shown), pages.user_statistics[page]]
        history = take(ids, F.pad(pages.history, (0, folder.manifest.features.history - pages.history.shape[1])))
        parts.append(
            {
                "user": (pages.user_bags[page, 0] - unknown_index["user"]).long(),
                "item": take(ids, pages.shown),
                "history": history[page],
                "dense": torch.cat([*statistics, pages.positions[:, None].float().log1p()], dim=1),
                "label": pages.labels,
            }
        )
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def rechub(model: Model, rows: Rows) -> Peer:
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models.ranking import DIN

    config, sizes = model.network.config, model.vocabulary.sizes
    network = DIN(
        features=[SparseFeature("user", sizes["user"] + 1, config.width)],
        history_features=[SequenceFeature("history", sizes["item"] + 2, config.width, "concat", shared_with="item")],
        target_features=[SparseFeature("item", sizes["item"] + 2, config.width)],
        mlp_params={"dims": config.layers},
        attention_mlp_params={"dims": [config.attention], "activation": "relu"},
    )
    return Peer(network, lambda rows: rows, network)


def deepctr(model: Model, rows: Rows) -> Peer:
    # Importing it starts a thread that asks the network for its newest version.
    with patch("threading.Thread.start"):
        from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat
        from deepctr_torch.models import DIN

    config, sizes = model.network.config, model.vocabulary.sizes
    clicked = SparseFeat("hist_item", sizes["item"] + 2, config.width, embedding_name="item")
    columns = [
        SparseFeat("user", sizes["user"] + 1, config.width),
        SparseFeat("item", sizes["item"] + 2, config.width),
        DenseFeat("dense", rows["dense"].shape[1]),
        VarLenSparseFeat(clicked, rows["history"].shape[1], length_name="clicks"),
    ]
    sizing = {"dnn_hidden_units": config.layers, "att_hidden_size": [config.attention], "att_activation": "relu"}
    network = DIN(columns, ["item"], **sizing, l2_reg_embedding=0, device=str(model.device))

    def pack(rows: Rows) -> Rows:
        cells = [rows["user"][:, None], rows["item"][:, None], rows["dense"], rows["history"]]
        return {"x": torch.cat([*cells, (rows["history"] > 0).sum(1, keepdim=True)], dim=1), "label": rows["label"]}

    return Peer(network, pack, lambda rows: network(rows["x"]).squeeze(1))


PEERS = {"torch-rechub": rechub, "DeepCTR-Torch": deepctr}


def fused_adam(network: nn.Module) -> list[torch.optim.Optimizer]:
    return [torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)]


def sparse_embeddings(network: nn.Module) -> list[torch.optim.Optimizer]:
    """AdaGrad, which is the faster of PyTorch's two adaptive optimisers for sparse gradients."""
    tables = [module for module in network.modules() if isinstance(module, nn.Embedding)]
    for table in tables:
        table.sparse = True
    dense = [weight for weight in network.parameters() if all(weight is not table.weight for table in tables)]
    return [
        torch.optim.Adagrad([table.weight for table in tables], SPARSE_LEARNING_RATE),
        torch.optim.Adam(dense, LEARNING_RATE, fused=True),
    ]


OPTIMIZERS = {"fused Adam": fused_adam, "sparse": sparse_embeddings}


def run_peer(name: str, optimizer_name: str, folder: SampleFolder) -> dict[str, Any]:
    """The seconds that one epoch takes, and then the holdout's scores."""
    model, split = prepare(folder)[0].model, folder.manifest.split
    training, holdout = (flat_rows(folder, model, period) for period in (split.learned, split.holdout))
    rows = len(training["label"])
    sizes = {"rows": rows, "mean_history": float((training["history"] > 0).sum(1).float().mean())}

    def rows_at(rows: Rows, indices: Tensor) -> Rows:
        return {name: values.index_select(0, indices) for name, values in rows.items()}

    def epoch(steps: int | None) -> tuple[Peer, float]:
        torch.manual_seed(0)
        peer = PEERS[name](model, training)
        optimizers, packed = OPTIMIZERS[optimizer_name](peer.network.to(model.device)), peer.pack(training)
        started = time.perf_counter()
        for indices in torch.randperm(rows, device=model.device).split(model.card.training.batch_rows)[:steps]:
            batch = rows_at(packed, indices)
            loss = F.binary_cross_entropy(peer.predict(batch), batch["label"])
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        loss.item()  # waits for the GPU
        return peer, time.perf_counter() - started

    epoch(WARM_UP_STEPS)
    peer, seconds = epoch(None)
    peer.network.eval()
    with torch.no_grad():
        packed, batches = peer.pack(holdout), torch.arange(len(holdout["label"]), device=model.device).split(4096)
        scores = torch.cat([peer.predict(rows_at(packed, indices)) for indices in batches])
    return {"seconds": seconds, "scores": scores.double().cpu().numpy(), **sizes}

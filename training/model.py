"""A model: its vocabulary, vectors and network, and the folder that it is saved as. Nothing in it is a pickle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from coclick.errors import CoclickError
from coclick.model_inputs import MODEL_INPUTS
from coclick.training.batches import Batch, gather_batch, make_batches, narrow_batch
from coclick.training.data.vocabulary import Vocabulary
from coclick.training.encoding import (
    INPUT_COLUMNS,
    ITEM_COLUMNS,
    PAGE_COLUMNS,
    Catalog,
    Pages,
    encode_catalog,
    encode_pages,
    take,
)
from coclick.training.model_card import VOCABULARY, WEIGHTS, ModelCard
from coclick.training.models import build_network
from coclick.training.models.base import CatalogVectors, Vectors
from coclick.training.nn.embeddings import Embeddings
from coclick.utils.files import atomic_write

SCORING_ROWS = 2048


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise CoclickError('training.device is "cuda", but PyTorch finds no card here. Set it to "auto" or "cpu".')
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Model(nn.Module):
    def __init__(self, card: ModelCard, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.card, self.vocabulary = card, vocabulary
        config = card.training.network
        self.network = build_network(card.name, config)
        self.embeddings = Embeddings(vocabulary.rows, config.width)
        inputs = MODEL_INPUTS[card.name] - (set() if card.has_candidates else {"candidates"})
        self.depth = config.depth if "neighbors" in inputs else 0
        self.page_columns = [
            "event_time",
            *PAGE_COLUMNS,
            *(column for name in sorted(inputs) for column in INPUT_COLUMNS[name]),
        ]
        self.item_columns = [*ITEM_COLUMNS, "neighbors"] if self.depth else ITEM_COLUMNS

    @property
    def device(self) -> torch.device:
        return self.embeddings.vectors.device

    def catalog(self, items: pa.Table, among: pa.Array | None = None, overall: float | None = None) -> Catalog:
        neighbors = self.card.training.network.neighbors if self.depth else 0
        return encode_catalog(items, self.vocabulary, neighbors, among, overall).to(self.device)

    def pages(self, pages: pa.Table, catalog: Catalog) -> Pages:
        encoded = encode_pages(pages.select(self.page_columns), catalog, self.vocabulary)
        return encoded if self.device.type == "cpu" else encoded.to(self.device)

    def batch(self, pages: Pages, chosen: Tensor, catalog: Catalog) -> Batch:
        return narrow_batch(self.gather(pages, chosen, catalog), catalog, self.depth)[0]

    def gather(self, pages: Pages, chosen: Tensor, catalog: Catalog) -> Batch:
        return gather_batch(pages, chosen, catalog, self.depth > 0 and self.network.config.co_clicks)

    def vectors(self, batch: Batch, ready: CatalogVectors | None = None) -> Vectors:
        items, diffused = ready or (self.embeddings(batch.item_bags), None)
        query = self.embeddings(batch.terms) / (batch.terms != 0).sum(1, keepdim=True).clamp(min=1)
        return Vectors(items, take(items, batch.targets), self.embeddings(batch.user_bags), query, diffused)

    @torch.no_grad()
    def catalog_vectors(self, catalog: Catalog) -> CatalogVectors:
        items = self.embeddings(catalog.bags)
        diffusion = getattr(self.network, "diffusion", None)
        return CatalogVectors(items, diffusion.of_all(items, catalog.neighbors) if diffusion else None)

    def served_logits(self, pages: Pages, catalog: Catalog, ready: CatalogVectors) -> Tensor:
        """[P, T], at a cost that does not grow with the catalog."""
        batch = self.gather(pages, torch.arange(len(pages.sizes)), catalog)
        return self.network(batch, self.vectors(batch, ready))

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch, self.vectors(batch))

    @torch.no_grad()
    def logits(self, pages: Pages, catalog: Catalog) -> Tensor:
        """One for each shown item, in order."""
        logits = torch.empty_like(pages.labels)
        for chosen in make_batches(pages, SCORING_ROWS):
            batch = self.batch(pages, chosen, catalog)
            shown = batch.targets != 0
            logits[batch.rows[shown]] = self(batch)[shown]
        return logits

    def served_logits_of(self, pages: Pages, catalog: Catalog) -> Tensor:
        """The same, as if every item stood at the top of its page."""
        at_top = torch.full_like(pages.positions, self.card.reference_position)
        return self.logits(replace(pages, positions=at_top), catalog)

    @torch.no_grad()
    def position_terms(self, positions: np.ndarray) -> np.ndarray:
        """What standing at these positions adds to a served logit."""
        asked = torch.from_numpy(np.append(self.card.reference_position, positions)).to(self.device)
        terms = self.network.position_terms(asked).cpu().numpy()
        return terms[1:] - terms[0]

    def save(self, folder: Path) -> None:
        with atomic_write(folder / WEIGHTS) as draft:
            save_file(self.state_dict(), draft)
        with atomic_write(folder / VOCABULARY) as draft:
            self.vocabulary.save(draft)
        self.card.save(folder)

    @classmethod
    def load(cls, folder: Path) -> "Model":
        # The weights that are drawn here are thrown away, and must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = cls(ModelCard.load(folder), Vocabulary.load(folder / VOCABULARY))
        try:
            # Copied, since a file that is cut short under its memory map would kill the process.
            model.load_state_dict(load_file(folder / WEIGHTS))
        except RuntimeError:
            raise CoclickError(
                f"The weights in {folder} do not fit training/models/{model.card.name}.py. "
                "If that has been changed, restore it, and give the changed network a new name."
            ) from None
        return model

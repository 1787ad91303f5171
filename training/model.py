"""A model's vocabulary, embeddings and network, and saving them to a folder without pickle."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from coclick.errors import CoclickError
from coclick.training import encoding
from coclick.training.arrays import Arrays, Encoded
from coclick.training.batches import Batch, gather_batch, make_batches, narrow_batch
from coclick.training.data.vocabulary import Vocabulary
from coclick.training.model_card import VOCABULARY, WEIGHTS, ModelCard
from coclick.training.models import build_network
from coclick.training.models.base import CatalogVectors, Vectors
from coclick.training.nn.embeddings import Embeddings
from coclick.utils.files import atomic_write

SCORING_ROWS = 2048


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise CoclickError('training.device is "cuda", but PyTorch finds no GPU. Set it to "auto" or "cpu".')
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Model(nn.Module):
    def __init__(self, card: ModelCard, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.card, self.vocabulary = card, vocabulary
        config = card.training.network
        self.network = build_network(card.name, config)
        self.embeddings = Embeddings(vocabulary.rows, config.width)
        self.encoder = encoding.Encoder(card, vocabulary)
        self.network.extend(self.encoder)

    @property
    def device(self) -> torch.device:
        return self.embeddings.vectors.device

    def tensors[A: Arrays](self, encoded: A) -> A:
        return encoded.map(lambda array: torch.as_tensor(array).to(self.device, non_blocking=True))

    def catalog(self, items: pa.Table) -> encoding.Catalog:
        return self.tensors(self.encoder.catalog(items))

    def pages(self, pages: pa.Table, catalog: encoding.Catalog) -> encoding.Pages:
        return self.tensors(self.encoder.pages(pages, catalog))

    def batch(self, pages: encoding.Pages, page_rows: Tensor, catalog: encoding.Catalog) -> Batch:
        return narrow_batch(gather_batch(pages, page_rows, catalog, self.encoder), catalog, self.encoder.depth)[0]

    def vectors(self, batch: Batch, cached: CatalogVectors | None = None) -> Vectors:
        items, diffused = cached or (self.item_vectors(batch.item_bags, batch.inputs.content), None)
        query = self.embeddings(batch.terms) / (batch.terms != 0).sum(1, keepdim=True).clamp(min=1)
        tokens = batch.inputs.page.tokens | batch.inputs.row.tokens
        inputs = {column: self.embeddings.pooled(rows) for column, rows in tokens.items()}
        user = self.embeddings(batch.user_bags)
        return Vectors(items, encoding.take(items, batch.targets), user, query, diffused, inputs)

    def item_vectors(self, bags: Tensor, content: Encoded) -> Tensor:
        """The sum of the vectors of each item's id, attributes and content."""
        vectors = sum(map(self.embeddings.pooled, content.tokens.values()), self.embeddings(bags))
        if "content" in self.network.inputs:
            vectors = vectors + self.network.inputs["content"](Encoded(content.dense, {}), {})
        return vectors

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch, self.vectors(batch))

    @torch.no_grad()
    def all_logits(self, pages: encoding.Pages, catalog: encoding.Catalog) -> Tensor:
        """[R, H]: for each shown item in order, the click's and then each outcome's."""
        logits = pages.labels.new_empty(len(pages.labels), 1 + len(self.card.outcomes))
        for page_rows in make_batches(pages, SCORING_ROWS):
            batch = self.batch(pages, page_rows, catalog)
            shown = batch.targets != 0
            logits[batch.rows[shown]] = self.network.logits(batch, self.vectors(batch)).movedim(0, 2)[shown]
        return logits

    def logits(self, pages: encoding.Pages, catalog: encoding.Catalog) -> Tensor:
        return self.all_logits(pages, catalog)[:, 0]

    def outcome_logits(self, pages: encoding.Pages, catalog: encoding.Catalog) -> Tensor:
        return self.all_logits(pages, catalog)[:, 1:]

    def logits_at_top(self, pages: encoding.Pages, catalog: encoding.Catalog) -> Tensor:
        """Logits as if every item were at the top of its page, which is what a server returns."""
        return self.logits(self._at_top(pages), catalog)

    def outcome_logits_at_top(self, pages: encoding.Pages, catalog: encoding.Catalog) -> Tensor:
        return self.outcome_logits(self._at_top(pages), catalog)

    def _at_top(self, pages: encoding.Pages) -> encoding.Pages:
        return replace(pages, positions=torch.full_like(pages.positions, self.card.reference_position))

    @torch.no_grad()
    def position_terms(self, positions: np.ndarray) -> np.ndarray:
        """What each of these positions adds to a served logit."""
        with_reference = torch.from_numpy(np.append(self.card.reference_position, positions)).to(self.device)
        terms = self.network.position_terms(with_reference).cpu().numpy()
        return terms[1:] - terms[0]

    def save(self, folder: Path) -> None:
        with atomic_write(folder / WEIGHTS) as temporary:
            save_file(self.state_dict(), temporary)
        with atomic_write(folder / VOCABULARY) as temporary:
            self.vocabulary.save(temporary)
        self.card.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Model:
        # The random initial weights are discarded, and must not advance the caller's random state.
        with torch.random.fork_rng(devices=[]):
            model = cls(ModelCard.load(folder), Vocabulary.load(folder / VOCABULARY))
        try:
            # Copy the weights: truncating a memory-mapped file would crash the process.
            model.load_state_dict(load_file(folder / WEIGHTS))
        except RuntimeError:
            raise CoclickError(
                f"The weights in {folder} do not fit training/models/{model.card.name}.py. "
                "If that file has changed, restore it, and give the changed network a new name."
            ) from None
        return model

"""Encodes one request from Python values, as Encoder.pages() encodes a table of samples. A test holds the two equal."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from coclick.graph.terms import terms_of
from coclick.training.data.base_rates import MIN_RATE
from coclick.training.encoding import FIRST_ITEM, MAX_TERMS, PADDING, Catalog, Encoder, click_ages
from coclick.training.inputs.columns import RequestColumns
from coclick.training.model_card import ModelCard


class Request(NamedTuple):
    user: Mapping[str, Any]  # a row of user_features
    items: list[str]
    candidates: list[str]
    query: str | None
    time: int  # epoch milliseconds
    values: Mapping[str, Any]  # the declared features', by column


def list_lengths_for(card: ModelCard, is_fixed: bool) -> tuple[int, int, int]:
    """How many clicks, items around a click and candidates an exported graph takes: exactly, or else at least."""
    features, network = card.features, card.training.network
    if is_fixed:
        return features.history, max(features.page_context, 1), max(features.candidates, 1)
    return 1, network.k1, network.k2


class RequestEncoder:
    def __init__(self, encoder: Encoder, is_fixed: bool) -> None:
        self.encoder, self.vocabulary = encoder, encoder.vocabulary
        self.lengths = list_lengths_for(encoder.card, is_fixed)
        self.limits = self.lengths if is_fixed else (None, None, encoder.card.features.candidates)
        self.user_fields = [(field, *field.split("/", 1)) for field in self.vocabulary.fields_of("user")[1:]]

    def __call__(self, request: Request, catalog: Catalog) -> dict[str, np.ndarray]:
        user, row_of, reads = request.user, self.vocabulary.row_of, self.encoder.reads
        history = user["history"][: self.limits[0]]
        context = user["context"][: len(history)] if "context" in reads else []
        context = [around[: self.limits[1]] for around in context] if self.limits[1] else context
        candidates = list(dict.fromkeys(request.candidates))[: self.limits[2]] if "candidates" in reads else []
        rows = catalog.index.find_listed([*request.items, *history, *candidates, *chain(*context)]) + FIRST_ITEM
        items, rows = rows[: len(request.items)], rows[len(request.items) :]

        clicks, sizes = max(len(history), self.lengths[0]), list(map(len, context))
        context_rows = np.zeros((clicks, max([*sizes, self.lengths[1]])), np.int32)
        if context:
            is_filled = np.arange(context_rows.shape[1]) < np.array(sizes)[:, None]
            context_rows[: len(context)][is_filled] = rows[len(history) + len(candidates) :]
        terms = terms_of(request.query or "")[:MAX_TERMS]

        inputs = self.encoder.inputs
        columns = RequestColumns(request.values, len(items), inputs.types)
        item_numbers = {column: numbers[items] for column, numbers in catalog.numbers.items()}
        page, row = inputs.encode_pages(columns, np.array([request.time]), np.array([len(items)]), item_numbers)
        return {
            "items": items,
            "history": _padded(rows[: len(history)], clicks),
            "ages": _padded(click_ages(request.time, np.array(user["history_times"][: len(history)])), clicks),
            "context": context_rows,
            "candidates": _padded(rows[len(history) : len(history) + len(candidates)], self.lengths[2]),
            "user_rows": np.array(self._user_rows(user), np.int32),
            "user_statistics": np.array(_user_statistics(user, catalog.overall_ctr), np.float32),
            "query_rows": np.array([row_of("term", term) for term in terms] or [PADDING], np.int32),
            **page.map(lambda values: values[0]).named("page"),
            **row.named("item"),
        }

    def _user_rows(self, user: Mapping[str, Any]) -> list[int]:
        """As Vocabulary.bags() gives them."""
        row_of, has_id = self.vocabulary.row_of, user.get("user_impressions") or "user" not in self.vocabulary.buckets
        attributes = [row_of(field, (user.get(column) or {}).get(key)) for field, column, key in self.user_fields]
        return [row_of("user", user["user_id"] if has_id else None), *attributes]


def _user_statistics(user: Mapping[str, Any], overall_ctr: float) -> list[float]:
    impressions, clicks, ctr = user.get("user_impressions") or 0, user.get("user_clicks") or 0, user.get("user_ctr")
    lift = _logit(ctr) - _logit(overall_ctr) if impressions and ctr is not None and not math.isnan(overall_ctr) else 0
    return [impressions > 0, math.log1p(impressions) / 5, math.log1p(clicks) / 5, lift]


def _logit(rate: float) -> float:
    rate = min(max(rate, MIN_RATE), 1 - MIN_RATE)
    return math.log(rate / (1 - rate))


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return values if len(values) >= length else np.concatenate([values, np.zeros(length - len(values), values.dtype)])

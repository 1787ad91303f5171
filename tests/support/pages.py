"""Small made-up catalogs, pages and models, for tests of the networks."""

from datetime import UTC, date, datetime

import pyarrow as pa
import torch

from coclick.settings.learning import Network, Training
from coclick.settings.tables import Features
from coclick.spec.schemas import SCHEMAS, arrow_type
from coclick.training.data.vocabulary import FieldValues, Vocabulary
from coclick.training.model import Model
from coclick.training.model_card import ModelCard
from coclick.utils.arrow import Index

ITEMS = [f"i{number}" for number in range(30)]
COLUMNS = SCHEMAS["samples"] | {"earlier_items": "VARCHAR[][]", "earlier_clicks": "BOOLEAN[][]"}
SAMPLE = pa.schema({name: arrow_type(kind) for name, kind in COLUMNS.items()})
NOW = datetime(2026, 3, 2, tzinfo=UTC)


def vocabulary_of(**fields):
    known = {name: FieldValues(Index(values), torch.zeros(len(values)).numpy()) for name, values in fields.items()}
    return Vocabulary(known, {})


def new_model(name, seed=0, **network):
    """With every weight drawn at random, so that no term hides behind a zero."""
    card = ModelCard(
        name=name,
        training=Training(network=Network(**{"width": 8, "attention": 32, "layers": [12, 7], **network})),
        features=Features(),
        days=[],
        fresh_on=date(2026, 3, 1),
        seen_until=NOW,
        has_candidates=True,
        reference_position=1,
    )
    torch.manual_seed(seed)
    model = Model(card, vocabulary_of(item=ITEMS, user=["u1", "u2"], term=["red", "shoes"]))
    model.embeddings.vectors[1:].normal_()
    for weight in model.network.parameters():
        weight.data.normal_(0, 0.3)
    return model


def item_table(neighbors, weights=None):
    """Items beyond ITEMS are in the graph, but have no statistics and no vectors."""
    ids = list(dict.fromkeys([*ITEMS, *neighbors]))
    weights = weights or {item: list(range(len(each), 0, -1)) for item, each in neighbors.items()}
    clicks = [ITEMS.index(item) if item in ITEMS else None for item in ids]
    return pa.table(
        {
            "item_id": ids,
            "neighbors": pa.array([neighbors.get(item, []) for item in ids], pa.list_(pa.string())),
            "neighbor_weights": pa.array([weights.get(item, []) for item in ids], pa.list_(pa.int64())),
            "item_impressions": [count and 10 + 5 * count for count in clicks],
            "item_clicks": clicks,
            "item_ctr": [count and 0.05 + count / 200 for count in clicks],
            "item_categories": pa.array([[]] * len(ids), SAMPLE.field("user_categories").type),
            "item_numbers": pa.array([[]] * len(ids), SAMPLE.field("user_numbers").type),
        }
    )


def page(items, history=(), context=None, candidates=(), **others):
    context = context or [[] for _ in history]
    return {
        "event_time": NOW,
        "user_id": "u1",
        "query": "red shoes",
        "item_ids": list(items),
        "positions": [1] * len(items),
        "labels": [index % 2 == 0 for index in range(len(items))],
        "history": list(history),
        "history_times": [int(NOW.timestamp() * 1000) - 10**6 * index**2 for index in range(len(history))],
        "context": context,
        "candidates": list(candidates),
        "earlier_items": [[click, *around] for click, around in zip(history, context, strict=True)],
        "earlier_clicks": [[True] + [False] * len(around) for around in context],
        **others,
    }


def random_graph(random):
    return {item: random.sample(ITEMS, random.randint(0, 4)) for item in ITEMS}


def random_page(random):
    history = random.choices(ITEMS, k=random.randint(0, 5))
    items = random.sample(ITEMS, random.randint(1, 4))
    context = [random.sample(ITEMS, random.randint(0, 5)) for _ in history]
    positions = [random.randint(0, 9) for _ in items]
    return page(items, history, context, random.sample(ITEMS, random.randint(0, 7)), positions=positions)


def encode(model, pages, graph=None):
    catalog = model.catalog(item_table(graph or {}))
    return model.pages(pa.Table.from_pylist(pages, SAMPLE), catalog), catalog


def batch_of(model, pages, graph=None):
    encoded, catalog = encode(model, pages, graph)
    return model.batch(encoded, torch.arange(len(pages), device=model.device), catalog)


def logits(model, pages, graph=None):
    return model.logits(*encode(model, pages, graph))

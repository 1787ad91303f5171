"""How much of a planted signal a model recovers once the feature that shows it is declared. The logs are simulated.

Each day has new items, as on a news site, so an item's id cannot stand in for its attributes.
"""

import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from benchmarks.shops import RESULTS
from coclick import Client
from coclick.pipeline.plan import Plan
from coclick.settings import Settings
from coclick.training.data.base_rates import sigmoid

DECLARATIONS = {
    "request field": 'logs.page_views.request.categorical = ["surface"]',
    "item field": 'logs.page_views.item.numeric = ["score"]',
    "item field, relative to its page": 'logs.page_views.item.numeric = ["bid"]',
    "tags": 'logs.items.tags = ["tags"]',
    "text": 'logs.items.text = ["title"]',
    "vector": 'logs.items.vector = ["picture"]',
    "date": 'logs.items.date = ["created_at"]',
    "counter": 'features.counters.user_by_brand.by = ["user_id", "item.brand"]',
    "SQL feature": "SELECT item_id, avg(rank) AS mean_rank FROM candidates WHERE day = $day GROUP BY item_id",
}
START, DAY = datetime(2026, 3, 1, tzinfo=UTC), 86_400
PAGE_ITEMS, USERS, BRANDS, CATEGORIES, SURFACES = 8, 200, 16, 6, 5


@dataclass(frozen=True)
class Site:
    signal: str
    days: int = 8  # the last is not logged, and is ranked
    pages_per_day: int = 4000
    items_per_day: int = 1500
    seed: int = 0

    def write(self, logs: Path) -> pa.Table:
        """Returns the last day's impressions, with their true probabilities."""
        random = np.random.default_rng(self.seed)
        items, pages = self.days * self.items_per_day, self.days * self.pages_per_day
        brand, category = random.integers(BRANDS, size=items), random.integers(CATEGORIES, size=items)
        tags, words = random.integers(60, size=(items, 3)), random.integers(200, size=(items, 5))
        topics, rank = random.normal(size=(items, 8)), random.integers(1, 100, size=items)
        pictures = topics @ random.normal(size=(8, 64)) + random.normal(size=(items, 64))
        created = np.arange(items) // self.items_per_day * DAY - np.exp(random.uniform(8, 16, items)).astype(int)

        page = np.arange(pages).repeat(PAGE_ITEMS)
        day, seconds = page // self.pages_per_day, page * DAY // self.pages_per_day
        drawn = np.argpartition(random.random((pages, self.items_per_day), np.float32), PAGE_ITEMS)[:, :PAGE_ITEMS]
        item = day * self.items_per_day + drawn.ravel()
        user, surface = (random.integers(count, size=pages)[page] for count in (USERS, SURFACES))
        score, bid = random.normal(size=len(page)), random.normal(size=(pages, PAGE_ITEMS))
        effects = {
            "request field": random.normal(size=(SURFACES, CATEGORIES))[surface, category[item]],
            "item field": score,
            "item field, relative to its page": (bid - bid.mean(1, keepdims=True)).ravel(),
            "tags": _sum_of_distinct(random.normal(size=60), tags)[item],
            "text": _sum_of_distinct(random.normal(size=200), words)[item],
            "vector": (topics @ random.normal(size=8))[item],
            "date": -np.log(seconds - created[item]),
            "counter": random.normal(size=(USERS, BRANDS))[user, brand[item]],
            "SQL feature": -rank[item] * 1.0,
        }
        planted = (effects[self.signal] - effects[self.signal].mean()) / effects[self.signal].std()
        base = random.normal(0, 0.4, CATEGORIES)[category[item]] + random.normal(0, 0.3, USERS)[user]
        truth = sigmoid(-1.5 + base + 1.2 * planted)

        def times(offsets: np.ndarray) -> pa.Array:
            return pa.array(int(START.timestamp()) + offsets, pa.timestamp("s", "UTC"))

        def texts(numbers: np.ndarray, separator: str) -> list[str]:
            return [separator.join(f"w{number}" for number in row) for row in numbers]

        shown = pa.table(
            {
                **{"request_id": page, "user_id": user, "item_id": item, "event_time": times(seconds)},
                "position": np.tile(np.arange(1, PAGE_ITEMS + 1), pages),
                **{"surface": surface, "score": score},
                "bid": np.exp(bid + random.normal(0, 3, (pages, 1))).ravel(),
                **{"clicked": random.random(len(page)) < truth, "truth": truth},
            }
        )
        attributes = {
            "item_id": range(items),
            "brand": texts(brand[:, None], ""),
            "category": texts(category[:, None], ""),
        }
        attributes |= {"tags": texts(tags, "|"), "title": texts(words, " "), "picture": list(pictures.round(3))}
        # The pre-ranker sees each item on the day before it is shown.
        upcoming = np.arange(self.items_per_day, items)
        retrieved = {
            "request_id": [f"retrieval {each}" for each in upcoming],
            "item_id": upcoming,
            "rank": rank[upcoming],
        }
        is_logged = day < self.days - 1
        tables = {
            "page_views": shown.filter(is_logged).drop_columns(["clicked", "truth"]),
            "clicks": shown.filter(pc.and_(shown["clicked"], is_logged)).select(shown.column_names[:4]),
            "candidates": pa.table(retrieved | {"event_time": times((upcoming // self.items_per_day - 1) * DAY + 60)}),
            "items": pa.table(attributes | {"created_at": times(created)}),
        }
        for name, table in tables.items():
            (logs / name).mkdir(parents=True)
            pq.write_table(table, logs / name / "all.parquet")
        return shown.filter(~is_logged)


def _sum_of_distinct(weights: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return np.array([weights[np.unique(row)].sum() for row in tokens])


def served_auc(home: Path, declaration: str, impressions: pa.Table) -> float:
    (home / "features").mkdir(parents=True)
    if is_query := declaration.startswith("SELECT"):
        (home / "features" / "retrieval.sql").write_text(declaration)
    settings = 'logs.path = "../logs"\ntraining.models = ["gin"]\n'
    (home / "coclick.toml").write_text(settings + declaration * (not is_query))
    Plan(Settings.load(home)).run()
    client, scores = Client(home), []
    for first in range(0, len(impressions), PAGE_ITEMS):
        page = impressions.slice(first, PAGE_ITEMS).to_pydict()
        fields = {
            "request": {"surface": page["surface"][0]},
            "item_fields": {"score": page["score"], "bid": page["bid"]},
        }
        scores += client.rank(page["user_id"][0], page["item_id"], at=page["event_time"][0], **fields).scores
    return float(roc_auc_score(impressions["clicked"], scores))


def recovery(site: Site, folder: Path) -> dict[str, float]:
    impressions = site.write(folder / "logs")
    truth = float(roc_auc_score(impressions["clicked"], impressions["truth"]))
    before = served_auc(folder / "undeclared", "", impressions)
    after = served_auc(folder / "declared", DECLARATIONS[site.signal], impressions)
    figures = {
        "undeclared": before,
        "declared": after,
        "truth": truth,
        "recovered": (after - before) / (truth - before),
    }
    return {name: round(value, 3) for name, value in figures.items()}


def run() -> dict[str, Any]:
    results = {}
    for signal in DECLARATIONS:
        with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
            results[signal] = recovery(Site(signal), Path(folder))
    return results

"""A simulated shop, for the demo, the tests and the benchmarks. None of its users, items or clicks are real.

What makes a click here, and which input reveals it:
- an item's quality (its id and statistics) and its position;
- whether it is in one of the user's niches. No attribute names a niche, but its items are clicked together (the graph);
- its price relative to the other candidates, and the request's preferred brand (the candidates);
- the user's favourite style, which is common in their first niche (the neighbours' attributes) and which the shop
  favours on their pages (the context of earlier clicks).

With `extras`, three more causes show only in what a home declares: the session's device, a relevance that the
pre-ranker's score measures, and the item's tags. Some clicks then lead to an order, more often for a cheap item.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from coclick.utils.progress import track

SIMULATED_NOTE = "SIMULATED.txt"

CATEGORIES = ["shoes", "lamps", "jackets", "kettles", "backpacks", "chairs", "watches", "headphones", "tents", "rugs"]
ADJECTIVES = ["best", "new", "cheap", "small", "large", "classic"]
BRANDS, STYLES = 8, 6
NICHE_ITEMS = 8
USER_NICHES = 2
# What each adds to a click's log-odds.
DEVICES = {"ios": 0.7, "android": 0.0, "desktop": -0.7}
TAGS = {"sale": 0.7, "bestseller": 0.5, "eco": 0.2, "gift idea": 0.0, "imported": -0.3, "refurbished": -0.8}
# So that an order is within two days of its page.
MAX_ORDER_DELAY = 2 * 86_400 - 120

FIELDS_AND_OUTCOME = """\
[logs.page_views.request]
categorical = ["device"]

[logs.page_views.item]
numeric = ["prerank_score"]

[outcomes.purchase]
files = "orders"
window_days = 2
"""


@dataclass(frozen=True, kw_only=True)
class Shop:
    items: int = 4000
    users: int = 3000
    pages_per_day: int = 6000
    page_items: int = 8
    candidates: int = 24
    days: int = 8
    seed: int = 0
    signal: float = 1  # scales every cause of a click but the position
    logit_shift: float = 0  # added to each click's log-odds
    night_logit_shift: float = 0  # added from 18:00 to 06:00
    # By the day's number from 1: a factor for its pages, and what is added to its log-odds.
    unusual_days: Mapping[int, tuple[float, float]] = field(default_factory=dict, repr=False)
    extras: bool = field(default=False, repr=False)  # also log device, prerank_score, the items' tags and orders

    declarations: ClassVar[str] = (
        FIELDS_AND_OUTCOME + '[logs.items]\ntags = ["tags"]\n'
    )  # of the extras, for coclick.toml

    def write(self, logs: Path, last_day: date) -> None:
        """Write the logs of the days that end with `last_day`."""
        logs.mkdir(parents=True, exist_ok=True)
        (logs / SIMULATED_NOTE).write_text("These logs are simulated. No user, item or click is real.\n")
        world = _World(self)
        _save(world.item_table(), logs / "items" / "items.csv")
        _save(world.user_table(), logs / "users" / "users.csv")
        for age in track(range(self.days - 1, -1, -1), "Simulating a shop"):
            day = last_day - timedelta(days=age)
            clicks, page_views, candidates = world.simulate_day(day, *self.unusual_days.get(self.days - age, (1, 0)))
            _save(clicks, logs / "clicks" / f"{day}.csv")
            _save(page_views, logs / "page_views" / f"{day}.csv")
            _save(candidates, logs / "candidates" / f"{day}.parquet")
            if world.extras:
                _save(world.extras.orders_on(day), logs / "orders" / f"{day}.csv")


class _World:
    def __init__(self, shop: Shop) -> None:
        self.shop = shop
        self.random = random = np.random.default_rng(shop.seed)
        self.niches = max(1, shop.items // NICHE_ITEMS)
        items = self.niches * NICHE_ITEMS
        self.ids = random.permutation(items)  # so that an id does not reveal its niche
        self.niche = np.arange(items) // NICHE_ITEMS
        self.brand = random.integers(BRANDS, size=items)
        niche_style = random.integers(STYLES, size=self.niches)
        self.style = np.where(random.random(items) < 0.4, niche_style[self.niche], random.integers(STYLES, size=items))
        self.quality = random.normal(0, 0.5, items)
        self.log_price = random.normal(0, 0.8, self.niches)[self.niche] + random.normal(0, 0.4, items)
        self.popularity = _skewed(self.niches, 0.6)
        self.activity = _skewed(shop.users, 0.3)
        self.user_niches = random.choice(self.niches, (shop.users, USER_NICHES), p=self.popularity)
        self.user_style = niche_style[self.user_niches[:, 0]]
        self.user_bias = random.normal(0, 0.4, shop.users)
        self.extras = _Extras(shop, items) if shop.extras else None

    def item_table(self) -> pa.Table:
        return pa.table(
            {
                "item_id": _ids("i", self.ids),
                "category": pa.array(CATEGORIES).take(self.niche % len(CATEGORIES)),
                "brand": _ids("brand-", self.brand),
                "style": _ids("style-", self.style),
                "price": np.round(30 * np.exp(self.log_price), 2),
                **({"tags": self.extras.tags} if self.extras else {}),
            }
        )

    def user_table(self) -> pa.Table:
        users = np.arange(self.shop.users)
        return pa.table({"user_id": _ids("u", users), "plan": np.where(self.user_bias > 0.3, "member", "guest")})

    def simulate_day(self, day: date, traffic: float, day_shift: float) -> tuple[pa.Table, pa.Table, pa.Table]:
        """One day's clicks, page views and candidates."""
        shop, random, pages = self.shop, self.random, round(traffic * self.shop.pages_per_day)
        # A session is one user looking through a few pages for one of their niches.
        session = np.sort(random.integers(max(1, pages // 2), size=pages))
        user = random.choice(shop.users, pages, p=self.activity)[session]
        target = self.user_niches[user, random.integers(USER_NICHES, size=pages)[session]]
        page_number = np.arange(pages) - np.searchsorted(session, session)
        seconds = np.minimum(random.integers(86_400 - 600, size=pages)[session] + 75 * page_number, 86_400 - 600)
        brand = random.integers(BRANDS, size=pages)

        candidates, is_distinct = self._draw_candidates(user, target, brand)
        scores = self.quality[candidates] + random.normal(0, 1.5, candidates.shape)
        ranking = np.argsort(-scores + 100 * ~is_distinct, axis=1)
        candidates, is_distinct = (np.take_along_axis(array, ranking, 1) for array in (candidates, is_distinct))
        page, slot = np.nonzero(is_distinct[:, : shop.page_items])
        item, viewer = candidates[page, slot], user[page]
        is_night = (seconds[page] + 6 * 3600) % 86_400 < 12 * 3600
        logits = -3.2 + shop.logit_shift + day_shift + shop.night_logit_shift * is_night - 0.6 * np.log1p(slot)
        logits += shop.signal * (
            self.quality[item]
            + self.user_bias[viewer]
            + 3.0 * (self.niche[item][:, None] == self.user_niches[viewer]).any(1)
            - 0.7 * (self.log_price[item] - self.log_price[candidates].mean(1)[page])
            + 1.2 * (self.brand[item] == brand[page])
            + 0.8 * (self.style[item] == self.user_style[viewer])
        )
        fields: dict[str, np.ndarray] = {}
        if self.extras:
            fields, effect = self.extras.draw_fields(session[page], item)
            logits += shop.signal * effect
        clicked = random.random(len(item)) < 1 / (1 + np.exp(-logits))

        seconds = seconds + int(datetime.combine(day, time(), UTC).timestamp())
        requests = _ids(f"r{day:%Y%m%d}-", np.arange(pages))
        adjectives = pa.array(ADJECTIVES).take(random.integers(len(ADJECTIVES), size=pages))
        queries = pc.binary_join_element_wise(adjectives, pa.array(CATEGORIES).take(target % len(CATEGORIES)), " ")
        item_ids = _ids("i", self.ids[item])
        shown = pa.table({"request_id": requests.take(page), "user_id": _ids("u", viewer), "item_id": item_ids})
        click_times = _times(seconds[page] + 3 + 60 * slot // shop.page_items)
        clicks = shown.append_column("event_time", click_times).filter(clicked)
        page_columns = {"event_time": _times(seconds[page]), "position": slot + 1, "query": queries.take(page)}
        if self.extras:
            self.extras.place_orders(clicks, self.log_price[item[clicked]])
        for name, column in (page_columns | fields).items():
            shown = shown.append_column(name, pa.array(column))
        offsets = np.append(0, is_distinct.sum(1).cumsum()).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, _ids("i", self.ids[candidates[is_distinct]]))
        return clicks, shown, pa.table({"request_id": requests, "event_time": _times(seconds), "item_ids": lists})

    def _draw_candidates(
        self, user: np.ndarray, target: np.ndarray, brand: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each request's candidates, given its target niche and preferred brand, and which are not repeats."""
        random, shape = self.random, (len(user), max(self.shop.candidates, self.shop.page_items))
        # Rival niches of the same category get as many slots as the target, so the list does not reveal it.
        rivals = random.choice(self.niches, (len(user), max(2, shape[1] // 6)), p=self.popularity)
        step = len(CATEGORIES)
        niches = np.column_stack([target, (rivals // step * step + (target % step)[:, None]) % self.niches])
        niche = np.take_along_axis(niches, random.integers(niches.shape[1], size=shape), 1)
        # Of a few items drawn, the shop offers the one that best fits the request and the user.
        drawn = niche[..., None] * NICHE_ITEMS + random.integers(NICHE_ITEMS, size=(*shape, 4))
        matches_brand = self.brand[drawn] == brand[:, None, None]
        fit = matches_brand * 1 + (self.style[drawn] == self.user_style[user][:, None, None])
        candidates = np.sort(np.take_along_axis(drawn, fit.argmax(2)[..., None], 2)[..., 0], axis=1)
        return candidates, np.diff(candidates, prepend=-1) != 0


class _Extras:
    """It has its own random numbers, so that a shop shows the same pages with and without extras."""

    def __init__(self, shop: Shop, items: int) -> None:
        self.random = np.random.default_rng([shop.seed, 1])
        has_tag = self.random.random((items, len(TAGS))) < 0.3
        self.tags = ["|".join(np.array(list(TAGS))[row]) for row in has_tag]
        self.tag_effect = has_tag @ np.array(list(TAGS.values()))
        self.orders: list[pa.Table] = []

    def draw_fields(self, session: np.ndarray, item: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each impression's fields, and what they and its item's tags add to its log-odds."""
        device = self.random.integers(len(DEVICES), size=session.max(initial=0) + 1)[session]
        relevance = self.random.normal(0, 1, len(item))
        fields = {"device": np.array(list(DEVICES))[device], "prerank_score": np.round(0.5 + 0.1 * relevance, 4)}
        return fields, np.array(list(DEVICES.values()))[device] + 0.7 * relevance + self.tag_effect[item]

    def place_orders(self, clicks: pa.Table, log_price: np.ndarray) -> None:
        is_bought = self.random.random(len(clicks)) < 1 / (1 + np.exp(1.3 + 0.8 * log_price))
        delay = (MAX_ORDER_DELAY * self.random.random(len(clicks)) ** 3).astype(np.int64)
        orders = clicks.select(["user_id", "item_id"])
        orders = orders.append_column("event_time", _times(clicks["event_time"].cast(pa.int64()).to_numpy() + delay))
        self.orders.append(orders.append_column("value", [np.round(30 * np.exp(log_price), 2)]).filter(is_bought))

    def orders_on(self, day: date) -> pa.Table:
        orders = pa.concat_tables(self.orders)
        return orders.filter(pc.equal(orders["event_time"].cast(pa.date32()), day)).sort_by("event_time")


def _skewed(size: int, exponent: float) -> np.ndarray:
    weights = (np.arange(size) + 10.0) ** -exponent
    return weights / weights.sum()


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _times(seconds: np.ndarray) -> pa.Array:
    return pa.array(seconds, pa.timestamp("s", "UTC"))


def _save(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        pq.write_table(table, path)

"""Random logs with one feature of each kind, and the rules of docs/features.md in plain Python.

Every row of a page has the page's time and user, and every click names its page: rules.py covers the rest.
"""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tests.support.homes import march

ZONE, SMOOTHING, WINDOW = ZoneInfo("Europe/Berlin"), 2, timedelta(days=2)
DAYS = [march(day) for day in range(1, 6)]
COUNTERS = {
    "by_user": ["user_id"],
    "by_item": ["item_id"],
    "user_by_brand": ["user_id", "item.brand"],
    "user_by_device": ["user_id", "request.device"],
    "plan_by_hour": ["user.plan", "request.hour"],
    "query_by_brand": ["query", "item.brand"],
}
COUNTER_DAYS = [1, 3]
SETTINGS = f"""
timezone = "{ZONE}"
graph.days = 2
training.models = []
features.smoothing = {SMOOTHING}
logs.page_views.request = {{ categorical = ["Device"], numeric = ["basket"] }}
logs.page_views.item.numeric = ["distance"]
logs.candidates.item.numeric = ["score"]
logs.items = {{ tags = ["genres"], text = ["title"], vector = ["picture"], date = ["created at"] }}
logs.users.tags = ["interests"]
outcomes.like.column = "is_like"
outcomes.purchase = {{ files = "orders", window_days = {WINDOW.days} }}
""" + "".join(f"features.counters.{name} = {{ by = {by}, days = {COUNTER_DAYS} }}\n" for name, by in COUNTERS.items())
SQL = {
    "spending": "SELECT user_id, sum(value) AS spent FROM log_purchase GROUP BY ALL;  -- since the beginning",
    "reach": "SELECT item_id, count(DISTINCT user_id) AS viewers FROM page_views WHERE day > $day - 2 GROUP BY ALL",
}
ITEMS = {
    "A": {"brand": "x", "genres": ["drama", "science fiction"], "title": "Red shoes", "picture": [0.5, -1.0]},
    "B": {"brand": "x", "genres": ["drama"], "created_at": datetime(2025, 1, 31, tzinfo=UTC)},
    "C": {"brand": "y's", "title": "青い靴", "picture": [0.0, 2e-3]},
    "D": {},
}
USERS = {"u1": {"plan": "gold", "interests": ["a", "b"]}, "u2": {"plan": "free"}}


@dataclass(frozen=True)
class Page:
    request: str
    user: str | None
    time: datetime
    query: str | None
    device: str | None
    basket: float | None
    distances: dict  # by item, in page order
    scores: dict  # by candidate
    likes: list


@dataclass(frozen=True)
class Event:
    request: str | None
    user: str | None
    item: str
    time: datetime
    value: float = 0


def day_of(event):
    return event.time.astimezone(ZONE).date()


@dataclass(frozen=True)
class Logs:
    pages: list
    clicks: list
    orders: list

    @classmethod
    def draw(cls, random, prefix="r"):
        pages, clicks, orders = [], [], []
        for number in range(40):
            hour, minute = random.choice([(0, 0), (10, 5), (10, 40), (23, 59)])
            time = datetime(2026, 3, 1 + number % len(DAYS), hour, minute, number, tzinfo=ZONE)
            items = random.sample([*ITEMS, "new"], random.randint(1, 4))
            page = Page(
                f"{prefix}{number}",
                random.choice(["u1", "u1", "u2", "u3", None]),
                time,
                random.choice(["shoes", "hats", None]),
                random.choice(["ios", "web", None]),
                random.choice([0, 12.5, None]),
                {item: random.choice([1.0, 7.25, None]) for item in items},
                {item: random.choice([0.25, -3.0, None]) for item in random.sample([*ITEMS, "new"], 4)},
                [item for item in items if random.random() < 0.2],
            )
            pages.append(page)
            for item in items:
                if random.random() < 0.4:
                    clicks.append(Event(page.request, page.user, item, time + timedelta(minutes=random.choice([0, 2]))))
                if page.user and random.random() < 0.3:
                    later = time + timedelta(hours=random.choice([1, 20, 47, 49]), milliseconds=number)
                    orders.append(Event(random.choice([page.request, None]), page.user, item, later, number))
        return cls(pages, *([event for event in events if day_of(event) in DAYS] for events in (clicks, orders)))

    def with_another_future(self, time, random):
        """The same until this time, and other events from then on."""
        other = Logs.draw(random, prefix="s")
        mixed = [
            [event for event in ours if event.time < time] + [event for event in theirs if event.time >= time]
            for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        ]
        return replace(self, pages=mixed[0], clicks=mixed[1], orders=mixed[2])

    def write(self, home):
        (home.path / "coclick.toml").write_text(SETTINGS)
        (home.path / "features").mkdir()
        for name, query in SQL.items():
            (home.path / "features" / f"{name}.sql").write_text(query)
        views = [
            (
                page.request,
                page.user,
                page.time,
                item,
                slot,
                page.query,
                page.device,
                page.basket,
                far,
                item in page.likes,
            )
            for page in self.pages
            for slot, (item, far) in enumerate(page.distances.items(), 1)
        ]
        header = "request_id,user_id,event_time,item_id,position,query,device,basket,distance,is_like"
        home.write_csv("page_views/all.csv", header, views[::-1])
        scores = [(page.request, page.time, *pair) for page in self.pages for pair in page.scores.items()]
        home.write_csv("candidates/all.csv", "request_id,event_time,item_id,score", scores)
        for log, events in {"clicks": self.clicks, "orders": self.orders}.items():
            home.write_csv(
                f"{log}/all.csv", "request_id,user_id,item_id,event_time,value", [vars(e).values() for e in events]
            )
        items = [
            (
                name,
                item.get("brand"),
                "|".join(item.get("genres", [])[::-1]),
                item.get("title"),
                item.get("picture"),
                day,
            )
            for name, item in ITEMS.items()
            for day in [item["created_at"].date() if "created_at" in item else None]
        ]
        home.write_csv("items/items.csv", "item_id,brand,genres,title,picture,Created At", items)
        users = [(name, user["plan"], json.dumps(user.get("interests", []))) for name, user in USERS.items()]
        home.write_csv("users/users.csv", "user_id,plan,interests", users)
        return home

    def outcomes(self, name):
        """Each one's page, item and the day on which it became known."""
        by_request = {page.request: page for page in self.pages}
        if name == "like":
            return [(page, item, day_of(page)) for page in self.pages for item in page.likes]
        if name == "click":
            return [(by_request[e.request], e.item, day_of(e)) for e in self.clicks if e.request in by_request]
        return [(page, order.item, day_of(order)) for order in self.orders if (page := self._page_of(order))]

    def _page_of(self, order):
        def was_clicked(page):
            return any((e.request, e.item) == (page.request, order.item) and e.time <= order.time for e in self.clicks)

        pages = [
            page
            for page in self.pages
            if (page.request == order.request if order.request else page.user == order.user)
            and order.item in page.distances
            and timedelta(0) <= order.time - page.time <= WINDOW
        ]
        return max(pages, key=lambda page: (was_clicked(page), page.time), default=None)

    def counter(self, name, page, item):
        """As of the end of the day before the page."""
        last, key = day_of(page) - timedelta(days=1), _key(name, page, item)
        shown = [(other, each, day_of(other)) for other in self.pages for each in other.distances]
        values, has_rows = [], False
        for days in COUNTER_DAYS:

            def counts(events, days=days):
                known = [(p, i) for p, i, day in events if day <= last and day_of(p) > last - timedelta(days=days)]
                return sum(_key(name, *each) == key for each in known), len(known)

            impressions, all_impressions = counts(shown)
            values.append(impressions)
            has_rows = has_rows or impressions > 0
            for outcome in ("click", "like", "purchase"):
                count, all_count = counts(self.outcomes(outcome))
                prior = all_count / all_impressions if all_impressions else None
                values += [count, 0 if prior is None else (count + SMOOTHING * prior) / (impressions + SMOOTHING)]
        return values if has_rows and None not in key else None

    def features(self, page, item):
        """By their columns. A missing one is left out."""
        day = day_of(page)
        orders = [order.value for order in self.orders if order.user == page.user and day_of(order) < day]
        recent = [p for p in self.pages if item in p.distances and 0 < (day - day_of(p)).days <= 2]
        attributes = ITEMS.get(item, {})
        values = {
            "request_device": page.device,
            "request_basket": page.basket,
            "impression_distance": page.distances[item],
            "impression_score": page.scores.get(item),
            **{f"item_{name}": attributes.get(name) for name in ("genres", "title", "picture")},
            "item_created_at": attributes["created_at"].timestamp() * 1000 if "created_at" in attributes else None,
            "user_interests": USERS.get(page.user, {}).get("interests"),
            "user_spent": sum(orders) if orders else None,
            "item_viewers": len({p.user for p in recent} - {None}) if recent else None,
        }
        for name, by in COUNTERS.items():
            entity = "impression" if any(key.startswith("item") for key in by) else "request"
            values[f"{entity}_{name}"] = self.counter(name, page, item)
        return {name: value for name, value in values.items() if value is not None}


def _key(counter, page, item):
    parts = {
        "user_id": page.user,
        "item_id": item,
        "query": page.query,
        "item.brand": ITEMS.get(item, {}).get("brand"),
        "user.plan": USERS.get(page.user, {}).get("plan"),
        "request.device": page.device,
        "request.hour": page.time.hour,
        "request.weekday": page.time.isoweekday(),
    }
    return [parts[key] for key in COUNTERS[counter]]

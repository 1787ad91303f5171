"""The rules of docs/rules.md in plain Python, one event at a time."""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Click:
    user: str | None
    item: str
    time: datetime
    request: str | None
    query: str | None = None


@dataclass(frozen=True)
class View:
    request: str
    user: str | None
    time: datetime
    item: str
    position: int
    query: str | None = None
    context_only: bool = False


@dataclass(frozen=True)
class Candidate:
    request: str
    time: datetime
    item: str
    rank: int | None


@dataclass
class Page:
    request: str
    user: str | None
    time: datetime
    query: str | None
    slots: list  # (position, item), in order
    targets: set  # the items that are not context_only

    @property
    def items(self):
        return [item for _, item in self.slots]


def last_if_none(value):
    return (value is None, value)


def terms(query):
    tokens, run = set(), ""
    for character in (query or "").lower() + " ":
        is_unspaced = unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "KATAKANA LETTER", "THAI"))
        if unicodedata.category(character)[0] in "LMN" and not is_unspaced:
            run += character
        else:
            tokens |= {run, character if is_unspaced else ""}
            run = ""
    return tokens - {""}


class Rules:
    def __init__(self, settings, clicks, views, candidates, has_request_column=True):
        self.graph, self.features = settings.graph, settings.features
        self.settings, self.views, self.candidates = settings, views, candidates
        self.has_request_column = has_request_column
        self.pages, self.page_of = cache(self.pages), cache(self.page_of)
        self.attribution = timedelta(minutes=self.features.attribution_minutes)

        repeats = defaultdict(list)
        for click in clicks:
            repeats[click.user, click.item, click.time, click.request].append(click.query)
        distinct = [Click(*key, min(queries, key=last_if_none)) for key, queries in repeats.items()]
        per_day = Counter((click.user, self.day(click)) for click in distinct if click.user)
        self.bots = {key for key, count in per_day.items() if count > settings.logs.max_user_clicks}
        human = [click for click in distinct if (click.user, self.day(click)) not in self.bots]
        self.clicks = sorted(human, key=lambda click: (click.time, click.item, click.request or ""))

    def day(self, event):
        return event.time.astimezone(self.settings.timezone).date()

    def pages(self, through):
        """The pages as they were known at the end of a day."""
        requests = defaultdict(list)
        for view in self.views:
            if self.day(view) <= through:
                requests[view.request].append(view)
        pages = []
        for request, rows in requests.items():
            first = min(rows, key=lambda row: (row.time, last_if_none(row.user), last_if_none(row.query)))
            slots = {(min(other.position for other in rows if other.item == row.item), row.item) for row in rows}
            if (first.user, self.day(first)) not in self.bots:
                targets = {row.item for row in rows if not row.context_only}
                pages.append(Page(request, first.user, first.time, first.query, sorted(slots), targets))
        return pages

    def page_of(self, click):
        pages = [page for page in self.pages(self.day(click)) if self.day(page) >= self.day(click) - DAY]
        if self.has_request_column:
            return next((page for page in pages if page.request == click.request), None)
        user_pages = [page for page in pages if page.user == click.user and click.item in page.items]
        recent = [page for page in user_pages if timedelta(0) <= click.time - page.time <= self.attribution]
        # Between pages of the same instant, one that is still growing today wins, then the larger id.
        today = {view.request for view in self.views if self.day(view) == self.day(click)}
        return max(recent, key=lambda page: (page.time, page.request in today, page.request), default=None)

    def context(self, click):
        page = self.page_of(click)
        if not page or click.item not in page.items:
            return []
        origin = page.slots[page.items.index(click.item)][0]
        others = sorted((abs(position - origin), position, item) for position, item in page.slots if item != click.item)
        return [item for _, item in sorted(other[1:] for other in others[: self.features.page_context])]

    def sessions(self, day):
        by_user = defaultdict(list)
        for click in self.clicks:
            if click.user and self.day(click) == day:
                sessions = by_user[click.user]
                if not sessions or self.starts_session(sessions[-1][-1], click):
                    sessions.append([])
                sessions[-1].append(click)
        return by_user

    def starts_session(self, previous, click):
        if click.time - previous.time > timedelta(minutes=self.graph.session_gap_minutes):
            return True
        queries = (event.query or getattr(self.page_of(event), "query", None) for event in (previous, click))
        before, after = map(terms, queries)
        return bool(before and after) and len(before & after) / len(before | after) < self.graph.query_similarity

    def neighbors(self, day):
        weights = Counter()
        for back in range(self.graph.days):
            for sessions in self.sessions(day - back * DAY).values():
                pairs = Counter(
                    frozenset((earlier.item, click.item))
                    for session in sessions
                    for index, click in enumerate(session)
                    for earlier in session[max(0, index - self.graph.window) : index]
                )
                weights.update(
                    {pair: min(count, self.graph.user_cap) for pair, count in pairs.items() if len(pair) == 2}
                )
        rows = []
        for item in sorted({item for pair in weights for item in pair}):
            ranked = sorted((-weight, *pair - {item}) for pair, weight in weights.items() if item in pair)
            top = ranked[: self.graph.neighbors]
            rows += [(item, other, -weight, rank) for rank, (weight, other) in enumerate(top, 1)]
        return rows

    def clicks_on(self, page):
        return [click for click in self.clicks if getattr(self.page_of(click), "request", None) == page.request]

    def labelled(self, page, through):
        return {
            click.item
            for click in self.clicks_on(page)
            if self.day(click) <= through
            and abs(click.time - page.time) <= self.attribution
            and click.item in self.page_of(click).items
        }

    def statistics(self, day):
        """(entity, id) to (impressions, clicks, smoothed CTR)."""
        shown, clicked = Counter(), Counter()
        for page in self.pages(day):
            if self.day(page) > day - self.graph.days * DAY:
                for item in page.targets:
                    for key in [("item", item), ("user", page.user), ("all", None)]:
                        shown[key] += 1
                        clicked[key] += item in self.labelled(page, day)
        prior = self.features.smoothing
        return {
            key: (
                shown[key],
                clicked[key],
                (clicked[key] + prior * clicked["all", None] / shown["all", None]) / (shown[key] + prior),
            )
            for key in shown
            if key[1] is not None
        }

    def history(self, page):
        cut_off = self.settings.start_of(self.day(page))
        if self.features.freshness == "realtime":
            cut_off = min([page.time, *(click.time for click in self.clicks_on(page))])
        first_day = self.day(page) - self.graph.days * DAY
        user_clicks = [click for click in self.clicks if page.user and click.user == page.user]
        visible = [click for click in reversed(user_clicks) if click.time < cut_off and self.day(click) >= first_day]
        return visible[: self.features.history]

    def candidates_of(self, page):
        rows = [row for row in self.candidates if row.request == page.request]
        ranked = dict.fromkeys(row.item for row in sorted(rows, key=lambda row: (last_if_none(row.rank), row.item)))
        return list(ranked)[: self.features.candidates]

    def samples(self, last_day):
        return [
            {
                "day": self.day(page),
                "request_id": page.request,
                "user_id": page.user,
                "event_time": page.time,
                "item_id": item,
                "position": position,
                "label": int(item in self.labelled(page, last_day)),
                "history": [click.item for click in self.history(page)],
                "context": [self.context(click) for click in self.history(page)],
                "candidates": self.candidates_of(page),
            }
            for page in sorted(self.pages(last_day), key=lambda page: page.request)
            for position, item in page.slots
            if item in page.targets
        ]

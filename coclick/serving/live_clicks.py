"""Live clicks: stored separately from releases, and merged into a release's history on each read."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import orjson

from coclick.online.base import OnlineStore
from coclick.release.manifest import ReleaseSettings
from coclick.utils.digest import user_digest
from coclick.utils.times import epoch_microseconds

if TYPE_CHECKING:
    from coclick.serving.events import Event, PageItems

type Page = list[tuple[int, str]]  # positions and items, in page order

END_OF_TIME = 2**62


def store_events(store: OnlineStore, settings: ReleaseSettings, events: Sequence[Event]) -> None:
    store.clicks.add_pages(
        {event.request_id: orjson.dumps(_sorted_page(event)) for event in events if event.type == "page_view"}
    )
    clicks = [event for event in events if event.type == "click"]
    forgotten = forgotten_among(store, {click.user_id for click in clicks})
    clicks = [click for click in clicks if click.user_id not in forgotten]
    request_ids = list({click.request_id for click in clicks if click.request_id and not click.page})
    stored_pages = zip(request_ids, store.clicks.pages(request_ids), strict=True)
    pages = {request: orjson.loads(page) for request, page in stored_pages if page}
    records = []
    for click in clicks:
        page = _sorted_page(click.page) if click.page else pages.get(click.request_id or "", [])
        identity = epoch_microseconds(click.event_time), click.item_id, click.request_id or ""
        record = orjson.dumps([*identity, page_context(page, click.item_id, settings.page_context)])
        # The store breaks ties in time by these bytes, so the prefix orders them by item and request.
        records.append((click.user_id, identity[0], f"{identity[1]}\0{identity[2]}\0".encode() + record))
    store.clicks.add(records, keep=max(settings.max_user_clicks, 2 * settings.history))
    # A user forgotten since the first check may have been erased just before these clicks were stored.
    if forgotten := forgotten_among(store, {click.user_id for click in clicks}):
        store.clicks.delete_users(sorted(forgotten))


def forgotten_among(store: OnlineStore, users: set[str]) -> set[str]:
    by_digest = {user_digest(user): user for user in users}
    return {by_digest[digest] for digest in store.clicks.forgotten(list(by_digest))} if users else set()


def page_context(page: Page, item: str, limit: int) -> list[str]:
    """The context rule of sql/tables/behaviour.sql, for a server that has no DuckDB."""
    clicked_position = next((position for position, shown in page if shown == item), None)
    others = [slot for slot, (_, shown) in enumerate(page) if shown != item] if clicked_position is not None else []
    nearest = sorted(others, key=lambda slot: abs(page[slot][0] - (clicked_position or 0)))[:limit]
    return [page[slot][1] for slot in sorted(nearest)]


def with_live_clicks(
    store: OnlineStore, settings: ReleaseSettings, user: dict[str, Any], day_end: float, at: datetime | None
) -> dict[str, Any]:
    """A user's published features, with the live clicks before `at` that the release does not have yet."""
    # Read twice the history length, since a click that is resent with another page is stored twice.
    records = store.clicks.latest(user["user_id"], epoch_microseconds(at) if at else END_OF_TIME, 2 * settings.history)
    if not records:
        return user
    contexts: dict[tuple[int, str, str], list[str]] = {}
    for time, item, request, context in (orjson.loads(click.rpartition(b"\0")[2]) for click in records):
        contexts[time, item, request] = contexts.get((time, item, request)) or context
    published = list(zip(user["history_times"], user["history"], user["context"], strict=True))

    unmatched, live = published.copy(), []
    for (time, item, _), context in contexts.items():
        # A click before the end of the release's day is usually in the logs too, perhaps with a skewed time.
        same_item = [click for click in unmatched if click[1] == item] if time < day_end * 1e6 else []
        logged = min(same_item, key=lambda click: abs(click[0] - time // 1000), default=None)
        if logged and abs(logged[0] - time // 1000) <= max(settings.attribution_minutes, 1) * 60_000:
            unmatched.remove(logged)
        else:
            live.append((time // 1000, item, context))
    clicks = sorted(live + published, key=lambda click: -click[0])[: settings.history]
    names = "history_times", "history", "context"
    return user | {name: [click[column] for click in clicks] for column, name in enumerate(names)}


def _sorted_page(shown: PageItems) -> Page:
    """Each item once, at its smallest position."""
    slots = sorted(zip(shown.positions or range(len(shown.item_ids)), shown.item_ids, strict=True))
    return sorted({item: (position, item) for position, item in reversed(slots)}.values())

"""Live clicks: stored apart from any release, and laid over a release's history when it is read."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import orjson

from coclick.online.base import OnlineStore
from coclick.release.manifest import ReleaseSettings
from coclick.utils.digest import user_digest
from coclick.utils.times import epoch_microseconds

if TYPE_CHECKING:
    from coclick.serving.events import Event, Shown

Page = list[tuple[int, str]]  # positions and items, in page order

END_OF_TIME = 2**62


def store_events(store: OnlineStore, rules: ReleaseSettings, events: Sequence["Event"]) -> None:
    store.clicks.add_pages(
        {event.request_id: orjson.dumps(_laid_out(event)) for event in events if event.type == "page_view"}
    )
    clicks = [event for event in events if event.type == "click"]
    forgotten = forgotten_among(store, {click.user_id for click in clicks})
    clicks = [click for click in clicks if click.user_id not in forgotten]
    named = list({click.request_id for click in clicks if click.request_id and not click.page})
    pages = {
        request: orjson.loads(page) for request, page in zip(named, store.clicks.pages(named), strict=True) if page
    }
    stored = []
    for click in clicks:
        page = _laid_out(click.page) if click.page else pages.get(click.request_id or "", [])
        identity = epoch_microseconds(click.event_time), click.item_id, click.request_id or ""
        record = orjson.dumps([*identity, page_context(page, click.item_id, rules.page_context)])
        # The store orders the clicks of one instant by their bytes, which makes it by item and request.
        stored.append((click.user_id, identity[0], f"{identity[1]}\0{identity[2]}\0".encode() + record))
    store.clicks.add(stored, keep=max(rules.max_user_clicks, 2 * rules.history))
    # One who was forgotten in between may have been erased just before these were stored.
    if forgotten := forgotten_among(store, {click.user_id for click in clicks}):
        store.clicks.delete_users(sorted(forgotten))


def forgotten_among(store: OnlineStore, users: set[str]) -> set[str]:
    by_digest = {user_digest(user): user for user in users}
    return {by_digest[digest] for digest in store.clicks.forgotten(list(by_digest))} if users else set()


def page_context(page: Page, item: str, most: int) -> list[str]:
    """The rule of sql/behaviour.sql, for a server that has no DuckDB."""
    own = next((position for position, each in page if each == item), None)
    others = [slot for slot, (_, each) in enumerate(page) if each != item] if own is not None else []
    nearest = sorted(others, key=lambda slot: abs(page[slot][0] - (own or 0)))[:most]
    return [page[slot][1] for slot in sorted(nearest)]


def with_live_clicks(
    store: OnlineStore, features: ReleaseSettings, user: dict[str, Any], day_end: float, at: datetime | None
) -> dict[str, Any]:
    """A user's published features, with the live clicks before `at` that the release does not have yet."""
    # Twice as many, since a click that was sent again with another page is stored again.
    found = store.clicks.latest(user["user_id"], epoch_microseconds(at) if at else END_OF_TIME, 2 * features.history)
    if not found:
        return user
    contexts: dict[tuple[int, str, str], list[str]] = {}
    for time, item, request, context in (orjson.loads(click.rpartition(b"\0")[2]) for click in found):
        contexts[time, item, request] = contexts.get((time, item, request)) or context
    published = list(zip(user["history_times"], user["history"], user["context"], strict=True))

    unmatched, live = published.copy(), []
    for (time, item, _), context in contexts.items():
        # A click of the release's own days is in the logs, perhaps by another clock, unless they came without it.
        copies = [click for click in unmatched if click[1] == item] if time < day_end * 1e6 else []
        copy = min(copies, key=lambda click: abs(click[0] - time // 1000), default=None)
        if copy and abs(copy[0] - time // 1000) <= max(features.attribution_minutes, 1) * 60_000:
            unmatched.remove(copy)
        else:
            live.append((time // 1000, item, context))
    clicks = sorted(live + published, key=lambda click: -click[0])[: features.history]
    names = "history_times", "history", "context"
    return user | {name: [click[place] for click in clicks] for place, name in enumerate(names)}


def _laid_out(shown: "Shown") -> Page:
    """Each item once, at its smallest position."""
    slots = sorted(zip(shown.positions or range(len(shown.item_ids)), shown.item_ids, strict=True))
    return sorted({item: (position, item) for position, item in reversed(slots)}.values())

"""What people call Coclick's columns, likeliest first."""

from collections.abc import Sequence

from coclick.ingest.columns import LAYOUTS, normalize_name


def _ids(*things: str) -> list[str]:
    return [f"{thing} {kind}" for kind in ("id", "key", "uuid", "") for thing in things]


_ITEMS = (
    "item",
    "product",
    "sku",
    "ad",
    "article",
    "listing",
    "doc",
    "document",
    "movie",
    "video",
    "content",
    "object",
)
_LISTS = ("items", "products", "results", "hits", "impressions", "shown", "candidates", "ads", "skus")
_TIMES = (
    "timestamp",
    "ts",
    "event timestamp",
    "event ts",
    "datetime",
    "time",
    "created at",
    "occurred at",
    "logged at",
)

SYNONYMS = {
    "user_id": [*_ids("user", "customer", "member", "visitor", "client", "shopper", "anonymous", "cookie"), "uid"],
    "item_id": [*_ids(*_ITEMS), "iid", "asin"],
    "item_ids": [*(f"{item} ids" for item in _ITEMS), *_ids(*_LISTS), "result ids", "shown items", "candidate ids"],
    "request_id": [
        *(f"{thing} id" for thing in ("request", "req", "search", "query", "page view", "pv", "ranking", "list")),
        *("request", "req", "rid", "qid", "impression id"),
    ],
    "event_time": [*_TIMES, "click time", "clicked at", "shown at", "view time", "impression time", "date"],
    "position": ["pos", "rank", "slot", "ordinal"],
    "rank": ["position", "pos"],
    "query": ["q", "search query", "user query", "query text", "search term", "search terms", "keyword", "keywords"],
    "clicked": ["click", "is click", "is clicked", "was clicked", "clk", "label", "clicks"],
    "revenue": ["cpc", "click revenue"],
    "order_value": ["gmv", "order total", "order amount"],
    # Not a column of Coclick's: it tells clicks from impressions where one file has both.
    "event": ["event type", "event name", "action", "action name", "action type", "type"],
}
EVENT_VALUES = {
    "clicks": ["click", "clicked", "item click", "product click"],
    "page_views": ["impression", "shown", "show", "exposure", "view", "page view"],
}
ID_COLUMNS = {"items": "item_id", "users": "user_id"}


def known_columns(header: Sequence[str], log: str | None = None) -> dict[str, str]:
    """The header's column for each of a log's that it seems to have, or for each of any log's."""
    found: dict[str, str] = {}
    for name in LAYOUTS[log].names if log else SYNONYMS:
        free = [column for column in header if column not in found.values()]
        spellings = [name, *SYNONYMS.get(name, []), *(["id"] if log in ID_COLUMNS else [])]
        if column := find(spellings, free):
            found[name] = column
    return found


def find(spellings: Sequence[str], among: Sequence[str]) -> str | None:
    """The first spelling that is there: as a whole name, or else as the end of a path, as in `context.user.id`."""
    for skipped in range(max((name.count(".") for name in among), default=0) + 1):
        endings = {normalize_name(".".join(name.split(".")[skipped:])): name for name in reversed(among)}
        for spelling in map(normalize_name, spellings):
            if spelling in endings and not (skipped and spelling == "id"):
                return endings[spelling]
    return None

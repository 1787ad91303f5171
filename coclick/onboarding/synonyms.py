"""Common names for Coclick's columns, likeliest first."""

from collections.abc import Sequence

from coclick.ingest.columns import LAYOUTS, normalize_name


def _ids(*entities: str) -> list[str]:
    return [f"{entity} {kind}" for kind in ("id", "key", "uuid", "") for entity in entities]


_GOODS = ("item", "product", "sku", "ad", "article", "listing")
_ITEMS = (*_GOODS, "doc", "document", "movie", "video", "content", "object")
_LISTS = ("items", "products", "results", "hits", "impressions", "shown", "candidates", "ads", "skus")
_TIMESTAMPS = ("timestamp", "ts", "event timestamp", "event ts")
_TIMES = (*_TIMESTAMPS, "datetime", "time", "created at", "occurred at", "logged at")

SYNONYMS = {
    "user_id": [
        *_ids("user", "customer", "member", "visitor", "client", "shopper", "anonymous", "cookie", "user pseudo"),
        "uid",
    ],
    "item_id": [*_ids(*_ITEMS), "iid", "asin"],
    "item_ids": [*(f"{item} ids" for item in _ITEMS), *_ids(*_LISTS), "result ids", "shown items", "candidate ids"],
    "request_id": [
        *(f"{entity} id" for entity in ("request", "req", "search", "query", "page view", "pv", "ranking", "list")),
        *("request", "req", "rid", "qid", "impression id"),
    ],
    "event_time": [*_TIMES, "click time", "clicked at", "shown at", "view time", "impression time", "time ms", "date"],
    "position": ["pos", "rank", "slot", "ordinal", "item list index"],
    "rank": ["position", "pos"],
    "query": ["q", "search query", "user query", "query text", "search term", "search terms", "keyword", "keywords"],
    "clicked": ["click", "is click", "is clicked", "was clicked", "clk", "label", "clicks"],
    "revenue": ["cpc", "click revenue"],
    "order_value": ["gmv", "order total", "order amount"],
    # Not a column of Coclick's: it tells clicks from impressions where one file has both.
    "event": ["event type", "event name", "action", "action name", "action type", "type"],
}
EVENT_VALUES = {
    "clicks": ["click", "clicked", "item click", "product click", "product clicked", "select item"],
    "page_views": [
        "impression",
        "shown",
        "show",
        "exposure",
        "view item list",
        "product list viewed",
        "view",
        "page view",
    ],
}
ID_COLUMNS = {"items": "item_id", "users": "user_id"}


def known_columns(header: Sequence[str], log: str | None = None) -> dict[str, str]:
    """Map Coclick's column names to the header's, for one log or else for all logs."""
    columns: dict[str, str] = {}
    for name in LAYOUTS[log].names if log else SYNONYMS:
        unmatched = [column for column in header if column not in columns.values()]
        spellings = [name, *SYNONYMS.get(name, []), *(["id"] if log in ID_COLUMNS else [])]
        if column := find(spellings, unmatched):
            columns[name] = column
    return columns


def find(spellings: Sequence[str], names: Sequence[str]) -> str | None:
    """The name that matches the first spelling: in full, or else as the end of a path, as in `context.user.id`.

    A type after a colon, as in `user_id:token`, is no part of a name.
    """
    for skipped in range(max((name.count(".") for name in names), default=0) + 1):
        endings = {
            normalize_name(".".join(name.partition(":")[0].split(".")[skipped:])): name for name in reversed(names)
        }
        for spelling in map(normalize_name, spellings):
            if spelling in endings and not (skipped and spelling == "id"):
                return endings[spelling]
    return None

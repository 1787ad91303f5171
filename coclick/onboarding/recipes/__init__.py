"""Settings for the exports of common tools. Each file here is a coclick.toml."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from coclick.ingest.columns import lacks_header

# The fields that show whose export it is, by the last part of their paths.
FIELDS = {
    "ga4": {"event_name", "event_timestamp", "user_pseudo_id", "key"},
    "segment": {"event", "messageId", "timestamp"},
    "algolia": {"eventType", "userToken", "objectIDs"},
    "personalize": {"USER_ID", "ITEM_ID", "TIMESTAMP", "IMPRESSION"},
}
SNOWPLOW_COLUMNS = 131


def recipe_for(header: Sequence[str], first_line: str) -> str | None:
    if len(cells := first_line.split("\t")) == SNOWPLOW_COLUMNS and lacks_header(cells):
        return "snowplow"
    names = {name.rpartition(".")[2] for name in header}
    return next((recipe for recipe, fields in FIELDS.items() if fields <= names), None)


def recipe_logs(name: str) -> dict[str, dict[str, Any]]:
    """Each log's settings."""
    return tomllib.loads((files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))["logs"]

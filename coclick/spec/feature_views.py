"""The feature views that are published. Feast's definitions and the direct readers are both made from these."""

from dataclasses import dataclass

PROJECT = "coclick"
LIVE = {"channel": "live"}


@dataclass(frozen=True)
class View:
    table: str
    keys: tuple[str, ...]
    features: tuple[str, ...]
    description: str


def _profile(entity: str) -> View:
    features = tuple(f"{entity}_{name}" for name in ("impressions", "clicks", "ctr", "categories", "numbers"))
    return View(f"{entity}_features", ("generation", f"{entity}_id"), features, "Statistics and attributes")


VIEWS = {
    "user_behaviour": View(
        "user_features",
        ("generation", "user_id"),
        ("history", "history_times", "context"),
        "The latest clicks, newest first, their times in epoch milliseconds, and the items around each",
    ),
    "user_profile": _profile("user"),
    "item_neighbors": View(
        "item_features",
        ("generation", "item_id"),
        ("neighbors", "neighbor_weights"),
        "The items most often clicked with this one",
    ),
    "item_profile": _profile("item"),
    "release": View("release", tuple(LIVE), ("generation", "manifest"), "The pointer: one row, with channel = live"),
}

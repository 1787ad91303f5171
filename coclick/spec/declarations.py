"""The features and outcomes that a home's coclick.toml declares."""

from collections.abc import Iterator

from coclick.errors import CoclickError
from coclick.settings import SETTINGS_FILE, Settings
from coclick.settings.tables import Counter
from coclick.spec.features import CLICK, TIME_FEATURES, Entity, Feature, OutcomeSpec, Source, identifier_of

# Attributes of these types need no declaration. They stay in the snapshot's two maps.
MAP_TYPES = ("categorical", "numeric")


def declared_outcomes(settings: Settings) -> list[OutcomeSpec]:
    if CLICK in settings.outcomes:
        raise invalid(f"outcomes.{CLICK}", "the click is built in")
    for name in settings.serving.objective.keys() - {CLICK, *settings.outcomes}:
        raise invalid(f"serving.objective.{name}", "there is no such outcome")
    return [
        OutcomeSpec(name=name, column=outcome.column, window_days=0 if outcome.column else outcome.window_days)
        for name, outcome in settings.outcomes.items()
    ]


def declared_features(settings: Settings) -> list[Feature]:
    logs = settings.logs
    columns = [
        *_columns(logs.page_views.request, "request", "page_views"),
        *_columns(logs.page_views.item, "impression", "page_views"),
        *_columns(logs.candidates.item, "impression", "candidates"),
        *(feature for feature in _columns(logs.items.types, "item", "items") if feature.type not in MAP_TYPES),
        *(feature for feature in _columns(logs.users.types, "user", "users") if feature.type not in MAP_TYPES),
    ]
    outcomes = [CLICK, *settings.outcomes]
    return columns + [_counter(name, each, columns, outcomes) for name, each in _counters(settings).items()]


def invalid(setting: str, cause: str) -> CoclickError:
    return CoclickError(f"Bad setting {setting}: {cause}. Fix {SETTINGS_FILE}; nothing was built.")


def _columns(by_type: dict[str, list[str]], entity: Entity, source: Source) -> Iterator[Feature]:
    for type_name, columns in by_type.items():
        for column in columns:
            if not identifier_of(column):
                raise invalid(f"logs.{source}", f"{column!r} is not a column's name")
            yield Feature(name=identifier_of(column), entity=entity, type=type_name, source=source, origin=column)


def _counters(settings: Settings) -> dict[str, Counter]:
    """A rare outcome depends mostly on the user's and the item's own rates, so it brings counters for those."""
    declared, keys = settings.features.counters, [counter.by for counter in settings.features.counters.values()]
    entities = [entity for entity in ("user", "item") if settings.outcomes and [f"{entity}_id"] not in keys]
    return {
        f"{entity}_outcomes": Counter(by=[f"{entity}_id"], days=[settings.graph.days]) for entity in entities
    } | declared


def _counter(name: str, counter: Counter, columns: list[Feature], outcomes: list[str]) -> Feature:
    types = {f"{feature.entity}.{feature.name}": feature.type for feature in (*TIME_FEATURES, *columns)}
    by = []
    for key in counter.by:
        entity, _, column = key.partition(".")
        default = None if entity == "request" else "categorical"
        if column and types.get(f"{entity}.{identifier_of(column)}", default) != "categorical":
            raise invalid(f"features.counters.{name}.by", f"{key} is not a categorical field or attribute")
        # Ingest stores an attribute's name in lower case, with underscores for spaces.
        by.append(f"request.{identifier_of(column)}" if entity == "request" else "_".join(key.lower().split()))
    values = ["impressions", *(f"{outcome}_{kind}" for outcome in outcomes for kind in ("count", "rate"))]
    return Feature(
        name=name,
        entity="impression" if any(key.startswith("item") for key in by) else "request",
        type="counter",
        source="counter",
        by=tuple(by),
        labels=tuple(f"{value}_{days}d" for days in counter.days for value in values),
    )

"""The client's responses. dataclasses.asdict() of any of them is JSON-serialisable."""

from dataclasses import dataclass, field, replace
from typing import Any

from coclick.spec.features import Feature


@dataclass
class ReleaseInfo:
    id: str
    day: str
    age_seconds: float  # since the end of its day


@dataclass
class Profile:
    id: str
    known: bool
    impressions: int
    clicks: int
    ctr: float | None
    attributes: dict[str, str | float | list[str] | list[float]]  # a counter's values are NAME.LABEL

    @classmethod
    def of(cls, entity_id: str, impressions: Any, clicks: Any, ctr: Any, categories: Any, numbers: Any) -> Profile:
        """From the features of a profile view, in order. An unknown entity has None for each."""
        attributes = dict(categories or ())
        attributes.update(numbers or ())
        return cls(entity_id, impressions is not None, impressions or 0, clicks or 0, ctr, attributes)

    def add(self, feature: Feature, value: Any) -> None:
        """Add a declared feature to the attributes, unless it is missing."""
        if feature.labels and value and value[0] == value[0]:
            self.attributes.update(zip((f"{feature.name}.{label}" for label in feature.labels), value, strict=True))
        elif not feature.labels and value is not None:
            self.attributes[feature.name] = value


@dataclass
class Lookup:
    release: ReleaseInfo
    user: Profile
    history: list[str]  # newest first
    history_times: list[int]  # epoch milliseconds
    context: list[list[str]]  # the items around each click of the history
    items: list[Profile]  # one for each item asked for, in order
    # Heaviest first, for the items asked for, the history's items, and the neighbours of the history's items.
    neighbors: dict[str, list[str]]

    def add(self, features: list[Feature], sample: dict[str, Any]) -> None:
        """Add the counters and the user's features, from a row laid out as in samples."""
        for feature in (each for each in features if each.entity != "item" and not each.is_field):
            if feature.entity != "impression":
                self.user.add(feature, sample.get(feature.column))
            else:
                for item, value in zip(self.items, sample[feature.column], strict=False):
                    item.add(feature, value)


@dataclass
class Similar:
    release: ReleaseInfo
    item: str
    known: bool
    items: list[str]  # heaviest first
    weights: list[int]  # how often each was clicked with the item


@dataclass
class Influence:
    item: str
    weight: float  # what it adds to the score's log-odds


@dataclass
class Explanation:
    """The inputs that moved one score most, up or down. A list is empty if the model does not read that input."""

    clicks: list[Influence]
    neighbors: list[Influence]
    context: list[Influence]
    candidates: list[Influence]


@dataclass
class Ranking:
    release: ReleaseInfo
    model: str
    position: int | None  # the scores are for an item shown here; None if the model does not use position
    items: list[str]
    scores: list[float]  # the click probability, or the objective's weighted sum of `probabilities`
    ab_test: str | None = None  # the test that chose the model
    explanations: list[Explanation] | None = None  # one for each item, on request
    # The store failed, a damaged model was skipped, or the model has no head for an outcome of the objective.
    degraded: bool = False
    probabilities: dict[str, list[float]] = field(default_factory=dict)  # by "click" and each outcome's name
    missing_fields: list[str] = field(default_factory=list)  # the model reads them, and the request lacks them
    ignored_fields: list[str] = field(default_factory=list)  # the request has them, and the model does not read them
    unknown_items: list[str] = field(default_factory=list)  # in neither the release nor a live item event

    def best_first(self) -> Ranking:
        order = sorted(range(len(self.items)), key=lambda slot: -self.scores[slot])

        def ordered(values: list[Any]) -> list[Any]:
            return [values[slot] for slot in order]

        probabilities = {name: ordered(values) for name, values in self.probabilities.items()}
        return replace(self, items=ordered(self.items), scores=ordered(self.scores), probabilities=probabilities)

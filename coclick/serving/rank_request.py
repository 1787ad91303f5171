"""A request whose features have been read, and that any of the release's models can score."""

from datetime import datetime
from typing import Any, NamedTuple

from coclick.model_inputs import ITEM_CTR
from coclick.serving.fields import Fields
from coclick.serving.loaded_release import LoadedRelease
from coclick.serving.new_items import NewItems
from coclick.serving.responses import Explanation
from coclick.spec.features import CLICK, Feature


class Scored(NamedTuple):
    probabilities: dict[str, list[float]]
    explanations: list[Explanation] | None
    position: int | None
    fields: list[Feature]  # those that the model reads


class RankRequest(NamedTuple):
    loaded: LoadedRelease
    user: dict[str, Any]  # with the clicks' times as a model is to see them
    new_items: NewItems
    items: list[str]
    candidates: list[str]
    query: str | None
    fields: Fields
    time: datetime
    keys: dict[str, str]  # the parts of counters' keys that the request gives

    def score(self, model: str, explain: bool = False) -> Scored:
        if model == ITEM_CTR:
            explanations = [Explanation([], [], [], []) for _ in self.items] if explain else None
            return Scored({CLICK: self.loaded.items.ctrs(self.items)}, explanations, None, [])
        ranker, new_items = self.loaded.ranker(model), self.new_items
        inputs = self.user | self.loaded.counters.read(self.user, self.keys, self.items, new_items)
        fields = self.fields.read(ranker.fields)
        sample = ranker.request(inputs, self.items, self.query, self.candidates, self.time, fields)
        explanations = ranker.explain(sample, new_items) if explain else None
        return Scored(ranker.score(sample, new_items), explanations, ranker.position, ranker.fields)

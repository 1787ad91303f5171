"""What a model has learned from, and whether that has been corrected or has drifted since."""

from datetime import date, timedelta
from typing import Any, Self

from pydantic import BaseModel

from coclick.retraining import attribute_drift
from coclick.spec.schemas import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.snapshots import visible_snapshot
from coclick.utils.digest import digest

# Late events are no correction, unless a day lacked more than this share of its clicks or page views.
MAX_LATE = 0.2


class DayLearned(BaseModel):
    digest: str  # of its logs and its attributes, but for late events
    rows: list[int]

    @classmethod
    def of(cls, lake: Lake, day: date) -> Self:
        logs = [lake.select(log, [day]) for log in EVENT_LOGS]
        read = [each for partitions in logs for each in partitions]
        read += [snapshot for log in ATTRIBUTE_LOGS for snapshot in visible_snapshot(lake, log, day)]
        rows = [sum(each.rows for each in lake.select(log, [day])) for log in ("clicks", "page_views")]
        return cls(digest=digest([each.lineage_digest for each in read]), rows=rows)

    def is_corrected_by(self, now: Self) -> bool:
        were_late = any(new - old > MAX_LATE * new for old, new in zip(self.rows, now.rows, strict=True))
        return now.digest != self.digest or were_late


class Attributes(BaseModel):
    version: str
    profile: dict[str, Any]


class Lineage(BaseModel):
    settings: str = ""
    days: dict[date, DayLearned] = {}
    # By log: the snapshot that the model was to be served with, when it or its ancestor was trained afresh.
    attributes: dict[str, Attributes] = {}

    @classmethod
    def of(cls, lake: Lake, days: list[date], parent: "Lineage | None") -> "Lineage":
        settings = lake.settings
        # A sample's features come from the window before its day.
        first = min(parent.days) if parent else days[-1] - timedelta(days=settings.training.days + settings.graph.days)
        learned = {day: DayLearned.of(lake, day) for day in days if day >= first}
        attributes = parent.attributes if parent else _attributes(lake, days[-1], {})
        return cls(settings=_settings(lake), days=learned, attributes=attributes)

    def what_changed(self, lake: Lake, last_day: date) -> str | None:
        """Why a model of this lineage should not be built on, or None."""
        if not self.days:
            return "nothing records what the live model learned from"
        if self.settings != _settings(lake):
            return "the settings of the features have changed"
        days = {day: then for day, then in self.days.items() if day >= lake.horizon}
        if corrected := [day for day, then in days.items() if then.is_corrected_by(DayLearned.of(lake, day))]:
            others = f" and {len(corrected) - 1} more days" if corrected[1:] else ""
            return f"the logs or attributes of {corrected[0]}{others} have been corrected"
        now, none = _attributes(lake, last_day, self.attributes), Attributes(version="", profile={})
        drifts = [
            f"the {log}' {change}"
            for log in ATTRIBUTE_LOGS
            for change in attribute_drift.changes(self.attributes.get(log, none).profile, now.get(log, none).profile)
        ]
        return "; ".join(drifts[:10]) or None


def _settings(lake: Lake) -> str:
    settings = lake.settings
    return digest(settings.graph.model_dump(), settings.features.model_dump(), settings.logs.max_user_clicks)


def _attributes(lake: Lake, last_day: date, known: dict[str, Attributes]) -> dict[str, Attributes]:
    """Those of the day after, which a model trained now will be served with."""
    return {
        log: known[log]
        if log in known and known[log].version == snapshot.version
        else Attributes(version=snapshot.version, profile=attribute_drift.profile(lake, snapshot, log))
        for log in ATTRIBUTE_LOGS
        for snapshot in visible_snapshot(lake, log, last_day + timedelta(days=1))
    }

"""What a model was trained on, and whether that data has been corrected or has drifted since."""

from datetime import date, timedelta
from typing import Any, Self

from pydantic import BaseModel

from coclick.retraining import attribute_drift
from coclick.retraining.sample_export import training_days
from coclick.spec.features import Feature
from coclick.spec.schemas import ATTRIBUTE_LOGS, EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.records import Partition
from coclick.storage.snapshots import visible_snapshot
from coclick.utils.digest import digest

# Late events count as a correction only if they exceed this share of a day's clicks or page views.
MAX_LATE_SHARE = 0.2
MAX_REASONS = 10


class DayFingerprint(BaseModel):
    digest: str  # of its logs and attributes, excluding late events
    rows: list[int]

    @classmethod
    def of(cls, lake: Lake, day: date) -> Self:
        inputs = [partition for log in EVENT_LOGS for partition in lake.select(log, [day])]
        inputs += [snapshot for log in ATTRIBUTE_LOGS for snapshot in visible_snapshot(lake, log, day)]
        rows = [sum(partition.rows for partition in lake.select(log, [day])) for log in ("clicks", "page_views")]
        return cls(digest=digest([partition.lineage_digest for partition in inputs]), rows=rows)

    @classmethod
    def of_log(cls, partition: Partition) -> Self:
        return cls(digest=partition.lineage_digest, rows=[partition.rows])

    def is_corrected_by(self, current: Self) -> bool:
        were_late = any(new - old > MAX_LATE_SHARE * new for old, new in zip(self.rows, current.rows, strict=True))
        return current.digest != self.digest or were_late


class Attributes(BaseModel):
    version: str
    profile: dict[str, Any]


class Lineage(BaseModel):
    settings: str = ""
    days: dict[date, DayFingerprint] = {}
    # By log: the snapshot in effect for serving when this model, or its ancestor, was trained from scratch.
    attributes: dict[str, Attributes] = {}
    # A digest of each declared feature and outcome, by what a message calls it.
    declarations: dict[str, str] = {}
    # By outcome's log. A day that arrives later is not a correction, since its pages had no labels until then.
    outcome_days: dict[str, dict[date, DayFingerprint]] = {}

    @classmethod
    def of(cls, lake: Lake, days: list[date], parent: Lineage | None) -> Lineage:
        settings = lake.settings
        # A sample's features come from the window before its day.
        first = min(parent.days) if parent else days[-1] - timedelta(days=training_days(lake) + settings.graph.days)
        fingerprints = {day: DayFingerprint.of(lake, day) for day in days if day >= first}
        attributes = parent.attributes if parent else _attribute_profiles(lake, days[-1], {})
        return cls(
            settings=_settings_digest(lake),
            days=fingerprints,
            attributes=attributes,
            declarations=_declarations(lake),
            outcome_days={
                log: {each.day: DayFingerprint.of_log(each) for each in lake.select(log, fingerprints)}
                for log in lake.catalog.outcome_logs
            },
        )

    def what_changed(self, lake: Lake, last_day: date) -> str | None:
        """Why a model of this lineage should not be warm-started from, or None."""
        if not self.days:
            return "there is no record of the live model's training data"
        if changes := _describe_changes(self.declarations, _declarations(lake)):
            return "; ".join(changes[:MAX_REASONS])
        if self.settings != _settings_digest(lake):
            return "the settings of the features have changed"
        days = {day: old for day, old in self.days.items() if day >= lake.horizon}
        if corrected := [day for day, old in days.items() if old.is_corrected_by(DayFingerprint.of(lake, day))]:
            others = f" and {len(corrected) - 1} more days" if corrected[1:] else ""
            return f"the logs or attributes of {corrected[0]}{others} have been corrected"
        for log, fingerprints in self.outcome_days.items():
            for partition in lake.select(log, fingerprints):
                if fingerprints[partition.day].is_corrected_by(DayFingerprint.of_log(partition)):
                    return f"the {log.removeprefix('log_')} log of {partition.day} has been corrected"
        now, empty = _attribute_profiles(lake, last_day, self.attributes), Attributes(version="", profile={})
        drifts = [
            f"the {log}' {change}"
            for log in ATTRIBUTE_LOGS
            for change in attribute_drift.changes(self.attributes.get(log, empty).profile, now.get(log, empty).profile)
        ]
        return "; ".join(drifts[:MAX_REASONS]) or None


def _settings_digest(lake: Lake) -> str:
    settings = lake.settings
    features = settings.features.model_dump(exclude={"counters"})
    return digest(settings.graph.model_dump(), features, settings.logs.max_user_clicks)


def _declarations(lake: Lake) -> dict[str, str]:
    catalog = lake.catalog
    queries = {table.file: table.query for table in catalog.tables.values() if table.file}

    def definition(feature: Feature) -> str:
        return digest(feature.model_dump(), queries[feature.origin] if feature.source == "sql" else "")

    outcomes = {f"the outcome {outcome.name}": digest(outcome.model_dump()) for outcome in catalog.outcomes}
    return outcomes | {f"the {each.entity} feature {each.name}": definition(each) for each in catalog.features}


def _describe_changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [
        f"{name} {'is new' if name not in before else 'has changed' if name in after else 'was removed'}"
        for name in after | before
        if before.get(name) != after.get(name)
    ]


def _attribute_profiles(lake: Lake, last_day: date, known: dict[str, Attributes]) -> dict[str, Attributes]:
    """Profiles of the next day's snapshots, which a model trained now will be served with."""
    return {
        log: known[log]
        if log in known and known[log].version == snapshot.version
        else Attributes(version=snapshot.version, profile=attribute_drift.profile(lake, snapshot, log))
        for log in ATTRIBUTE_LOGS
        for snapshot in visible_snapshot(lake, log, last_day + timedelta(days=1))
    }

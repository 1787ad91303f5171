"""The ledger's tables. A change here needs a migration in migrations/versions/."""

from datetime import UTC, date, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

SUMMARY_METRICS = ("log_loss", "auc", "page_auc", "user_auc", "position_auc", "ndcg")


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no offset, so times are stored in UTC and given their zone back when read."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


class Record(MappedAsDataclass, DeclarativeBase):
    type_annotation_map: ClassVar = {
        int: BigInteger,
        datetime: UtcTime,
        list[str]: JSON,
        dict[str, Any]: JSON,
        dict[str, int]: JSON,
    }


class Fact(Record):
    """A property of the whole lake, such as its format, its time zone or its home."""

    __tablename__ = "facts"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class Delivery(Record):
    """One version of one log file, and what became of its rows."""

    __tablename__ = "deliveries"

    log: Mapped[str] = mapped_column(primary_key=True)
    file: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[str] = mapped_column(primary_key=True)
    stamp: Mapped[str]  # size and modification time, so that an untouched file is not even hashed
    start: Mapped[date | None]  # logs.start, if it rejected any rows
    accepted: Mapped[int] = mapped_column(default=0)
    duplicates: Mapped[int] = mapped_column(default=0)
    quarantined: Mapped[int] = mapped_column(default=0)
    read_at: Mapped[datetime] = mapped_column(default_factory=now)
    days: Mapped[dict[str, int]] = mapped_column(default_factory=dict)  # its usable rows on each day
    # The declared columns that it was read for: how many of its cells were parsed, or None if it lacks the column.
    declared: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)
    source_table: Mapped[str | None] = mapped_column(default=None)  # if it is a current part of a table
    left_out: Mapped[int] = mapped_column(default=0)  # the records for which `where` or `query` gave no row


class Rewrite(Record):
    """A file whose rows for a day no longer match those ingested. The new rows are not stored, and the day is held."""

    __tablename__ = "rewrites"

    day: Mapped[date] = mapped_column(primary_key=True)
    log: Mapped[str] = mapped_column(primary_key=True)
    file: Mapped[str] = mapped_column(primary_key=True)
    stamp: Mapped[str]
    rows: Mapped[int]
    accepted_because: Mapped[str | None] = mapped_column(default=None)


class Partition(Record):
    """The pointer to one table's current files for one day, and what they were built from."""

    __tablename__ = "partitions"

    table: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[date] = mapped_column(primary_key=True)
    files: Mapped[list[str]]
    rows: Mapped[int]
    version: Mapped[str]  # changes when the rows do
    lineage_digest: Mapped[str]  # changes with anything upstream, except late events
    inputs: Mapped[str] = mapped_column(default="")  # the query, its settings and its inputs' versions
    built_at: Mapped[datetime] = mapped_column(default_factory=now)
    recipe: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)  # the query and settings, to say what changed
    checksums: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)  # by file


class RetiredFile(Record):
    """A replaced file, kept a while for readers that opened the lake before the pointer moved."""

    __tablename__ = "retired_files"

    path: Mapped[str] = mapped_column(primary_key=True)
    retired_at: Mapped[datetime] = mapped_column(default_factory=now)


class LogCheck(Record):
    """The result of checking a day's logs."""

    __tablename__ = "checks"

    day: Mapped[date] = mapped_column(primary_key=True)
    inputs: Mapped[str]
    profile: Mapped[dict[str, Any]]
    failures: Mapped[list[str]]
    checked_at: Mapped[datetime] = mapped_column(default_factory=now)
    unmet: Mapped[list[str]] = mapped_column(default_factory=list)  # the expectation behind each failure


class FeatureCheck(Record):
    """The result of checking a day's features before their release."""

    __tablename__ = "feature_checks"

    day: Mapped[date] = mapped_column(primary_key=True)
    inputs: Mapped[str]
    profile: Mapped[dict[str, Any]]
    failures: Mapped[list[str]]
    checked_at: Mapped[datetime] = mapped_column(default_factory=now)
    accepted_because: Mapped[str | None] = mapped_column(default=None)
    unmet: Mapped[list[str]] = mapped_column(default_factory=list)

    @property
    def blocks_release(self) -> bool:
        return bool(self.failures) and not self.accepted_because


class Acceptance(Record):
    """An operator's decision to continue past a failed or missing day. It covers only the data seen at the time."""

    __tablename__ = "acceptances"

    day: Mapped[date] = mapped_column(primary_key=True)
    reason: Mapped[str]
    rows: Mapped[dict[str, int]]  # of each log, and of the quarantine
    unmet: Mapped[list[str] | None] = mapped_column(default=None)  # the expectations that it waives, or None for all
    accepted_at: Mapped[datetime] = mapped_column(default_factory=now)


class TrainingRun(Record):
    """One attempt to train one model, and the gate's verdict on it."""

    __tablename__ = "training_runs"

    id: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str]
    day: Mapped[date]
    inputs: Mapped[str]
    state: Mapped[str]  # skipped, trained, rejected, passed, promoted or retired
    reasons: Mapped[list[str]] = mapped_column(default_factory=list)
    metrics: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)
    trained_at: Mapped[datetime] = mapped_column(default_factory=now)
    lineage: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)
    fresh_because: Mapped[str | None] = mapped_column(default=None)  # None for a warm start
    # What the gate decided about the live models, until a promotion has carried it out.
    decision: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)

    def measured(self, role: str, metric: str) -> Any:
        """A metric of the new model, the live one or the baseline on the whole holdout, or None."""
        estimate = self.metrics.get("slices", {}).get("all", {}).get(role, {}).get(metric)
        return estimate and estimate["value"]

    def summary(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("id", "model", "state", "reasons", "fresh_because")},
            "day": str(self.day),
            **{metric: self.measured("new", metric) for metric in SUMMARY_METRICS},
            **{f"baseline_{metric}": self.measured("baseline", metric) for metric in SUMMARY_METRICS},
            "holdout": self.metrics.get("holdout"),
        }


class DayQuality(Record):
    """How well the models that served a day ranked it."""

    __tablename__ = "day_quality"

    day: Mapped[date] = mapped_column(primary_key=True)
    inputs: Mapped[str]  # its logs and the release
    figures: Mapped[dict[str, Any]]


class Generation(Record):
    """One attempt to publish a day's features. Recorded first, so that a killed attempt can be cleared."""

    __tablename__ = "generations"

    id: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[date]
    inputs: Mapped[str]  # the version of its features
    lineage_digest: Mapped[str]  # the same, ignoring late events
    rows: Mapped[int | None]  # it is complete when the store has this many
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class PastRelease(Record):
    """A release that the pointer was moved to. Only the pointer says which is live."""

    __tablename__ = "releases"

    id: Mapped[str] = mapped_column(primary_key=True)
    generation: Mapped[str]
    manifest: Mapped[dict[str, Any]]
    released_at: Mapped[datetime] = mapped_column(default_factory=now)

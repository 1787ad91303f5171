"""Which days may be built: the unbroken run of finished days that passed their checks or were accepted."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby
from typing import Literal

from coclick.checks.bounds import TOLERATED_BAD_ROWS
from coclick.checks.data_docs import write_index
from coclick.checks.features import current_feature_check
from coclick.checks.logs import check_day, is_current
from coclick.errors import CoclickError
from coclick.ingest.logged_days import logged_days
from coclick.settings import Settings
from coclick.spec.schemas import EVENT_LOGS
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Acceptance, FeatureCheck, LogCheck, Record, Rewrite
from coclick.utils.progress import StageTimer, pluralize, track
from coclick.utils.times import days_between

# An acceptance survives late events, until a log's rows have changed by this share.
MAX_CHANGE_ACCEPTED = 0.1


class BlockedDay(CoclickError):
    """A day failed its checks or has no logs. Trying again will not help until someone acts."""


class NothingToAccept(CoclickError):
    pass


@dataclass(frozen=True)
class Day:
    day: date
    state: Literal["unfinished", "unchecked", "missing", "held", "failed", "passed", "accepted"]
    check: LogCheck | None = None
    rewrite: Rewrite | None = None
    gap_end: date | None = None  # for a missing day, the last day of its gap

    @property
    def is_usable(self) -> bool:
        return self.state in ("passed", "accepted")

    @property
    def problem(self) -> str | None:
        accept = f"`coclick accept {self.day} --reason ...`"
        if self.state == "missing":
            to = f" to {self.gap_end}" if self.gap_end not in (None, self.day) else ""
            return (
                f"There are no logs for {self.day}{to}, and later days need them. Deliver them, set logs.start after "
                f"them, or skip them with `coclick accept {self.day}{to.replace('to', '--to')} --reason ...`."
            )
        if self.rewrite:
            return (
                f"{self.day} is held: {self.rewrite.file} was rewritten. Its new {self.rewrite.log} differ from the "
                f"{self.rewrite.rows:,} that are stored, and adding them would double count. Replace the day with "
                f"`coclick run --day {self.day} --reingest`, or keep what is stored with {accept}."
            )
        if self.state == "failed" and self.check:
            return (
                f"{self.day} failed its checks: {'; '.join(self.check.failures)}. Fix its logs and run "
                f"`coclick run --day {self.day} --reingest`, or use it as it is with {accept}."
            )
        return None


def calendar(lake: Lake) -> list[Day]:
    """Every day from the first logged to the last, as the ledger has it."""
    logged = set(logged_days(lake))
    checks = {check.day: check for check in lake.ledger.all(LogCheck)}
    acceptances = {acceptance.day: acceptance for acceptance in lake.ledger.all(Acceptance)}
    rewrites = {rewrite.day: rewrite for rewrite in lake.ledger.all(Rewrite, Rewrite.accepted_because.is_(None))}
    newest_finished = max(filter(lake.settings.is_finished, logged), default=date.min)

    def describe(day: date) -> Day:
        check = checks.get(day)
        if day > newest_finished or (day in logged and not check and not lake.settings.is_finished(day)):
            return Day(day, "unfinished")
        if day not in logged:
            return Day(day, "accepted" if day in acceptances else "missing")
        if day in rewrites:
            return Day(day, "held", check, rewrites[day])
        if not check or not is_current(lake, check):
            return Day(day, "unchecked")
        return _day_from_check(lake, check, acceptances.get(day))

    days = []
    for _, group in groupby(map(describe, days_between(min(logged), max(logged)) if logged else []), _is_missing):
        run = list(group)
        days += [replace(day, gap_end=run[-1].day) for day in run] if _is_missing(run[0]) else run
    return days


def _is_missing(day: Day) -> bool:
    return day.state == "missing"


def _day_from_check(lake: Lake, check: LogCheck, acceptance: Acceptance | None) -> Day:
    if not check.failures:
        return Day(check.day, "passed", check)
    if not acceptance or not (acceptance.unmet is None or set(check.unmet) <= set(acceptance.unmet)):
        return Day(check.day, "failed", check)
    is_unchanged = all(
        abs(rows - (before := acceptance.rows.get(log, 0))) <= max(TOLERATED_BAD_ROWS, MAX_CHANGE_ACCEPTED * before)
        for log, rows in row_counts(lake, check.day).items()
    )
    return Day(check.day, "accepted" if is_unchanged else "failed", check)


def row_counts(lake: Lake, day: date) -> dict[str, int]:
    """Without an outcome log's quarantined rows, so that declaring one undoes no acceptance."""
    return {
        log: partition.rows - partition.recipe.get("outcome_rows", 0)
        for log in (*EVENT_LOGS, "quarantine")
        for partition in lake.select(log, [day])
    }


def check_days(lake: Lake, through: date | None = None) -> list[Day]:
    """Check the days that have changed since their last check, and return the calendar up to `through`."""
    stage = StageTimer("check")
    days = [day for day in calendar(lake) if day.day <= (through or date.max)]
    if not (unchecked := [number for number, day in enumerate(days) if day.state == "unchecked"]):
        return days
    acceptances = {acceptance.day: acceptance for acceptance in lake.ledger.all(Acceptance)}
    for number in track(unchecked, "Checking logs"):
        # Accepted days join the baseline too, so that a lasting fall in traffic stops failing.
        check = check_day(lake, days[number].day, [day.check for day in days[:number] if day.check and day.is_usable])
        lake.ledger.save(check)
        days[number] = _day_from_check(lake, check, acceptances.get(check.day))
    write_index(lake.ledger)
    failed = sum(days[number].state == "failed" for number in unchecked)
    stage.done(f"{pluralize(len(unchecked), 'day')}: {len(unchecked) - failed} passed, {failed} failed")
    return days


def usable_days(days: list[Day]) -> list[date]:
    """The days before the first unusable one."""
    blocked = next((index for index, day in enumerate(days) if not day.is_usable), len(days))
    return [day.day for day in days[:blocked]]


def built_days(settings: Settings, table: str) -> tuple[Lake, list[date]]:
    """The lake between two builds, and its usable days that have been built as far as this table."""
    with exclusive(settings, "build"):
        lake = Lake(settings)
        built = lake.partitions[table]
        days = usable_days(check_days(lake, max(built, default=date.min)))
    return lake, [day for day in days if day in built]


def first_blocked(days: list[Day], through: date | None = None) -> Day | None:
    return next((day for day in days if day.problem and day.day <= (through or date.max)), None)


def raise_if_blocked(days: list[Day], through: date | None = None) -> None:
    if day := first_blocked(days, through):
        raise BlockedDay(day.problem)


def blocking_feature_check(lake: Lake, days: list[Day]) -> FeatureCheck | None:
    """The failed check that blocks the release of the newest features, if there is one."""
    built = [day for day in usable_days(days) if day in lake.partitions["item_features"]]
    check = current_feature_check(lake, built[-1]) if built else None
    return check if check and check.blocks_release else None


def describe_hold(check: FeatureCheck) -> str:
    return (
        f"The features of {check.day} failed their checks, and are not released: {'; '.join(check.failures)}. Fix "
        f"the logs or settings and run `coclick run`, or release them with `coclick accept {check.day} --reason ...`."
    )


def accept(settings: Settings, days: list[date], reason: str) -> None:
    """Let the pipeline continue past failed or missing days, or release features that failed their checks."""
    if not reason.strip():
        raise CoclickError("Say why with --reason. It is kept in the ledger.")
    lake = Lake(settings)
    calendar_days = calendar(lake)
    records: list[Record] = []
    for day in (day for day in calendar_days if day.problem and day.day in days):
        if day.rewrite:
            for rewrite in lake.ledger.all(Rewrite, Rewrite.day == day.day):
                rewrite.accepted_because = reason
                records.append(rewrite)
        else:
            records.append(Acceptance(day.day, reason, row_counts(lake, day.day), day.check.unmet if day.check else []))
    if (feature_check := blocking_feature_check(lake, calendar_days)) and feature_check.day in days:
        feature_check.accepted_because = reason
        records.append(feature_check)
    if not records:
        span = str(days[0]) if len(days) == 1 else f"{days[0]} to {days[-1]}"
        raise NothingToAccept(
            f"There is nothing to accept: {span} is neither failed nor missing. See `coclick status`."
        )
    lake.ledger.save(*records)

"""Which days may be built: the unbroken run of finished days that passed their checks or were accepted."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from coclick.checks.data_docs import write_index
from coclick.checks.features import standing_check
from coclick.checks.logs import check_day, is_current
from coclick.errors import CoclickError
from coclick.ingest import logged_days
from coclick.progress import Stage, counted, track
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import Acceptance, Check, FeatureCheck, Record


class BlockedDay(CoclickError):
    """A day failed its checks or has no logs. Trying again will not help until someone acts."""


@dataclass(frozen=True)
class Day:
    day: date
    state: Literal["unfinished", "unchecked", "missing", "failed", "passed", "accepted"]
    check: Check | None = None

    @property
    def is_clear(self) -> bool:
        return self.state in ("passed", "accepted")

    @property
    def problem(self) -> str | None:
        accept = f"`coclick accept {self.day} --reason ...`"
        if self.state == "missing":
            return (
                f"There are no logs for {self.day}, and later days need them. Deliver them, set logs.start after it, "
                f"or go on without them by {accept}."
            )
        if self.state == "failed" and self.check:
            return (
                f"{self.day} failed its checks: {'; '.join(self.check.failures)}. Mend its logs and run "
                f"`coclick run --day {self.day} --reingest`, or take it as it is by {accept}."
            )
        return None


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def calendar(lake: Lake) -> list[Day]:
    """Every day from the first logged to the last, as the ledger has it."""
    logged = set(logged_days(lake))
    checks = {check.day: check for check in lake.ledger.all(Check)}
    accepted = {acceptance.day for acceptance in lake.ledger.all(Acceptance)}
    newest_finished = max(filter(lake.settings.is_finished, logged), default=date.min)

    def describe(day: date) -> Day:
        check = checks.get(day)
        if day > newest_finished or (day in logged and not check and not lake.settings.is_finished(day)):
            return Day(day, "unfinished")
        if day not in logged:
            return Day(day, "accepted" if day in accepted else "missing")
        if not check or not is_current(lake, check):
            return Day(day, "unchecked")
        if not check.failures:
            return Day(day, "passed", check)
        return Day(day, "accepted" if day in accepted else "failed", check)

    return [describe(day) for day in days_between(min(logged), max(logged))] if logged else []


def check_days(lake: Lake, through: date | None = None) -> list[Day]:
    """Judge the days that have changed since they were last judged, and give the calendar up to `through`."""
    stage = Stage("check")
    days = [day for day in calendar(lake) if day.day <= (through or date.max)]
    checks = {day.day: day.check for day in days}
    unchecked = [day.day for day in days if day.state == "unchecked"]
    accepted = {acceptance.day for acceptance in lake.ledger.all(Acceptance)}
    previous = {check.day: check for check in lake.ledger.all(Check)} if unchecked else {}
    for day in track(unchecked, "Checking logs"):
        # Accepted days count as usual too, so that a lasting fall in traffic stops failing.
        earlier = [
            each for other, each in checks.items() if other < day and each and (other in accepted or not each.failures)
        ]
        checks[day] = check = check_day(lake, day, earlier, previous.get(day))
        lake.ledger.save(check)
    if not unchecked:
        return days
    write_index(lake.ledger)
    failed = sum(bool(check and check.failures) for check in map(checks.get, unchecked))
    stage.done(f"{counted(len(unchecked), 'day')}: {len(unchecked) - failed} passed, {failed} failed")
    return calendar(lake)[: len(days)]


def clear_days(days: list[Day]) -> list[date]:
    """The days before the first that is not clear."""
    blocked = next((place for place, day in enumerate(days) if not day.is_clear), len(days))
    return [day.day for day in days[:blocked]]


def raise_if_blocked(days: list[Day], through: date | None = None) -> None:
    for day in days:
        if day.problem and day.day <= (through or date.max):
            raise BlockedDay(day.problem)


def held_features(lake: Lake, days: list[Day]) -> FeatureCheck | None:
    """The verdict that keeps the newest features from being released, if one does."""
    built = [day for day in clear_days(days) if day in lake.partitions["item_features"]]
    check = standing_check(lake, built[-1]) if built else None
    return check if check and check.holds else None


def why_held(check: FeatureCheck) -> str:
    return (
        f"The features of {check.day} failed their checks, and are not released: {'; '.join(check.failures)}. Mend "
        f"the logs or the settings and run `coclick run`, or release them by `coclick accept {check.day} --reason ...`."
    )


def accept(settings: Settings, days: list[date], reason: str) -> None:
    """Let the pipeline go on past failed or missing days, or release features that failed their checks."""
    if not reason.strip():
        raise CoclickError("Say why with --reason. It is kept in the ledger.")
    lake = Lake(settings)
    judged = calendar(lake)
    records: list[Record] = [
        Acceptance(day=day.day, reason=reason) for day in judged if day.problem and day.day in days
    ]
    if (held := held_features(lake, judged)) and held.day in days:
        held.accepted_because = reason
        records.append(held)
    if not records:
        named = str(days[0]) if len(days) == 1 else f"{days[0]} to {days[-1]}"
        raise CoclickError(f"There is nothing to accept: {named} is neither failed nor missing. See `coclick status`.")
    lake.ledger.save(*records)

"""One step by its name, with an outcome in JSON: what `coclick step` runs, and all that an Airflow task calls."""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from coclick.checks import calendar
from coclick.dags.runners import FILES_VARIABLE
from coclick.engines.duckdb import connect
from coclick.errors import CoclickError, Unavailable
from coclick.pipeline import steps
from coclick.release.manager import manage_releases
from coclick.release.manifest import Release
from coclick.release.ownership import require_owner
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import now
from coclick.utils.files import write_file
from coclick.utils.progress import log, pluralize

# 75 is sysexits' EX_TEMPFAIL, and 70 its EX_SOFTWARE.
EXIT_CODES = {"done": 0, "failed": 1, "crashed": 70, "waiting": 75, "unavailable": 75}
SHOWN_REASONS = 5


class Waiting(Unavailable):
    """A day's logs have not arrived yet."""


@dataclass(frozen=True)
class Request:
    settings: Settings
    day: date
    model: str | None = None
    reingest: bool = False
    accept: str | None = None
    full_retrain: bool = False
    release: str | None = None


def _wait_for_logs(request: Request) -> None:
    settings, day = request.settings, request.day
    limit = timedelta(minutes=settings.logs.grace_minutes, hours=settings.airflow.deadline_hours)
    if not steps.logs_have_arrived(settings, day, now() < settings.end_of(day) + limit):
        raise Waiting(f"The logs of {day} have not all arrived yet.")


def _ingest(request: Request) -> dict[str, int]:
    may_lack_logs = request.accept and not request.reingest
    return steps.ingest(request.settings, [] if may_lack_logs else [request.day], request.reingest)


def _check(request: Request) -> dict[str, Any]:
    """`through` is the last day to build. After a day is mended, the days that it blocked follow it."""
    settings, day = request.settings, request.day
    days: list[calendar.Day] = []
    if request.accept or request.reingest:
        with exclusive(settings, "build"):
            calendar.check_days(Lake(settings))
            if request.accept:
                with suppress(calendar.NothingToAccept):  # a retry finds it accepted
                    calendar.accept(settings, [day], request.accept)
            days = calendar.calendar(Lake(settings))
    try:
        return steps.check(settings, [day]) | {"through": max([day, *calendar.usable_days(days)])}
    except calendar.BlockedDay as error:
        raise calendar.BlockedDay("\n".join([str(error), *_quarantine_reasons(Lake(settings), day)])) from None


def _quarantine_reasons(lake: Lake, day: date) -> list[str]:
    with connect(lake.settings) as engine:
        lake.expose(engine, "quarantine", [day])
        reasons = engine.rows(f"""
            SELECT count(*), log, reason, arg_min(file || ', line ' || line, (file, line)) FROM quarantine
            GROUP BY ALL ORDER BY 1 DESC, 2, 3 LIMIT {SHOWN_REASONS}""")
    return [
        f"Quarantined: {pluralize(rows, 'row')} of {name}, since {reason} (first in {place})."
        for rows, name, reason, place in reasons
    ]


def _publish(request: Request) -> Release | None:
    if not (release := steps.publish(request.settings)):
        steps.require_unblocked(request.settings, request.day)
    return release


def _tidy(request: Request) -> dict[str, int]:
    removed = steps.tidy(request.settings)
    steps.require_unblocked(request.settings, request.day)
    return removed


def _train(request: Request) -> dict[str, str | None]:
    """The id of each model's run."""
    models = request.settings.trained_models
    if request.model and request.model not in models:
        raise CoclickError(f"{request.model[:50]!r} is not one of the models to train: {', '.join(models)}.")
    models = [request.model] if request.model else models
    return {model: steps.train(request.settings, model, request.full_retrain) for model in models}


def _rollback_target(request: Request) -> Release:
    with manage_releases(request.settings) as releases:
        return releases.rollback_target(releases.state(), request.release)


def _build(stage: str) -> Callable[[Request], int]:
    return lambda request: steps.build(request.settings, [stage], request.day)


# A night's are in order.
STEPS: dict[str, Callable[[Request], object]] = {
    "wait_for_logs": _wait_for_logs,
    "ingest": _ingest,
    "check": _check,
    **{stage: _build(stage) for stage in ("behaviour", "graph", "features")},
    "check_features": lambda request: steps.check_features(request.settings),
    "publish": _publish,
    "samples": _build("samples"),
    "audit": lambda request: steps.audit(request.settings),
    "tidy": _tidy,
    "evaluate": lambda request: steps.evaluate(request.settings),
    "train": _train,
    "validate": lambda request: steps.validate(request.settings, request.model),
    "promote": lambda request: steps.promote(request.settings),
    "earlier_days": lambda request: steps.has_unreleased_earlier_days(request.settings, request.day),
    "reconcile": lambda request: steps.reconcile(request.settings),
    "rollback_target": _rollback_target,
    "rollback": lambda request: steps.rollback(request.settings, request.release),
}


def run_step(name: str, home: str | Path | None, day: str | None = None, **options: Any) -> dict[str, Any]:
    """Never raises: the outcome has a `status` from EXIT_CODES, and a `result` or an `error`."""
    outcome: dict[str, Any] = {"step": name, "day": day, "status": "done", "result": None, "error": None}
    try:
        if name not in STEPS:
            raise CoclickError(f"There is no step {name[:50]!r}. The steps: {', '.join(STEPS)}.")
        with _only_our_log(), _open_home(home) as settings:
            outcome["day"] = day = day or str(now().astimezone(settings.timezone).date() - timedelta(days=1))
            require_owner(settings)
            result = STEPS[name](Request(settings, date.fromisoformat(day), **options))
        exclude = {"files"} if isinstance(result, Release) else None
        return outcome | {"result": json.loads(to_json(result, exclude=exclude, inf_nan_mode="null", fallback=float))}
    except CoclickError as error:
        status = (
            "waiting" if isinstance(error, Waiting) else "unavailable" if isinstance(error, Unavailable) else "failed"
        )
        return outcome | {"status": status, "error": str(error)}
    except Exception as error:
        log.exception("%s crashed", name)
        return outcome | {"status": "crashed", "error": f"{type(error).__name__}: {error}"}


@contextmanager
def _open_home(home: str | Path | None) -> Iterator[Settings]:
    """A runner whose steps cannot see the home's folder sends its files in a variable."""
    if not (files := os.environ.get(FILES_VARIABLE)):
        yield Settings.load(home)
        return
    with tempfile.TemporaryDirectory(prefix="coclick-") as folder:
        for name, text in json.loads(files).items():
            write_file(Path(folder, name), text.encode())
        if not ((settings := Settings.load(folder)).is_stateless and settings.online_store):
            raise CoclickError(
                "This step runs on an empty disk, and what it stored there would be lost. Set `database`, "
                "`online_store`, storage.lake and storage.releases (docs/deployment.md)."
            )
        yield settings


@contextmanager
def _only_our_log() -> Iterator[None]:
    """In Airflow's process, every library's notes would go to the task's log."""
    levels = {logger: logger.level for logger in (logging.getLogger(), log)}
    logging.getLogger().setLevel(logging.WARNING)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)

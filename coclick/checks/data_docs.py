"""Data Docs: Great Expectations' report on each check, in a self-contained page.

Its default pages fetch scripts and styles from CDNs, and a logo whose URL identifies the installation.
"""

from datetime import date
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from coclick.settings import Settings
from coclick.storage.home_files import home_files
from coclick.storage.ledger import Ledger
from coclick.storage.records import FeatureCheck, LogCheck


def page_path(settings: Settings, day: date, gate: str) -> Path:
    return settings.home / "data_docs" / f"{day}.{gate}.html"


def write_page(settings: Settings, day: date, gate: str, failures: list[str], results: list[Any]) -> None:
    from great_expectations.render.renderer.content_block import ValidationResultsTableContentBlockRenderer

    table = ValidationResultsTableContentBlockRenderer.render(results).to_json_dict() if results else None
    _write(settings, page_path(settings, day, gate), title=f"The {gate} of {day}", failures=failures, table=table)


def write_index(ledger: Ledger) -> None:
    settings = ledger.settings
    days: dict[date, dict[str, Any]] = {}
    checks: list[LogCheck | FeatureCheck] = [*ledger.all(LogCheck), *ledger.all(FeatureCheck)]
    pages = set(home_files(settings).files(folder := settings.home / "data_docs"))
    for check in checks:
        gate = "logs" if isinstance(check, LogCheck) else "features"
        if (page := page_path(settings, check.day, gate)) in pages:
            days.setdefault(check.day, {})[gate] = {"page": page.name, "failures": check.failures}
    _write(settings, folder / "index.html", title="Data Docs", days=sorted(days.items(), reverse=True))


def _write(settings: Settings, path: Path, **values: Any) -> None:
    home_files(settings).write(path, _template().render(**values).encode())


@cache
def _template() -> Any:
    from great_expectations.render.view import DefaultJinjaPageView

    return DefaultJinjaPageView().env.from_string((files(__package__) / "data_docs.html").read_text(encoding="utf-8"))

"""Writing a commented coclick.toml."""

import json
import re
from datetime import date
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from coclick.errors import CoclickError
from coclick.settings import SETTINGS_FILE, Settings
from coclick.settings.storage import Storage

TEMPLATE = Template((files(__package__) / "template.toml").read_text(encoding="utf-8"))
UNUSED = "Not used yet. Switch on a field only if servers know it before they rank: see docs/features.md.\n"


def require_no_home(folder: Path) -> None:
    if (folder / SETTINGS_FILE).exists():
        raise CoclickError(f"{folder} is a home already. Edit its {SETTINGS_FILE}, or name another folder.")


def write_settings(
    folder: Path, timezone: str, logs: dict[str, Any], features: dict[str, Any] | None = None, declarations: str = ""
) -> None:
    """`logs` holds the keys of [logs], and a dict for each log that has settings of its own."""
    keys = {key: value for key, value in logs.items() if not isinstance(value, dict)}
    tables = []
    for log, log_settings in logs.items():
        if isinstance(log_settings, dict):
            options = {key: value for key, value in log_settings.items() if key != "columns"}
            tables += [f"[logs.{log}]\n{assignments(options)}\n"] if options else []
            tables += [f"[logs.{log}.columns]\n{assignments(log_settings.get('columns', {}))}\n"]
    text = TEMPLATE.substitute(
        timezone=_value(timezone),
        logs=assignments(keys),
        tables="".join([*tables, declarations]),
        features=assignments(features or {}),
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SETTINGS_FILE).write_text(text, encoding="utf-8")


def load_draft(folder: Path) -> Settings:
    """Load settings written from a command's options. Errors name the option, since the user never sees this file."""
    try:
        # The environment may name the ledger and the buckets of the home that is being made.
        return Settings.load(folder).model_copy(update={"database": None, "storage": Storage()})
    except CoclickError as error:
        raise CoclickError(str(error).replace(str(folder.resolve() / SETTINGS_FILE), "the option")) from None


def as_comments(sections: dict[str, dict[str, Any]]) -> str:
    text = "".join(f"[{heading}]\n{assignments(keys)}" for heading, keys in sections.items())
    return "".join(f"# {line}\n" for line in (UNUSED + text).split("\n")[:-1]) + "\n" if sections else ""


def assignments(table: dict[str, Any], end: str = "\n") -> str:
    return "".join(f"{_key(key)} = {_value(value)}{end}" for key, value in table.items())


def _key(key: str) -> str:
    return key if re.fullmatch(r"\w+", key, re.ASCII) else _quoted(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + assignments(value, end=", ").removesuffix(", ") + " }"
    if isinstance(value, str) and value.endswith("\n") and value.replace("\n", "").isprintable() and "'''" not in value:
        return f"'''\n{value}'''"
    return str(value) if isinstance(value, date) else _quoted(value)


def _quoted(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")

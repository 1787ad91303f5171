"""Each log's settings. Those of an outcome's own log are under [outcomes.NAME], and not under [logs]."""

from coclick.settings import Settings
from coclick.settings.logs import Log

OUTCOME_PREFIX = "log_"


def is_outcome_log(log: str) -> bool:
    return log.startswith(OUTCOME_PREFIX)


def kind_of(log: str) -> str:
    """The logs of all outcomes are read alike."""
    return "outcomes" if is_outcome_log(log) else log


def section_of(log: str) -> str:
    """Its table in coclick.toml."""
    return f"outcomes.{log.removeprefix(OUTCOME_PREFIX)}" if is_outcome_log(log) else f"logs.{log}"


def settings_of(settings: Settings, log: str) -> Log:
    return settings.outcomes[log.removeprefix(OUTCOME_PREFIX)] if is_outcome_log(log) else settings.logs.of(log)


def patterns_of(settings: Settings, log: str) -> list[str]:
    return (settings_of(settings, log).files or []) if is_outcome_log(log) else settings.logs.patterns(log)

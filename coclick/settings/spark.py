"""Where `engine = "spark"` runs."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, SecretStr, field_validator

from coclick.settings.section import Section
from coclick.utils.network import is_loopback_url


def _flatten(table: Any, prefix: str = "") -> Any:
    """TOML reads `spark.executor.memory = "8g"` as nested tables, and Spark wants each value as text."""
    if not isinstance(table, dict):
        return {prefix[1:]: str(table).lower() if isinstance(table, bool) else str(table)} if prefix else table
    return {name: value for key, part in table.items() for name, value in _flatten(part, f"{prefix}.{key}").items()}


class Spark(Section):
    # A Spark Connect URL may hold a token.
    master: SecretStr = SecretStr("local[*]")
    conf: Annotated[dict[str, str], BeforeValidator(_flatten)] = {}

    @field_validator("master")
    @classmethod
    def _is_a_master(cls, master: SecretStr) -> SecretStr:
        if not re.fullmatch(r"local(\[(\d+|\*)(, ?\d+)?\])?|yarn|(spark|k8s|sc)://.+", master.get_secret_value()):
            raise ValueError("it must be local[N], spark://HOST:PORT, yarn, k8s://URL or sc://HOST:PORT")
        return master

    @property
    def is_connect(self) -> bool:
        return self.master.get_secret_value().startswith("sc://")

    @property
    def is_on_this_machine(self) -> bool:
        master = self.master.get_secret_value()
        return master.startswith("local") or (master.startswith(("spark:", "sc:")) and is_loopback_url(master))

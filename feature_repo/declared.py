"""declared.json: the home's own features, as its Feast repository defines them. Each run rewrites it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from coclick.spec.features import Feature

DECLARED_FILE = "declared.json"


class Declared(BaseModel, frozen=True):
    current: list[Feature] = []
    # No longer declared, but in a stored generation. They stay defined, since Feast deletes a removed view's rows.
    retained: list[Feature] = []

    @classmethod
    def of(cls, current: Sequence[Feature], stored: Sequence[Feature]) -> Self:
        """Of features that would share a name in Feast, the current one is kept, or else the last stored."""

        def by_name(features: Sequence[Feature]) -> dict[str, Feature]:
            return {
                f"{each.counter_table} {each.is_by_user}" if each.by else each.column: each
                for each in features
                if not each.is_field
            }

        names = by_name(current)
        return cls(
            current=list(names.values()), retained=[each for name, each in by_name(stored).items() if name not in names]
        )

    @classmethod
    def read(cls, repository: Path) -> Self:
        path = repository / DECLARED_FILE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    @classmethod
    def here(cls) -> Self:
        """Feast's commands run in a home's repository, or in the project's with COCLICK_HOME set."""
        is_in_home = Path("online.yaml").exists()
        return cls.read(Path() if is_in_home else Path(os.environ.get("COCLICK_HOME", "."), "feature_repo"))

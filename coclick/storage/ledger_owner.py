"""A ledger in PostgreSQL refers to the files of one home. Any other home that used it would corrupt both."""

import json
import uuid
from pathlib import Path

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.storage.home_location import HomeLocation


class LedgerOwner:
    """An id file in the home, and its description in the database. The two must match."""

    def __init__(self, settings: Settings) -> None:
        self.home = settings.home
        self.file, self.draft = self.home / "ledger.id", self.home / ".ledger.id.tmp"

    def describe_for_claim(self) -> str:
        """Return the description to record. A new id file stays a draft until verify(), after the commit."""
        if not self.file.exists():
            self.draft.write_text(uuid.uuid4().hex, encoding="utf-8")
        return json.dumps(self._describe(self.file if self.file.exists() else self.draft))

    def verify(self, recorded: str, database: str, buckets: str | None) -> None:
        owner = json.loads(recorded)
        if self.draft.exists() and self._describe(self.draft)["id"] == owner["id"]:
            self.draft.replace(self.file)
        this_home = self._describe(self.file) if self.file.exists() else {}
        owned_by = f"The ledger in {database} belongs to the home at {owner['path']}"
        if this_home.get("id") != owner["id"] and buckets:
            raise CoclickError(
                f"The ledger in {database} belongs to the home that is stored in {buckets}. Name those under "
                "[storage], or give this home a database of its own. If it is that home, moved or restored, run "
                "`coclick adopt`."
            )
        if this_home.get("id") != owner["id"]:
            raise CoclickError(
                f"{owned_by}, and this home is a different one or has lost its {self.file.name}. Give each home a "
                "database of its own or, if it is that home, run `coclick adopt`."
            )
        if not HomeLocation.model_validate(this_home).is_same(HomeLocation.model_validate(owner)):
            raise CoclickError(
                f"{owned_by}, and this is a copy of it. A copy needs a copy of the database. If it has one, or the "
                "original is gone, run `coclick adopt`."
            )

    def _describe(self, file: Path) -> dict[str, str | int]:
        return {"id": file.read_text(encoding="utf-8"), "path": str(self.home), "inode": file.stat().st_ino}

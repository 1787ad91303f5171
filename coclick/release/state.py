"""A read-only snapshot of the releases, from the ledger and the online store."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import Self

from coclick.online.base import OnlineStore
from coclick.release.manifest import Release, parse_pointer
from coclick.storage.ledger import Ledger
from coclick.storage.records import Generation, PastRelease, now

ADOPTED = "adopted"


@dataclass(frozen=True)
class ReleaseState:
    pointer: Release | None  # what the store says is live
    history: list[Release]  # oldest first
    generations: dict[str, Generation]
    stored_rows: dict[str, int]  # of each generation, by the store's own count

    @classmethod
    def read(cls, ledger: Ledger, store: OnlineStore) -> Self:
        # A generation is written to the ledger before the store, so the ledger is read second.
        pointer, stored_rows = parse_pointer(store.pointer()), store.features.row_counts()
        history = [Release.model_validate(past.manifest) for past in ledger.all(PastRelease)]
        generations = {generation.id: generation for generation in ledger.all(Generation)}
        return cls(pointer, sorted(history, key=lambda past: past.released_at), generations, stored_rows)

    @property
    def is_foreign(self) -> bool:
        """Whether the store's release comes from another home, or from a newer ledger than this one."""
        known = self.generations.keys() | {release.generation for release in self.history}
        return self.pointer is not None and self.pointer.generation not in known

    @property
    def adopted(self) -> set[str]:
        """The generations taken over with the store. They are kept only until servers stop using them."""
        return {generation.id for generation in self.generations.values() if generation.lineage_digest == ADOPTED}

    @property
    def is_unrecorded(self) -> bool:
        """Whether a process was killed between moving the pointer and recording the release."""
        if not self.pointer or self.is_foreign or self.pointer.generation in self.adopted:
            return False
        return not self.history or self.pointer.released_at > self.history[-1].released_at

    @property
    def last(self) -> Release | None:
        """The release that should be live."""
        return self.pointer if self.is_unrecorded else next(reversed(self.history), None)

    @property
    def live(self) -> Release | None:
        """`last`, if the store has it. A store that is new, emptied or restored from an old dump does not."""
        last = self.last
        return last if last and self.pointer and self.pointer.id == last.id and self.is_stored(last) else None

    def is_stored(self, release: Release) -> bool:
        """Whether every row of its features is in the store."""
        if not (generation := self.generations.get(release.generation)):
            return False
        if generation.rows is None:  # from before rows were counted, when only the pointer was checked
            return self.pointer is not None and generation.id in (self.pointer.generation, *self.pointer.kept)
        return self.stored_rows.get(generation.id, -1) >= generation.rows

    def rollback_target(self, live: Release, releases: list[Release]) -> Release | None:
        """The last release of the previous features or, failing that, the live features with the previous models.

        Features that differ only by late events share their errors, so they are skipped if there are others.
        """
        usable = [past for past in releases if past.id not in (live.id, live.restores, *live.withdrawn)]
        earlier = [past for past in usable if past.generation != live.generation and past.day <= live.day]
        different = [past for past in earlier if self.lineage_digest(past) != self.lineage_digest(live)]
        same = [past for past in usable if past.generation == live.generation and past.models not in (live.models, {})]
        return next(reversed(different or earlier or same), None)

    def lineage_digest(self, release: Release) -> str:
        generation = self.generations.get(release.generation)
        return generation.lineage_digest if generation else ""

    def needed_generations(self, grace: timedelta) -> set[str]:
        """The live one, any that a request may still be reading, and those that a rollback would go back to."""
        if not (live := self.last):
            return set()
        stored = [release for release in self.history if self.is_stored(release)]
        needed = [
            live,
            self.rollback_target(live, stored),
            self.rollback_target(live, [release for release in stored if release.day < live.day]),
            *(past for past, successor in pairwise(self.history) if successor.released_at > now() - grace),
        ]
        return {*live.kept, *(release.generation for release in needed if release)}

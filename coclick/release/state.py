"""Where the releases stand, as the ledger and the online store have it. Nothing here writes."""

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
        # The ledger learns of a generation before the store does, so it is read after.
        pointer, stored_rows = parse_pointer(store.pointer()), store.features.row_counts()
        history = [Release.model_validate(past.manifest) for past in ledger.all(PastRelease)]
        generations = {generation.id: generation for generation in ledger.all(Generation)}
        return cls(pointer, sorted(history, key=lambda each: each.released_at), generations, stored_rows)

    @property
    def is_foreign(self) -> bool:
        """Whether the store's release is of another home, or of a later ledger than this one."""
        known = self.generations.keys() | {release.generation for release in self.history}
        return self.pointer is not None and self.pointer.generation not in known

    @property
    def adopted(self) -> set[str]:
        """The generations that came with the store. They stay only until servers have left them."""
        return {generation.id for generation in self.generations.values() if generation.lineage_digest == ADOPTED}

    @property
    def is_unrecorded(self) -> bool:
        """Whether the live release's maker was killed just after moving the pointer."""
        if not self.pointer or self.is_foreign or self.pointer.generation in self.adopted:
            return False
        return not self.history or self.pointer.released_at > self.history[-1].released_at

    @property
    def last(self) -> Release | None:
        """The release that should be live."""
        return self.pointer if self.is_unrecorded else next(reversed(self.history), None)

    @property
    def live(self) -> Release | None:
        """The same, if the store has it. One that is new, emptied or restored from an old dump does not."""
        last = self.last
        return last if last and self.pointer and self.pointer.id == last.id and self.is_stored(last) else None

    def is_stored(self, release: Release) -> bool:
        """Whether every row of its features is in the store."""
        if not (generation := self.generations.get(release.generation)):
            return False
        if generation.rows is None:  # from before rows were counted, when the pointer alone vouched for them
            return self.pointer is not None and generation.id in (self.pointer.generation, *self.pointer.kept)
        return self.stored_rows.get(generation.id, -1) >= generation.rows

    def rollback_target(self, live: Release, releases: list[Release]) -> Release | None:
        """The features before the live ones, with the models that they ended with. Failing that, the models before.

        Features that differ only by late events share their faults, and are passed over if there are others.
        """
        sound = [each for each in releases if each.id not in (live.id, live.restores, *live.withdrawn)]
        earlier = [each for each in sound if each.generation != live.generation and each.day <= live.day]
        different = [each for each in earlier if self.lineage_digest(each) != self.lineage_digest(live)]
        same = [each for each in sound if each.generation == live.generation and each.models not in (live.models, {})]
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
            *(each for each, successor in pairwise(self.history) if successor.released_at > now() - grace),
        ]
        return {*live.kept, *(release.generation for release in needed if release)}

"""Every change to what is live. Each ends in one move of the pointer, and only to what is known to be whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Any

from coclick.checks.features import current_feature_check
from coclick.errors import CoclickError, Unavailable
from coclick.online import open_store
from coclick.release import generations, repair
from coclick.release.artifact_store import ArtifactStore
from coclick.release.manifest import LiveModel, Release, ReleaseSettings, move_pointer
from coclick.release.migration import migrate_releases
from coclick.release.ownership import require_known, require_owner
from coclick.release.state import ADOPTED, ReleaseState
from coclick.settings import Settings
from coclick.storage.forgotten import Forgotten
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive
from coclick.storage.records import Generation, PastRelease, TrainingRun, now
from coclick.tables.user_features import days_with_features, features_lineage, features_version
from coclick.utils.checksums import Checksum
from coclick.utils.progress import StageTimer, log, pluralize

MAX_WITHDRAWN = 50


@contextmanager
def manage_releases(settings: Settings, lake: Lake | None = None) -> Iterator["ReleaseManager"]:
    """`lake` is one that was opened between two builds, for publishing."""
    require_owner(settings)
    with exclusive(settings, "release"):
        manager = ReleaseManager(lake or Lake(settings))
        migrate_releases(manager)
        yield manager


class ReleaseManager:
    def __init__(self, lake: Lake) -> None:
        self.lake, self.settings, self.ledger = lake, lake.settings, lake.ledger
        self.store, self.artifacts = open_store(self.settings), ArtifactStore(self.settings)

    def state(self) -> ReleaseState:
        return ReleaseState.read(self.ledger, self.store)

    def reconcile(self, coming: date | None = None) -> Release | None:
        """Make the store, the files and Feast's repository agree with the ledger, and give the live release.

        Features that are lost are published again, unless those of the day that is `coming` will take their place.
        """
        self.store.discard_if_damaged()
        state = self.state()
        require_known(state, self.store)
        if state.pointer and state.is_unrecorded:
            self.record(state.pointer)
        self.remove_unneeded()
        self.sync_forgotten()
        if not (last := (state := self.state()).last):
            return None
        is_whole = all([repair.repair_registry(self), repair.repair_item_files(self, state), state.is_stored(last)])
        models = repair.intact_models(self, last)
        if not is_whole:
            if coming and needs_publishing(self.lake, last, coming):
                return None
            log.warning("The features of release %s are not whole, and are published again.", last.id)
            return self._publish(self._day_to_restore(last), state)
        wanted = last.settings
        if not last.restores and state.generations[last.generation].inputs == features_version(self.lake, last.day):
            wanted = ReleaseSettings.of(self.settings)
        if state.live and models == last.models and wanted == last.settings and last.files:
            self.artifacts.put(last)  # the settings may name object storage for the first time
            return last
        return self.make_live(last, state, models=models, settings=wanted or ReleaseSettings.of(self.settings))

    def publish(self, day: date) -> Release:
        """Release a day's features with the live models, unless they or a later day's are live, or were rolled back."""
        if (live := self.reconcile(coming=day)) and not needs_publishing(self.lake, live, day):
            if is_withdrawn(self.lake, live, day):
                log.info("The features of %s were rolled back, and stay so until they are corrected.", day)
            return live
        return self._publish(day, self.state())

    def promote(self, models: dict[str, LiveModel], **changes: Any) -> Release:
        """Release the live features with these models."""
        if not (live := (state := self.state()).live):
            raise Unavailable(f"The online store {self.store.name} has lost the live release. Run `coclick run`.")
        return self.make_live(live, state, models=models, restores=None, **changes)

    def rollback(self, release_id: str | None = None) -> Release:
        """Restore the release named, or else the last one before the live features. No run undoes this."""
        require_known(self.state(), self.store)
        if not (live := (state := self.state()).last):
            raise CoclickError(f"No release is live in {self.store.name}, so there is none to roll back.")
        whole = [each for each in state.history if each.id != live.id and is_restorable(each, state, self.artifacts)]
        named = next((each for each in whole if each.id == release_id), None)
        if not (target := named if release_id else state.rollback_target(live, whole)):
            wanted = f"Release {release_id} is not one that" if release_id else "There is no earlier release that"
            raise CoclickError(f"{wanted} can be restored. `coclick releases` lists those that can.")

        withdrawn, restored = dict(live.withdrawn), state.generations[target.generation]
        for release in [*(each for each in state.history if each.released_at > target.released_at), live]:
            generation = state.generations.get(release.generation, restored)
            withdrawn[release.id] = (
                generation.inputs if generation.lineage_digest == restored.lineage_digest else generation.lineage_digest
            )
        own = {restored.inputs, restored.lineage_digest}
        kept = [(release, "" if each in own else each) for release, each in withdrawn.items() if release != target.id]
        # A model that is waiting to be promoted learned from what is being rolled back.
        for run in self.ledger.all(TrainingRun):
            if run.state == "passed":
                run.state, run.reasons = "rejected", ["a rollback came before its promotion"]
            elif not run.decision:
                continue
            run.decision = {}
            self.ledger.save(run)
        changes = {"restores": target.id, "withdrawn": dict(kept[-MAX_WITHDRAWN:]), "erasures": live.erasures}
        return self.make_live(target, state, **changes, settings=target.settings or live.settings)

    def adopt_generations(self) -> None:
        """Answer for what another home, or a later ledger, left in the store."""
        state = self.state()
        found = {*state.stored_rows, *([state.pointer.generation, *state.pointer.kept] if state.pointer else [])}
        for name in found - state.generations.keys():
            self.ledger.save(Generation(name, date.fromisoformat(name.partition(".")[0]), "", ADOPTED, rows=0))
        if state.pointer and state.is_unrecorded and state.history:
            # It has our features with models that we lack, so our last release takes its place.
            self.record(state.history[-1].model_copy(update={"released_at": state.pointer.released_at}))

    def sync_forgotten(self) -> None:
        """The store needs the digests to drop forgotten users' live events, and a restored ledger may lack some."""
        ours, theirs = {each.digest: each.length for each in self.ledger.all(Forgotten)}, self.store.clicks.forgotten()
        if ours.keys() - theirs.keys():
            self.store.clicks.add_forgotten(ours)
        if missing := theirs.keys() - ours.keys():
            self.ledger.save(*(Forgotten(digest, theirs[digest]) for digest in missing))

    def renew_checksums(self) -> None:
        """After users have been erased from the saved models. Servers then load them again."""
        state = self.state()

        def renewed(release: Release) -> Release:
            changed = {
                name for name in release.files if name.startswith("models/") and (self.artifacts.folder / name).exists()
            }
            return release.model_copy(
                update={"files": release.files | {name: Checksum.of(self.artifacts.folder / name) for name in changed}}
            )

        for release in filter(state.is_stored, state.history):
            self.record(renewed(release))
        if live := state.live:
            models = repair.intact_models(self, renewed(live))
            self.make_live(renewed(live), state, models=models, erasures=live.erasures + 1)

    def remove_unneeded(self) -> None:
        """Remove the generations that nothing needs, those of attempts that failed among them."""
        state = self.state()
        grace = timedelta(minutes=self.settings.retention.generation_minutes)
        needed = state.needed_generations(grace) | ({state.pointer.generation} if state.pointer else set())
        for generation in state.generations.values():
            if generation.id not in needed:
                generations.remove_generation(self.lake, self.store, generation)

    def make_live(self, base: Release, state: ReleaseState, **changes: Any) -> Release:
        """Move the pointer to a release like `base`. The generation that it leaves stays, for servers yet to move."""
        before = state.pointer
        # Releases are ordered by their times, whatever this host's clock says.
        times = [each.released_at + timedelta(microseconds=1) for each in (before, state.last) if each]
        release = base.model_copy(update={"released_at": max([now(), *times]), **changes})
        kept = {release.generation}
        if before:
            kept |= set(before.kept) if before.generation == release.generation else {before.generation}
        (generation,) = self.ledger.all(Generation, Generation.id == release.generation)
        identity = {"id": generations.new_id(release.day), "kept": sorted(kept)}
        release = release.model_copy(update={**identity, "files": self.artifacts.checksums(release)})
        self.artifacts.put(release)
        move_pointer(self.store, release, generation.rows or 0)
        self.record(release)
        return release

    def record(self, release: Release) -> None:
        self.ledger.save(
            PastRelease(release.id, release.generation, release.model_dump(mode="json"), release.released_at)
        )

    def release_generation(self, generation: Generation, state: ReleaseState) -> Release:
        """Make it live, with the models of the last release."""
        last = state.last
        base = last or Release(id="", day=generation.day, generation="", models={}, released_at=now())
        return self.make_live(
            base,
            state,
            day=generation.day,
            generation=generation.id,
            models=repair.intact_models(self, last) if last else {},
            previous=last.generation if last and state.is_stored(last) else None,
            settings=ReleaseSettings.of(self.settings),
            restores=None,
        )

    def _publish(self, day: date, state: ReleaseState) -> Release:
        stage = StageTimer("publish")
        if not state.last:
            repair.repair_registry(self)
        generation = generations.write_generation(self.lake, self.store, day)
        release = self.release_generation(generation, state)
        self.remove_unneeded()
        # Live clicks are kept for as long as the logs may come late with them, and a rollback may need them.
        oldest = min(day, state.last.day if state.last else day) - timedelta(days=self.settings.logs.late_days)
        self.store.clicks.expire(before=int(self.settings.end_of(oldest).timestamp()) * 10**6)
        items = self.lake.partitions["item_features"][day].rows
        users = (generation.rows or 0) - items
        stage.done(f"{pluralize(items, 'item')} and {pluralize(users, 'user')} are live as release {release.id}")
        return release

    def _day_to_restore(self, last: Release) -> date:
        """The release's own day or, if the lake now has features for it that must not be live, an earlier one."""
        for day in reversed(days_with_features(self.lake)):
            check = current_feature_check(self.lake, day)
            if day <= last.day and not is_withdrawn(self.lake, last, day) and not (check and check.blocks_release):
                return day
        raise CoclickError(f"The features of release {last.id} are lost, and none are built. Run `coclick run`.")


def needs_publishing(lake: Lake, live: Release, day: date) -> bool:
    inputs = features_version(lake, day)
    is_live = lake.ledger.all(Generation, Generation.id == live.generation, Generation.inputs == inputs)
    return day >= live.day and not is_live and not is_withdrawn(lake, live, day)


def is_withdrawn(lake: Lake, live: Release, day: date) -> bool:
    return not {features_version(lake, day), features_lineage(lake, day)}.isdisjoint(live.withdrawn.values())


def is_restorable(release: Release, state: ReleaseState, artifacts: ArtifactStore) -> bool:
    return state.is_stored(release) and not artifacts.damaged(release)

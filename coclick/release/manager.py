"""Every change to what is live. Each ends in one move of the pointer, and only to a complete release."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from coclick.checks.features import current_feature_check
from coclick.errors import CoclickError, Unavailable
from coclick.online import open_store
from coclick.release import generations, repair
from coclick.release.artifact_store import ArtifactStore
from coclick.release.graph_share import graph_share
from coclick.release.manifest import LiveModel, Release, ReleaseSettings, move_pointer
from coclick.release.migration import migrate_releases
from coclick.release.ownership import require_known, require_owner
from coclick.release.state import ADOPTED, ReleaseState
from coclick.settings import Settings
from coclick.spec.feature_views import shared_counters, views_of
from coclick.storage.forgotten import Forgotten
from coclick.storage.lake import Lake
from coclick.storage.locks import exclusive, require_locks
from coclick.storage.records import Generation, PastRelease, TrainingRun, now
from coclick.tables.user_features import days_with_features, features_lineage, features_version
from coclick.utils.checksums import Checksum
from coclick.utils.progress import StageTimer, log, pluralize

MAX_WITHDRAWN = 50


@contextmanager
def manage_releases(settings: Settings, lake: Lake | None = None) -> Iterator[ReleaseManager]:
    """To publish, pass a `lake` that was opened while no build was running."""
    require_owner(settings)
    with exclusive(settings, "release"):
        manager = ReleaseManager(lake or Lake(settings))
        if settings.database:
            manager.store.features.interrupt_pointer_writes()  # of a process that has lost this lock
        migrate_releases(manager)
        yield manager


class ReleaseManager:
    def __init__(self, lake: Lake) -> None:
        self.lake, self.settings, self.ledger = lake, lake.settings, lake.ledger
        self.store, self.artifacts = open_store(self.settings), ArtifactStore(self.settings)

    def state(self) -> ReleaseState:
        return ReleaseState.read(self.ledger, self.store)

    def reconcile(self, upcoming_day: date | None = None) -> Release | None:
        """Make the store, the files and Feast's repository agree with the ledger, and return the live release.

        Lost features are published again, unless those of `upcoming_day` are about to replace them.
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
        is_intact = all([repair.repair_registry(self), repair.repair_feature_files(self, state), state.is_stored(last)])
        models = repair.intact_models(self, last)
        if not is_intact:
            if upcoming_day and needs_publishing(self.lake, last, upcoming_day):
                return None
            log.warning("The features of release %s are incomplete, so they are being published again.", last.id)
            return self._publish(self._day_to_restore(last), state)
        settings = last.settings
        if not last.restores and state.generations[last.generation].inputs == features_version(self.lake, last.day):
            settings = self._settings_for(last.day)
            # The generation's rows and files stay as they were written, whatever has been declared since.
            if views_of(settings.features) != views_of(last.features):
                settings = settings.model_copy(update={"features": last.features})
        if state.live and models == last.models and settings == last.settings and last.files:
            self.artifacts.put(last)  # the settings may name object storage for the first time
            return last
        return self.make_live(last, state, models=models, settings=settings or ReleaseSettings.of(self.settings))

    def publish(self, day: date) -> Release:
        """Release a day's features with the live models, unless they or a later day's are live, or were rolled back."""
        if (live := self.reconcile(upcoming_day=day)) and not needs_publishing(self.lake, live, day):
            if is_withdrawn(self.lake, live, day):
                log.info("The features of %s were rolled back, and are not published until they are corrected.", day)
            return live
        return self._publish(day, self.state())

    def promote(self, models: dict[str, LiveModel], **changes: Any) -> Release:
        """Release the live features with these models."""
        if not (live := (state := self.state()).live):
            raise Unavailable(f"The online store {self.store.name} has lost the live release. Run `coclick run`.")
        return self.make_live(live, state, models=models, restores=None, **changes)

    def rollback_target(self, state: ReleaseState, release_id: str | None = None) -> Release:
        """The named release, or else the last one before the live features."""
        require_known(state, self.store)
        if not (live := state.last):
            raise CoclickError(f"No release is live in {self.store.name}, so there is none to roll back.")
        intact = [past for past in state.history if past.id != live.id and is_restorable(past, state, self.artifacts)]
        named = next((past for past in intact if past.id == release_id), None)
        if not (target := named if release_id else state.rollback_target(live, intact)):
            subject = f"Release {release_id} is not one that" if release_id else "There is no earlier release that"
            raise CoclickError(f"{subject} can be restored. `coclick releases` lists those that can.")
        return target

    def rollback(self, release_id: str | None = None) -> Release:
        """Restore the rollback target. No run undoes this."""
        if (live := (state := self.state()).live) and release_id and live.restores == release_id:
            return live
        target, live = self.rollback_target(state, release_id), state.last
        assert live
        withdrawn, restored = dict(live.withdrawn), state.generations[target.generation]
        for release in [*(past for past in state.history if past.released_at > target.released_at), live]:
            generation = state.generations.get(release.generation, restored)
            withdrawn[release.id] = (
                generation.inputs if generation.lineage_digest == restored.lineage_digest else generation.lineage_digest
            )
        allowed = {restored.inputs, restored.lineage_digest}
        kept = [(name, "" if digest in allowed else digest) for name, digest in withdrawn.items() if name != target.id]
        # A model awaiting promotion was trained on the data that is being rolled back.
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
        """Record the generations that another home, or a newer ledger, left in the store."""
        state = self.state()
        stored = {*state.stored_rows, *([state.pointer.generation, *state.pointer.kept] if state.pointer else [])}
        for name in stored - state.generations.keys():
            self.ledger.save(Generation(name, date.fromisoformat(name.partition(".")[0]), "", ADOPTED, rows=0))
        if state.pointer and state.is_unrecorded and state.history:
            # The store's release has this home's features but models that it lacks, so the last release replaces it.
            self.record(state.history[-1].model_copy(update={"released_at": state.pointer.released_at}))

    def sync_forgotten(self) -> None:
        """The store needs the digests to drop forgotten users' live events, and a restored ledger may lack some."""
        in_ledger = {user.digest: user.length for user in self.ledger.all(Forgotten)}
        in_store = self.store.clicks.forgotten()
        if in_ledger.keys() - in_store.keys():
            self.store.clicks.add_forgotten(in_ledger)
        if missing := in_store.keys() - in_ledger.keys():
            self.ledger.save(*(Forgotten(digest, in_store[digest]) for digest in missing))

    def renew_checksums(self, rewritten: Collection[Path]) -> None:
        """Call after erasing users from the saved models and from these files. Servers then load them again."""
        state = self.state()

        def renewed(release: Release) -> Release:
            paths = {name: self.artifacts.folder / name for name in release.files}
            changed = [name for name, path in paths.items() if name.startswith("models/") or path in rewritten]
            checksums = {name: Checksum.of(paths[name]) for name in changed if paths[name].exists()}
            return release.model_copy(update={"files": release.files | checksums})

        for release in filter(state.is_stored, state.history):
            self.record(renewed(release))
        if live := state.live:
            models = repair.intact_models(self, renewed(live))
            self.make_live(renewed(live), state, models=models, erasures=live.erasures + 1)

    def remove_unneeded(self) -> None:
        """Remove the generations that nothing needs, including those of failed attempts."""
        state = self.state()
        grace = timedelta(minutes=self.settings.retention.generation_minutes)
        needed = state.needed_generations(grace) | ({state.pointer.generation} if state.pointer else set())
        for generation in state.generations.values():
            if generation.id not in needed:
                generations.remove_generation(self.lake, self.store, generation)

    def make_live(self, base: Release, state: ReleaseState, **changes: Any) -> Release:
        """Make a changed copy of `base` live. The outgoing generation is kept for servers that still use it."""
        outgoing = state.pointer
        # Releases are ordered by time, so the new one must be latest even if this host's clock is behind.
        times = [past.released_at + timedelta(microseconds=1) for past in (outgoing, state.last) if past]
        release = base.model_copy(update={"released_at": max([now(), *times]), **changes})
        kept = {release.generation}
        if outgoing:
            kept |= set(outgoing.kept) if outgoing.generation == release.generation else {outgoing.generation}
        (generation,) = self.ledger.all(Generation, Generation.id == release.generation)
        identity = {"id": generations.new_id(release.day), "kept": sorted(kept)}
        release = release.model_copy(update={**identity, "files": self.artifacts.checksums(release)})
        self.artifacts.put(release)
        move_pointer(self.store, release, generation.rows or 0, partial(require_locks, self.settings))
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
            settings=self._settings_for(generation.day),
            graph_share=graph_share(self.lake, generation.day),
            restores=None,
        )

    def _settings_for(self, day: date) -> ReleaseSettings:
        catalog = self.lake.catalog
        features = generations.built_features(self.lake, day, catalog.features)
        return ReleaseSettings.of(self.settings, features, catalog.outcomes)

    def _publish(self, day: date, state: ReleaseState) -> Release:
        stage = StageTimer("publish")
        if not state.last:
            repair.repair_registry(self)
        generation = generations.write_generation(self.lake, self.store, day)
        release = self.release_generation(generation, state)
        self.remove_unneeded()
        repair.repair_registry(self)  # the removed generations may have been the last to need a view
        # Live clicks are kept while their logs may still arrive late, or a rollback may need them.
        oldest = min(day, state.last.day if state.last else day) - timedelta(days=self.settings.logs.late_days)
        self.store.clicks.expire(before=int(self.settings.end_of(oldest).timestamp()) * 10**6)
        items = self.lake.partitions["item_features"][day].rows
        keys = sum(self.lake.partitions[each.counter_table][day].rows for each in shared_counters(release.features))
        users = (generation.rows or 0) - items - keys
        stage.done(f"{pluralize(items, 'item')} and {pluralize(users, 'user')} are live as release {release.id}")
        return release

    def _day_to_restore(self, last: Release) -> date:
        """The release's day, or an earlier one if that day's current features are withdrawn or fail their check."""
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

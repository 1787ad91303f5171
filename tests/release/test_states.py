"""Any order of days, late events, promotions, rollbacks, erasures, kills, emptied stores and damaged files."""

import os
import shutil
from contextlib import suppress

import pytest
import redis
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from coclick import Client, CoclickError
from coclick.maintenance.user_deletion import forget
from coclick.pipeline import steps
from coclick.release import generations, manager
from coclick.release.manifest import LiveModel, live_release, model_folder
from coclick.storage.lake import Lake
from tests.conftest import LONG_TESTS
from tests.pipeline.test_repair import NEVER_STALE, problems
from tests.support.homes import Home, march
from tests.support.pages import new_model

pytestmark = pytest.mark.slow

ITEMS, USERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ", ["u0", "u1", "u2"]
SETTINGS = {**NEVER_STALE, "training__models": [], "retention__generation_minutes": 0, "serving__parity_sample": 0}


class Killed(BaseException):
    """Nothing catches it, so no cleanup runs. tests/pipeline/test_faults.py sends the real signal."""


class Releases(RuleBasedStateMachine):
    """The expected values are computed here from the delivered clicks, independently of Coclick."""

    def __init__(self, folder):
        super().__init__()
        shutil.rmtree(folder, ignore_errors=True)
        self.home = Home(folder).configure(**SETTINGS)
        self.url = self.home.settings.online_store
        if self.url:
            redis.Redis.from_url(self.url.get_secret_value()).flushall()
        self.days, self.late, self.forgotten, self.models = 0, [], set(), {}
        self.is_rolled_back, self.is_repaired = False, False

    def histories(self, user, day):
        """Every valid history: late clicks arrive in order, and a release has those that arrived before it was made."""
        if user in self.forgotten:
            return [[]]
        clicks = [(past, slot, ITEMS[past + slot]) for past in range(1, day + 1) for slot in (0, 1)]
        late = [click for click in self.late if user == "u0" and click[0] <= day]
        return [
            [item for *_, item in sorted(clicks + late[:count], reverse=True)][:20] for count in range(len(late) + 1)
        ]

    def deliver(self):
        self.days += 1
        self.home.write_day(self.days, items=ITEMS[self.days :][:3])

    @initialize()
    def first_day(self):
        self.new_day()

    @rule()
    def new_day(self):
        self.deliver()
        self.is_rolled_back = False
        self.run()

    @rule()
    def run(self):
        self.home.run(None)
        self.is_repaired = True
        if not self.is_rolled_back:
            lookup = Client(self.home.path).lookup("u0")
            assert (lookup.release.day, lookup.history) == (str(march(self.days)), self.histories("u0", self.days)[-1])

    @rule()
    def late_click(self):
        self.late.append((self.days, second := 10 + len(self.late), "late"))
        row = f"r{self.days}-0,u0,{march(self.days)}T10:00:{second}Z,late"
        self.home.write(f"clicks/late{second}.csv", f"request_id,user_id,event_time,item_id\n{row}\n")
        self.run()

    @rule()
    def promote(self):
        model = new_model("dnn", seed=len(self.models))
        name = f"dnn.{len(self.models)}"
        model.save(model_folder(self.home.settings, name))
        with suppress(CoclickError), manager.manage_releases(self.home.settings) as releases:
            releases.promote({"dnn": LiveModel(id=name, log_loss=1)})
        self.models[name] = model.network.position_bias.sum().item()

    @rule()
    def roll_back(self):
        with suppress(CoclickError):
            steps.rollback(self.home.settings)
            self.is_rolled_back = True

    @rule(user=st.sampled_from(USERS[1:]))
    def erase(self, user):
        if not self.is_repaired:
            self.run()
        forget(self.home.settings, [user])
        self.forgotten.add(user)

    @rule(where=st.sampled_from(["write_items", "move_pointer", "record", "remove_unneeded"]), calls=st.integers(0, 1))
    def killed_run(self, where, calls):
        owners = {"write_items": generations, "move_pointer": manager}
        owner, count = owners.get(where, manager.ReleaseManager), iter(range(calls, -99, -1))
        step = getattr(owner, where)

        def step_or_kill(*arguments):
            if not next(count):
                raise Killed
            return step(*arguments)

        self.deliver()
        self.is_rolled_back = False
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(owner, where, step_or_kill)
            self.home.run(None)

    @rule()
    def empty_store(self):
        self.is_repaired = False
        if self.url:
            redis.Redis.from_url(self.url.get_secret_value()).flushall()
        else:
            (self.home.path / "online.db").unlink(missing_ok=True)

    @precondition(lambda self: self.days)
    @rule(
        part=st.sampled_from(["lake", "releases/generations", "releases/models"]),
        pick=st.integers(0, 99),
        truncates=st.booleans(),
    )
    def damage(self, part, pick, truncates):
        # Files have random names, so they are picked by modification time.
        files = [
            path for path in (self.home.path / part).rglob("*.*") if path.is_file() and ".drafts" not in path.parts
        ]
        if part == "lake":
            files = [self.home.path / part / name for name in sorted(Lake(self.home.settings).files())]
        if files := sorted(filter(os.path.exists, files), key=os.path.getmtime):
            path = files[-1 - pick % len(files)]
            os.truncate(path, path.stat().st_size // 2) if truncates else path.unlink()
            self.is_repaired = False

    @invariant()
    def responses_are_correct_or_the_check_fails(self):
        if not self.days:
            return
        # B is clicked only on the first day.
        neighbors = [["C"], ["C", "late"]] if any(day == 1 for day, *_ in self.late) else [["C"]]
        try:
            client = Client(self.home.path)
            for user in USERS:
                lookup = client.lookup(user, ["B"])
                day = int(lookup.release.day[-2:])
                assert lookup.history in self.histories(user, day)
                assert sorted(lookup.neighbors["B"]) in neighbors
            ranked = client.rank("u0", ["B", "C"])
            assert len(ranked.scores) == 2 and ranked.release.id == lookup.release.id
            is_healthy = not ranked.degraded
            if is_healthy and (live := live_release(self.home.settings).models):
                loaded = client._watcher.loaded.ranker("dnn").model.network.position_bias.sum().item()
                assert (ranked.model, loaded) == ("dnn", self.models[live["dnn"].id])
        except CoclickError:
            is_healthy = False
        reported = problems(self.home)
        assert is_healthy or reported
        assert not self.is_repaired or (is_healthy and not reported), reported


def test_releases_are_intact_and_correct_or_the_check_fails(tmp_path, each_store):
    limits = settings(max_examples=100 if LONG_TESTS else 5, stateful_step_count=14, phases=[Phase.generate])
    run_machine(lambda: Releases(tmp_path / "home"), settings=limits)

"""A stateless home, whose every use gets a new, empty folder."""

import itertools
import shutil

from coclick.pipeline.single_step import STEPS, run_step
from coclick.utils.object_storage import upload
from tests.support.homes import Home

NIGHT = list(STEPS)[: list(STEPS).index("promote") + 1]


class StatelessHome:
    def __init__(self, folder, database, bucket, store, **settings):
        self.folder, self.bucket, self.numbers = folder, bucket, itertools.count()
        self.stores = {"database": database, "online_store": store}
        buckets = {"logs__path": f"{bucket}/logs", "storage__lake": f"{bucket}/lake"}
        self.values = settings | buckets | {"storage__releases": f"{bucket}/releases"}

    def disk(self, **changes):
        return Home(self.folder / str(next(self.numbers))).configure(**self.stores | self.values | changes)

    def deliver(self, logs, pattern="*/*"):
        for path in logs.glob(pattern):
            upload(f"{self.bucket}/logs/{path.relative_to(logs)}", path)

    def step(self, name, day=None, **options):
        outcome = run_step(name, (disk := self.disk()).path, day and str(day), **options)
        shutil.rmtree(disk.path)
        return outcome

    def run(self, day, steps=NIGHT):
        outcomes = {name: self.step(name, day) for name in steps}
        assert [each for each in outcomes.values() if each["status"] != "done"] == []
        return {name: each["result"] for name, each in outcomes.items()}

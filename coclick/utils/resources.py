"""How many cores and how much memory this process may use. In a container, that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CGROUPS, PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def cores() -> int:
    quotas = [*_read("", "cpu.max"), *_read("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([os.process_cpu_count() or 1, *limits])


@cache
def memory_bytes() -> int:
    limits = [*_read("", "memory.max"), *_read("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for (limit,) in limits if limit.isdigit())])


def _read(controller: str, *names: str) -> Iterator[list[str]]:
    """The fields of these files, for this process's cgroup and its ancestors. In cgroup v2, `controller` is empty."""
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for ancestor in (Path(group), *Path(group).parents):
                paths = [CGROUPS / controller / ancestor.relative_to("/") / name for name in names]
                if paths[0].exists():
                    yield [field for path in paths for field in path.read_text().split()]

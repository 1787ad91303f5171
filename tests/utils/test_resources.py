"""A container's limits, from files laid out as Linux lays out each version of control groups."""

import pytest

from coclick.utils import resources

GROUPS = {
    "0::/pod/app": {
        "pod/cpu.max": "50000 100000",
        "pod/memory.max": "1000000",
        "pod/app/cpu.max": "max 100000",
        "pod/app/memory.max": "max",
    },
    "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a": {
        "cpu/cpu.cfs_quota_us": "100000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "1000000",
    },
}


@pytest.mark.parametrize("membership", GROUPS, ids=["version 2", "version 1"])
def test_the_lowest_limit_of_any_ancestor_cgroup_applies(tmp_path, monkeypatch, membership):
    for name, content in {"cgroup": membership, **GROUPS[membership]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "PROCESS_CGROUPS", tmp_path / "cgroup")
    assert (resources.cores.__wrapped__(), resources.memory_bytes.__wrapped__()) == (1, 1_000_000)

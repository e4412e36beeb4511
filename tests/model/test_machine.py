import pytest

from feedrate.runners.machine import describe_machine

V2 = "0::/pod/job\n"
V1 = "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n"


def root_with(tmp_path, groups, files):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **paths}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        (V2, {"pod/job/cpu.max": "50000 100000\n"}, 0.5),
        (V2, {"pod/job/cpu.max": "max 100000\n", "pod/cpu.max": "25000 100000\n"}, 0.25),
        (V2, {"pod/job/cpu.max": "max 100000\n"}, None),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "75", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 0.75),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_usable_cores_follow_the_tightest_quota(tmp_path, groups, files, quota):
    machine = describe_machine(None, root_with(tmp_path, groups, files))
    assert machine.quota_cores == quota
    assert machine.usable_cores == (quota or machine.affinity_cores)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        (V2, {"pod/memory.max": "1048576\n", "pod/job/memory.max": "max\n"}, 1048576),
        (V1, {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
    ],
)
def test_the_memory_limit_is_null_where_there_is_none(tmp_path, groups, files, limit):
    assert describe_machine(None, root_with(tmp_path, groups, files)).memory_limit_bytes == limit

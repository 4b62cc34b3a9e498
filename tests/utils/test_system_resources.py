import math

import pytest

from foldwise.utils.system_resources import read_cgroup_memory_limit


@pytest.mark.parametrize(
    ("cgroup_line", "limit_files"),
    [
        ("0::/", {"memory.max": "2000"}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": "2000", "slurm/job/step/memory.max": "max"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "2000"}),
    ],
)
def test_read_cgroup_memory_limit_in_container_returns_lowest_limit(tmp_path, cgroup_line, limit_files):
    assert read_cgroup_memory_limit(tmp_path) == math.inf
    files = {f"sys/fs/cgroup/{name}": text for name, text in limit_files.items()} | {"proc/self/cgroup": cgroup_line}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cgroup_memory_limit(tmp_path) == 2000

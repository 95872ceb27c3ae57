"""The memory limit that cgroups v1 and v2 impose."""

import psutil
import pytest

from robustpool.runtime.memory import get_memory_limit


@pytest.mark.parametrize(
    ("cgroup_membership", "limit_files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000"}, 5000),
        ("0::/", {"memory.max": "7000"}, 7000),
        ("4:memory:/docker/x\n3:cpu:/", {"memory/memory.limit_in_bytes": "9000"}, 9000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
    ],
)
def test_memory_limit_follows_cgroups(tmp_path, cgroup_membership, limit_files, expected):
    for relative_path, content in (limit_files | {"cgroup": cgroup_membership}).items():
        (tmp_path / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / relative_path).write_text(content + "\n")
    limit = get_memory_limit(tmp_path / "cgroup", tmp_path)
    assert limit == (expected or psutil.virtual_memory().total)

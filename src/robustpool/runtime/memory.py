"""The memory that this process and its children may use."""

from pathlib import Path

import psutil

# By the controller that /proc/self/cgroup names: version 2 has none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_memory_limit(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> int:
    """In bytes: the machine's memory, or the lowest limit of this cgroup and its ancestors."""
    limits = [int(psutil.virtual_memory().total)]
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            relative = Path(group.lstrip("/"))
            for ancestor in (relative, *relative.parents):
                path = mount / controller / ancestor / _LIMIT_FILES[controller]
                if path.is_file() and (limit := path.read_text().strip()) != "max":
                    limits.append(int(limit))
    return min(limits)

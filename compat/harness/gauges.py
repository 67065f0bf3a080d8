"""Readings taken while a check runs. They show when a failure was the machine's."""

from __future__ import annotations

import os
import re
from contextlib import suppress

_FULL_BYTES = 1 << 20


def is_full(path: str) -> bool:
    try:
        status = os.statvfs(path)
    except OSError:
        return False
    if not status.f_blocks or status.f_flag & os.ST_RDONLY:
        return False
    free = status.f_bavail * status.f_frsize
    is_small = status.f_blocks * status.f_frsize < 16 * _FULL_BYTES
    return free < (_FULL_BYTES // 16 if is_small else _FULL_BYTES) or (
        status.f_files > 0 and not status.f_favail
    )


def _memory_counters() -> list[str]:
    files = ["/proc/vmstat", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
    with suppress(OSError), open("/proc/self/cgroup") as groups:
        for line in groups:
            _, controllers, path = line.strip().split(":", 2)
            if not controllers:
                files.append(f"/sys/fs/cgroup{path}/memory.events")
            elif "memory" in controllers.split(","):
                files.append(f"/sys/fs/cgroup/memory{path}/memory.oom_control")
    return files


def oom_kills() -> int:
    """Return a count that rises whenever the kernel kills for memory, in this cgroup or on the machine."""
    total = 0
    for name in _memory_counters():
        with suppress(OSError), open(name) as file:
            total += sum(map(int, re.findall(r"^oom_kill (\d+)", file.read(), re.MULTILINE)))
    return total

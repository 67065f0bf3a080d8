"""How many cores and how much memory and disk this process may really use."""

import math
import os
import platform
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

PROC = Path("/proc")

# The limit, the usage, and the counters of page cache, which the kernel gives up before it kills anything.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def cores(proc: Path = PROC) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu", proc):
        version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        if quota := re.fullmatch(r"(\d+) ([1-9]\d*)", _read(group / "cpu.max") or version_1):
            count = min(count, math.ceil(int(quota[1]) / int(quota[2])))
    return max(1, count)


def memory(proc: Path = PROC) -> int:
    """Return the bytes that can be taken now, within the limit of this cgroup and of each one above it."""
    available = psutil.virtual_memory().available
    for group in _cgroups("memory", proc):
        for limit_file, usage_file, cache_counters in _MEMORY_FILES:
            limit, usage = _read(group / limit_file), _read(group / usage_file)
            if limit.isdigit() and usage.isdigit():
                counters = dict(re.findall(r"(\w+) (\d+)", _read(group / "memory.stat")))
                cache = sum(int(counters.get(name, 0)) for name in cache_counters)
                available = min(available, int(limit) - max(0, int(usage) - cache))
    return max(0, available)


def disk(path: Path) -> int:
    """Return the free bytes where `path` is, or would be."""
    path = path.absolute()
    return shutil.disk_usage(next(place for place in (path, *path.parents) if os.path.exists(place))).free


def shm() -> int:
    return disk(Path("/dev/shm")) if os.path.isdir("/dev/shm") else 0


def processor(proc: Path = PROC) -> str:
    # Arm kernels give a part number in place of a name.
    found = re.search(r"^(model name|CPU part)\s*: (.+)", _read(proc / "cpuinfo"), re.MULTILINE)
    if not found:
        return platform.machine()
    name = " ".join(found[2].split())
    return name if found[1] == "model name" else f"{platform.machine()} part {name}"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _cgroups(controller: str, proc: Path) -> Iterator[Path]:
    """List the folders of this process's cgroup and its ancestors, in both versions of the hierarchy."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)", _read(proc / "self/cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)", _read(proc / "self/mountinfo"), re.MULTILINE
    )
    for root, mount, kind, options in mounts:
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # In a container the mount's root is the container's own cgroup.
            inner = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else PurePosixPath()
            yield from (Path(mount, part) for part in (inner, *inner.parents))

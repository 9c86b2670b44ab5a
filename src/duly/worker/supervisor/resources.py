"""Measures the cores and the memory that are left for more worker processes, on the machine and in its cgroups."""

import os
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path, PurePosixPath
from time import monotonic
from typing import Final

_ROOT: Path = Path("/")
_MEMORY_FILES: Final = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
"""For cgroup versions 2 and 1: the file with the limit, and the field with the use that cannot be reclaimed."""


class CpuMeter:
    """Measures the idle time on the cores that this process may use, within its container's quota."""

    def __init__(self) -> None:
        self._at, self._idle, self._quotas = monotonic(), _idle_seconds(), _cpu_quotas()

    def spare(self) -> float:
        """Return how many cores were spare, on average, since the last call."""
        at, idle, quotas = monotonic(), _idle_seconds(), _cpu_quotas()
        elapsed = at - self._at
        spares = [(idle - self._idle) / elapsed]
        for group in quotas.keys() & self._quotas.keys():
            cores, used = quotas[group]
            spares.append(cores - (used - self._quotas[group][1]) / elapsed)
        self._at, self._idle, self._quotas = at, idle, quotas
        return max(0.0, min(spares))


def allowed_cores() -> int:
    """Return how many cores this process may use, by its affinity and its quotas. Part of a core counts as one."""
    return min([len(_own_cores()), *(ceil(cores) for cores, _ in _cpu_quotas().values())])


def free_memory() -> int:
    """Return how many more bytes this process and its children may use."""
    import psutil  # type: ignore[import-untyped,unused-ignore]  # it is slow to load, so the first child starts first

    free = [int(psutil.virtual_memory().available)]
    for controller, (limit, used) in _MEMORY_FILES.items():
        for folder in _cgroups(controller):
            with suppress(OSError, ValueError, KeyError):  # it has no such file, or its limit is "max"
                free.append(int((folder / limit).read_text()) - _field(folder / "memory.stat", used))
    return min(free)


def _cpu_quotas() -> dict[Path, tuple[float, float]]:
    """Return, for each cgroup that limits this process, its quota in cores and the CPU seconds that it has used."""
    quotas = {}
    for folder in _cgroups(""):
        with suppress(OSError, ValueError, KeyError):  # it has no such file, or its quota is "max"
            quota, period = map(int, (folder / "cpu.max").read_text().split())
            quotas[folder] = quota / period, _field(folder / "cpu.stat", "usage_usec") / 1e6
    for folder, usage in zip(_cgroups("cpu"), _cgroups("cpuacct"), strict=False):
        with suppress(OSError, ValueError):
            quota, period = (int((folder / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period"))
            if quota > 0:
                quotas[folder] = quota / period, int((usage / "cpuacct.usage").read_text()) / 1e9
    return quotas


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of its ancestors, since a container may see its own as the root.

    `controller` is one of cgroup version 1, or "" for version 2.
    """
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                yield from (_ROOT / "sys/fs/cgroup" / controller / each for each in (group, *group.parents))


def _field(file: Path, name: str) -> int:
    return int(dict(map(str.split, file.read_text().splitlines()))[name])


def _own_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _idle_seconds() -> float:
    import psutil

    cores, mine = psutil.cpu_times(percpu=True), _own_cores()
    if max(mine) < len(cores):  # the list leaves out cores that are offline, so its indexes can fall short
        cores = [cores[index] for index in mine]
    return float(sum(core.idle + getattr(core, "iowait", 0) for core in cores))  # only Linux has iowait

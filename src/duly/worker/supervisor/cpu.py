"""Measures spare CPU, which decides whether another worker process would help."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from time import monotonic

import psutil  # type: ignore[import-untyped]


class CpuMeter:
    """Measures the idle time on the cores that this process may use, within its container's quota."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._at, self._idle, self._quotas = monotonic(), _idle_seconds(), self._read_quotas()

    def spare(self) -> float:
        """Return how many cores were spare, on average, since the last call."""
        at, idle, quotas = monotonic(), _idle_seconds(), self._read_quotas()
        elapsed = at - self._at
        spares = [(idle - self._idle) / elapsed]
        for group in quotas.keys() & self._quotas.keys():
            cores, used = quotas[group]
            spares.append(cores - (used - self._quotas[group][1]) / elapsed)
        self._at, self._idle, self._quotas = at, idle, quotas
        return max(0.0, min(spares))

    def _read_quotas(self) -> dict[Path, tuple[float, float]]:
        """Return, for each cgroup that limits this process, its quota in cores and the CPU seconds that it has used."""
        mount, quotas = self._root / "sys/fs/cgroup", {}
        for group in self._groups(""):  # cgroup version 2
            with suppress(OSError, ValueError):  # it has no such file, or its quota is "max"
                quota, period = map(int, (mount / group / "cpu.max").read_text().split())
                stat = dict(map(str.split, (mount / group / "cpu.stat").read_text().splitlines()))
                quotas[mount / group] = quota / period, int(stat["usage_usec"]) / 1e6
        for group in self._groups("cpu"):  # cgroup version 1
            with suppress(OSError, ValueError):
                folder = mount / "cpu" / group
                quota, period = (int((folder / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period"))
                if quota > 0:
                    used = int((mount / "cpuacct" / group / "cpuacct.usage").read_text()) / 1e9
                    quotas[folder] = quota / period, used
        return quotas

    def _groups(self, controller: str) -> Iterator[PurePosixPath]:
        """Yield this process's cgroup and all its ancestors, since a container may see its own group as the root."""
        with suppress(OSError):
            for line in (self._root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if controller in controllers.split(","):
                    group = PurePosixPath(path.lstrip("/"))
                    yield from (group, *group.parents)


def _idle_seconds() -> float:
    cores = psutil.cpu_times(percpu=True)
    # Only Linux has affinity and iowait. The list leaves out cores that are offline, so its indexes can fall short.
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    if max(mine) < len(cores):
        cores = [cores[index] for index in mine]
    return float(sum(core.idle + getattr(core, "iowait", 0) for core in cores))

"""Keeps the right number of worker processes running."""

import signal
import threading
from math import inf
from time import monotonic
from typing import Final

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.client.tasks.naming import module_name
from duly.model.errors import DulyError, StoreError
from duly.runtime.threads import Wakeup, start_thread
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.leases import heartbeat_interval
from duly.worker.settings import Settings
from duly.worker.supervisor.child_leases import recover_jobs_of, renew_child_lease
from duly.worker.supervisor.child_process import ChildProcess
from duly.worker.supervisor.held_gil import KillReason
from duly.worker.supervisor.process_limits import MemoryLimit, ProcessLimits, in_megabytes
from duly.worker.supervisor.protocol import TIME_TO_EXIT, ChildConfig
from duly.worker.supervisor.resources import CpuMeter
from duly.worker.supervisor.scaling import TICK, Load, Scaler, backlog

_ONE: Final = ProcessLimits()
_SHORTEST_LIFE: Final = 0.2  # a child that ends sooner is restarted after a growing pause
_LONGEST_PAUSE: Final = 10.0
_PAUSE_AFTER_FAILED_GROWTH: Final = 60.0
_CHECKS_TO_REPORT_FROZEN: Final = 3  # after Ctrl-Z, a child resumes a moment later than its supervisor


class Supervisor:
    """Runs workers as child processes, and replaces any that crashes, gets stuck or reaches a limit.

    Each child is watched by a thread of its own. If their number may vary, another thread scales it. The thread
    that calls `run` only passes on requests to stop or suspend.
    """

    def __init__(
        self, core: Core, target: str, environment: LaunchEnvironment, settings: Settings, limits: ProcessLimits = _ONE
    ) -> None:
        self._core = core
        self._target = target
        self._environment = environment
        self._settings = settings
        self._limits = limits
        self._memory_limit = MemoryLimit(limits.max_memory) if limits.max_memory else None
        self._wakeup = Wakeup()
        self._lock = threading.RLock()
        self._children: set[ChildProcess] = set()
        self._child_threads = 0
        self._stopping = threading.Event()
        self._deadline: float | None = None
        self._has_worked = False  # until some child has loaded the app, a child's failure ends the supervisor
        self._grow_at = 0.0
        self._must_suspend = False
        self._failure: DulyError | None = None

    def stop(self, grace: float | None = None) -> None:
        """Ask every child to stop within `grace` seconds. Safe from any thread, and from a signal handler."""
        deadline = monotonic() + (self._settings.grace if grace is None else grace)
        if self._deadline is None or deadline < self._deadline - 0.1:
            self._deadline = deadline
            self._wakeup.set()

    def suspend(self) -> None:
        """Suspend this process and its children, which Ctrl-Z does not reach. Safe from a signal handler."""
        self._must_suspend = True
        self._wakeup.set()

    def run(self) -> None:
        """Supervise until every child has ended. Raises `DulyError` if no child could start."""
        for _ in range(self._limits.min_processes):
            self._add_child()
        scaler = start_thread("scaler", self._scale) if self._limits.can_scale else None
        sent_deadline = None
        while self._child_threads:
            if self._must_suspend:
                self._suspend()
            if (deadline := self._deadline) is None:
                self._wakeup.wait(1)  # a signal that lands on another thread does not end the wait
                continue
            with self._lock:
                self._stopping.set()
                children = list(self._children)
            for child in children:
                if deadline != sent_deadline:
                    child.stop(max(deadline - monotonic(), 0))
                if monotonic() > deadline + TIME_TO_EXIT:
                    child.kill(KillReason())
            sent_deadline = deadline
            self._wakeup.wait(0.1)
        self._stopping.set()
        if scaler:
            scaler.join()
        if self._failure:
            raise self._failure

    def _suspend(self) -> None:
        with self._lock:
            for child in self._children:
                child.suspend()
            signal.raise_signal(signal.SIGSTOP)
            self._must_suspend = False
            for child in self._children:
                child.resume()

    def _add_child(self, predecessor: ChildProcess | None = None, is_trial: bool = False) -> None:
        """Start a thread that keeps one more child running. `predecessor` is retired once that child has loaded.

        With `is_trial`, the thread gives up if the child cannot load. The app may not work in two processes.
        """
        with self._lock:
            self._child_threads += 1
        start_thread("minder", lambda: self._keep_one_running(predecessor, is_trial))

    def _keep_one_running(self, predecessor: ChildProcess | None, is_trial: bool) -> None:
        pause = 0.0
        try:
            while not self._stopping.wait(pause) and (child := self._spawn()):
                try:
                    code = self._supervise(child, predecessor)
                finally:
                    with self._lock:
                        self._children.discard(child)
                    child.close()
                self._has_worked |= child.has_loaded
                recover_jobs_of(self._core, child, self._stopping)
                is_spent = "spent" in child.notices
                is_burst_over = self._settings.burst and "finished" in child.notices and not is_spent
                if child.is_leaving or self._deadline is not None or is_burst_over:
                    return
                if not self._has_worked:
                    raise DulyError(f"a worker process could not start (exit code {code}); its error is above.")
                if is_trial := is_trial and not child.has_loaded:
                    self._grow_at = monotonic() + _PAUSE_AFTER_FAILED_GROWTH
                    log.error("an added process could not start. If the app allows only one, use --processes 1")
                    return
                if code or not is_spent:
                    log.error("worker %s ended with exit code %d; starting another", child.info.id, code)
                healthy = is_spent or (child.has_loaded and monotonic() - child.began > _SHORTEST_LIFE)
                pause = 0.0 if healthy else min(pause * 2 or 0.05, _LONGEST_PAUSE)
        except BaseException as error:  # whatever ends this thread must not look like a clean stop
            self._failure = _as_failure(error)
            self.stop()
        finally:
            with self._lock:
                self._child_threads -= 1
            self._wakeup.set()

    def _spawn(self) -> ChildProcess | None:
        """Start a child, or return None when stopping. While others are working, a lack of resources is waited out."""
        while True:
            with self._lock:
                if self._stopping.is_set():
                    return None
                try:
                    child = ChildProcess(self._environment, self._settings)
                except OSError as error:
                    if not (self._has_worked and self._children):
                        raise
                    log.error("cannot start a process (%s); trying again in %d s", error, _LONGEST_PAUSE)
                else:
                    child.send(self._config_for(child))
                    self._children.add(child)
                    return child
            self._stopping.wait(_LONGEST_PAUSE)

    def _config_for(self, child: ChildProcess) -> ChildConfig:
        core, limits = self._core, self._limits
        is_measured = (limits.can_scale and not limits.is_auto) or limits.max_memory
        return ChildConfig(
            target=self._target,
            modules=list(dict.fromkeys(module_name(task.function) for task in core.tasks.values())),
            path=self._environment.import_path(),
            url=core.client.url,
            namespace=core.client.namespace,
            folder=core.client.folder,
            settings=self._settings,
            info=child.info,
            log_level=log.getEffectiveLevel(),
            status_interval=min(heartbeat_interval(core.lease), TICK if is_measured else inf),
            max_memory=limits.max_memory,
            is_first=not self._has_worked,
        )

    def _supervise(self, child: ChildProcess, predecessor: ChildProcess | None) -> int:
        """Watch a child until it ends, and return its exit code."""
        interval = heartbeat_interval(self._core.lease)
        renew_at, frozen_checks = monotonic() + interval, 0
        while (code := child.wait(max(renew_at - monotonic(), 0))) is None:
            if predecessor and child.has_loaded:
                predecessor.retire()
                predecessor = None
            if "retiring" in child.notices or ("spent" in child.notices and self._may_retire(child)):
                self._replace(child)
            elif self._memory_limit and child.has_loaded:
                self._check_memory(child, self._memory_limit)
            if monotonic() >= renew_at:
                renew_child_lease(self._core, child)
                renew_at = monotonic() + interval
                frozen_checks = frozen_checks + 1 if child.is_frozen else 0
                if frozen_checks == _CHECKS_TO_REPORT_FROZEN:
                    log.warning("process %d is suspended, and runs no jobs until it gets SIGCONT", child.info.pid)
        return code

    def _replace(self, child: ChildProcess) -> None:
        with self._lock:
            if not child.is_leaving:
                child.is_leaving = self._has_worked = True
                self._add_child(child)

    def _may_retire(self, child: ChildProcess) -> bool:
        """Whether the child may be retired now.

        Long jobs can keep retired ones for hours, so their number is bounded.
        """
        leaving = sum(each.is_leaving for each in list(self._children))
        return not child.is_leaving and leaving < self._limits.max_processes and self._deadline is None

    def _check_memory(self, child: ChildProcess, memory_limit: MemoryLimit) -> None:
        with self._lock:
            if not (size := self._may_retire(child) and memory_limit.excess(child.info.pid, child.began)):
                return
            sizes = in_megabytes(size), in_megabytes(memory_limit.limit)
            log.warning("worker %s has grown to %s, over --max-memory %s; replacing it", child.info.id, *sizes)
            self._replace(child)
        self._core.events.emit("worker.outgrown", worker=child.info.id, memory=size, limit=memory_limit.limit)

    def _scale(self) -> None:
        scaler, cpu = Scaler(self._limits, self._settings.concurrency), CpuMeter()
        while not self._stopping.wait(scaler.interval):
            if not (children := self._steady_children()):
                scaler.reset()
                continue
            load, waiting, spare = _load_of(children), 0, 0.0
            if scaler.needs_backlog(load):
                try:
                    waiting, spare = self._core.client.run(backlog(self._core, self._settings.queues)), cpu.spare()
                except StoreError:  # the children report outages
                    scaler.reset()
                    continue
            wanted = scaler.decide(monotonic(), load, waiting, spare)
            if wanted != len(children) and (count := self._resize(children, wanted, waiting)) != len(children):
                self._core.events.emit("worker.scaled", processes=count, previous=len(children), backlog=waiting)

    def _steady_children(self) -> list[ChildProcess]:
        """Return the children that are not leaving, or none at all while one is starting or has just ended."""
        with self._lock:
            staying = [child for child in self._children if not child.is_leaving]
            is_steady = len(self._children) == self._child_threads and all(child.has_loaded for child in staying)
            return staying if is_steady else []

    def _resize(self, children: list[ChildProcess], wanted: int, waiting: int) -> int:
        """Add or retire children until there are `wanted`, as far as that is possible. Return how many there are."""
        count = len(children)
        if wanted > count and self._limits.is_auto:
            wanted = max(count, min(wanted, self._limits.fitting([child.info.pid for child in children])))
        with self._lock:
            if self._deadline is not None or set(children) != set(self._steady_children()):
                return count
            if wanted > count and monotonic() >= self._grow_at:
                log.info("%d jobs are waiting; going up to %d processes", waiting, wanted)
                self._has_worked = True
                for _ in range(wanted - count):
                    self._add_child(is_trial=True)
                return wanted
            for child in sorted(children, key=lambda child: (child.status.jobs, child.began)):
                if count > wanted and self._may_retire(child):
                    count -= 1
                    log.info("retiring worker %s; going down to %d processes", child.info.id, count)
                    child.is_leaving = True
                    child.retire()
            return count


def _load_of(children: list[ChildProcess]) -> Load:
    cpu, jobs = sum(child.cpu_use() for child in children), sum(child.status.jobs for child in children)
    return Load(len(children), cpu, jobs, any(child.status.is_throttled for child in children))


def _as_failure(error: BaseException) -> DulyError:
    if isinstance(error, DulyError):
        return error
    if isinstance(error, OSError):
        return DulyError(f"cannot start a process: {error}.")
    return DulyError(f"the supervisor failed with {locate(error)}.")

"""A worker's life: start, cycle until told to stop, finish what it can, and hand back the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import ExitStack
from time import monotonic
from typing import Final

from duly.client.core import Core
from duly.client.extend.events import log
from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.runtime.gevent_support import refusing_patches
from duly.runtime.gil import local_workers
from duly.runtime.procedures import write
from duly.store.listener_thread import ListenerThread
from duly.worker.engine import Engine
from duly.worker.execution import debugger
from duly.worker.execution.lifespans import Lifespans
from duly.worker.execution.slots import Slots
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.launch.streams import flush_each_line, open_missing_streams
from duly.worker.leases import WorkerInfo, lease_removal, new_worker
from duly.worker.maintenance.seal import refuse_if_sealed
from duly.worker.maintenance.stuck_handlers import hold_until_ended
from duly.worker.maintenance.stuck_workers import stuck_after, stuck_record
from duly.worker.mode import LIVE
from duly.worker.run import Run
from duly.worker.settings import Settings
from duly.worker.supervisor.isolation import IsolatedWorkers
from duly.worker.timeouts.interrupts import stop

_FOREVER: Final = float("inf")
_TIME_TO_UNWIND: Final = 1.0
_TIME_TO_HAND_BACK: Final = 2.0
_TIME_FOR_HOOK: Final = 10.0
_BURST_POLL: Final = 0.05


class _StoppedEarly(BaseException):
    """The worker was stopped while a lifespan was starting."""


class Worker:
    """`retire` asks a supervisor for a replacement; without one, a thread that ignores its timeout is waited for."""

    def __init__(
        self,
        core: Core,
        settings: Settings,
        loop: asyncio.AbstractEventLoop | None = None,
        info: WorkerInfo | None = None,
        retire: Callable[[], None] | None = None,
        target: str | None = None,
        environment: LaunchEnvironment | None = None,
    ) -> None:
        self.info = info or new_worker(settings.queues, settings.concurrency)
        self._core = core
        self._settings = settings
        self._retire = retire
        self._engine = Engine(core, settings, self.info, self._should_retry, LIVE)
        self._engine.slots = self._slots = Slots(self._engine.claimed_jobs, settings.concurrency, loop, self._stuck)
        self._isolation = IsolatedWorkers(
            core, settings, target, environment or LaunchEnvironment(), self._engine.wakeup.set, self._in_process
        )
        self._asked_to_stop = False
        self._interrupted = False
        self._deadline = _FOREVER
        self._unwind = _TIME_TO_UNWIND
        self._active_at = monotonic()
        self.has_cut_jobs_short = False

    @property
    def claimed_count(self) -> int:
        return len(self._engine.claimed_jobs.runs)

    @property
    def is_throttled(self) -> bool:
        return self._core.ports.throttle is not None and self._core.ports.throttle(self._engine.lanes.queues) < 1

    @property
    def stalled_for(self) -> float:
        """Seconds since this worker's thread last went round, or tried to reach the store. Normally under a beat."""
        return monotonic() - self._active_at

    def stop(self, grace: float | None = None) -> None:
        """Take nothing new, and stop within `grace`. Safe from any thread, and from a signal handler."""
        grace = self._settings.grace if grace is None else grace
        if self._asked_to_stop and not grace:
            self._unwind = _TIME_TO_UNWIND / 10
        self._deadline = min(self._deadline, monotonic() + grace)
        self._asked_to_stop = self._engine.claimed_jobs.is_stopping = True
        self._engine.wakeup.set()

    def run(self, started: Callable[[], None] = lambda: None, prepared: Callable[[], None] = lambda: None) -> None:
        """Work on this thread until stopped.

        `prepared` is called once the lifespans have begun, and then `started`, once the store has answered.
        """
        engine = self._engine
        open_missing_streams()
        flush_each_line()
        debugger.install()
        with ExitStack() as stack:
            stack.enter_context(refusing_patches())
            stack.callback(self._slots.close)
            try:
                stack.enter_context(Lifespans(self._core.hooks.lifespans, self._on_loop))
            except _StoppedEarly:
                return
            finally:
                for close in (engine.reporter.close, engine.session.close, self._abandon):
                    stack.callback(close)
            stack.enter_context(local_workers.registered(self._has_jobs_to_run))
            self._active_at = monotonic()
            prepared()
            try:
                engine.session.start(refuse_if_sealed())
                engine.session.deliver(engine.session.exchange(None)[1])
                self._step()
                stack.callback(ListenerThread(self._core.client.store, "work", engine.on_notifications).stop)
                log.info("worker %s is serving %s", self.info.id, self._core.client.store.description)
                engine.reporter.emit("worker.started", worker=self.info.id)
                started()
                self._serve()
                self._wind_down()
            except StoreError:
                if not self._asked_to_stop:
                    raise
                log.error("worker %s stopped without reaching the store; its jobs will run again", self.info.id)
            else:
                log.info("worker %s has stopped", self.info.id)
            engine.reporter.emit("worker.stopped", worker=self.info.id)

    def _has_jobs_to_run(self) -> bool:
        claimed_jobs = self._engine.claimed_jobs
        return len(claimed_jobs.runs) > len(claimed_jobs.finished) or bool(claimed_jobs.lost or claimed_jobs.overdue)

    def _on_loop(self, hook: Awaitable[object]) -> None:
        """A start-up gives way to a stop. A shut-down has a time limit, as a handler may be blocking the loop."""
        future, began, ending = self._slots.loop.submit(hook), monotonic(), self._interrupted
        while not wait([future], _BURST_POLL).done:
            if ending and monotonic() > began + _TIME_FOR_HOOK:
                future.cancel()
                raise TimeoutError
            if not ending and self._asked_to_stop:
                future.cancel()
                self._interrupt()
                raise _StoppedEarly
        future.result()

    def _in_process(self, settings: Settings) -> "Worker":
        """It shares this worker's loop, and so its lifespans."""
        return Worker(self._core, settings, self._slots.loop.get())

    def _serve(self) -> None:
        engine, settings = self._engine, self._settings
        while not self._asked_to_stop:
            if self._step():
                pass
            elif not settings.burst or engine.claimed_jobs.runs:
                engine.wait()
            else:
                isolating = self._isolation.is_busy
                if engine.is_drained():
                    elsewhere = engine.maintenance.running or engine.finder.has_jobs_to_isolate or isolating
                    if settings.alone or not elsewhere:
                        return
                if not engine.claimed_jobs.runs:
                    engine.wait(monotonic() + _BURST_POLL)
            if engine.finder.has_jobs_to_isolate:
                engine.finder.has_jobs_to_isolate = False
                self._isolation.add_process()

    def _step(self) -> bool:
        engine, lease = self._engine, self._core.lease
        self._active_at = monotonic()
        if engine.maintenance.begin_if_due() and self._slots.loop_blocked_for > stuck_after(lease):
            engine.session.start(write(stuck_record(self.info.id, "its event loop is blocked", lease)))
        return engine.step()

    def _wind_down(self) -> None:
        engine, claimed_jobs = self._engine, self._engine.claimed_jobs
        claimed_jobs.is_stopping = True
        log.info("worker %s is stopping, with %d jobs in hand", self.info.id, len(claimed_jobs.runs))
        self._work_until(lambda: self._deadline)
        self._deadline = min(self._deadline, monotonic())
        self._interrupt()
        self._work_until(lambda: self._deadline + self._unwind)
        engine.session.start(claimed_jobs.store_outcomes(claimed_jobs.take_finished()))
        for run in claimed_jobs.runs.values():  # a handler may have ended with its outcome still unwritten
            run.stop = run.stop or "shutdown"
        # The job of a stuck handler stays held. A supervisor takes it back once this process has ended.
        engine.session.start(
            claimed_jobs.store_outcomes([run for run in claimed_jobs.runs.values() if not run.overdue])
        )
        if not (stuck := list(claimed_jobs.runs.values())):
            engine.session.start(write(lease_removal(self.info.id)))
        while not engine.session.is_clear and monotonic() < self._deadline + self._unwind + _TIME_TO_HAND_BACK:
            engine.step() or engine.wakeup.wait(_BURST_POLL)
        if stuck and not self._retire:
            hold_until_ended(self._core, self.info, stuck)

    def _work_until(self, deadline: Callable[[], float]) -> None:
        """Or until nothing is left but handlers that are stuck."""
        claimed_jobs = self._engine.claimed_jobs
        while monotonic() < deadline():
            self._isolation.stop(self._deadline - monotonic())
            if not self._step():
                if all(run.overdue for run in claimed_jobs.runs.values()) and not self._isolation.is_busy:
                    return
                if self._deadline == _FOREVER and claimed_jobs.overdue and claimed_jobs.is_only_waiting:
                    self.stop()  # they may be waiting for a stuck job, whose retry waits for this process to end
                self._engine.wait(deadline())

    def _abandon(self) -> None:
        self._engine.claimed_jobs.is_stopping = True
        self._interrupt()
        self._isolation.close()

    def _interrupt(self) -> None:
        """Only once, so that a handler which is cleaning up is left to it."""
        if not self._interrupted:
            self._interrupted = True
            for run in list(self._engine.claimed_jobs.runs.values()):
                self.has_cut_jobs_short |= bool(run.started and not run.ended)
                stop(run, "shutdown")

    def _should_retry(self, error: StoreError) -> bool:
        """Wait for a store for ever, unless the very first answer is a refusal, or the time to stop has passed."""
        engine = self._engine
        if not engine.store_health.has_answered and not isinstance(error, StoreUnavailable | StoreFull):
            return False
        engine.store_health.note_failure(error)
        self._active_at = monotonic()
        if self._asked_to_stop:
            self._isolation.stop(self._deadline - monotonic())
        if monotonic() >= self._deadline:
            self._interrupt()
        if self._asked_to_stop and not engine.claimed_jobs.runs and not engine.claimed_jobs.storing:
            return False
        return monotonic() < self._deadline + self._unwind + _TIME_TO_HAND_BACK

    def _stuck(self, run: Run) -> None:
        """Its neighbours may finish in their own time, unless it is their event loop that is stuck."""
        if self._retire and not run.ended:
            log.error("job %s of %s will not stop, so worker %s is being replaced", run.id, run.task, self.info.id)
            if not self._asked_to_stop:
                self._retire()
            self.stop(None if run.definition.is_async else _FOREVER)

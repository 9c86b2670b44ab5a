"""A worker's main loop: start, take steps until told to stop, finish what there is time for, and hand back the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from itertools import count
from math import inf
from time import monotonic
from typing import Final, NoReturn, Protocol

from duly.client.core import Core
from duly.client.extend.events import log
from duly.model.errors import StoreError, StoreFull, StoreUnavailable
from duly.runtime.gevent_support import is_patched, refusing_patches
from duly.runtime.gil import local_workers
from duly.runtime.procedures import write
from duly.runtime.threads import Wakeup, start_thread
from duly.store.listener_thread import ListenerThread
from duly.worker.engine import Engine
from duly.worker.execution import debugger
from duly.worker.execution.lifespans import Lifespans
from duly.worker.execution.slots import Slots
from duly.worker.launch.environment import LaunchEnvironment
from duly.worker.launch.streams import flush_each_line, open_missing_streams
from duly.worker.leases import WorkerInfo, lease_removal, new_worker
from duly.worker.maintenance.recovery import hold_until_ended
from duly.worker.maintenance.seal import refuse_if_sealed
from duly.worker.maintenance.stuck_workers import stuck_after, stuck_record
from duly.worker.mode import LIVE
from duly.worker.run import Run
from duly.worker.settings import Settings
from duly.worker.supervisor.isolation import IsolatedWorkers
from duly.worker.supervisor.protocol import Notice
from duly.worker.timeouts.interrupts import stop
from duly.worker.timeouts.thread_interrupts import interrupt_blocked_main_thread

_TIME_TO_CLEAN_UP: Final = 1.0  # for interrupted handlers, after the grace
_TIME_TO_HAND_BACK: Final = 2.0  # for the last exchanges, after that
_TIME_FOR_LIFESPAN: Final = 10.0
_POLL_GAP: Final = 0.05


class _StoppedEarly(BaseException):
    """The worker was stopped while a lifespan was starting."""


class SupervisedProcess(Protocol):
    """The process of a worker that has a supervisor."""

    def send(self, message: Notice) -> None:
        """Tell the supervisor."""

    def abandon(self) -> NoReturn:
        """End the process from any thread, once the worker has stopped."""


class Worker:
    """Claims and runs jobs until it is stopped. The thread that calls `run` is the worker's thread.

    A supervisor can replace the `process`, which is the only way to end a handler that ignores its timeout. Without
    one, such a handler is waited for. `target` and `environment` say how to start a process for a job that must run
    alone.
    """

    def __init__(
        self,
        core: Core,
        settings: Settings,
        loop: asyncio.AbstractEventLoop | None = None,
        info: WorkerInfo | None = None,
        process: SupervisedProcess | None = None,
        target: str | None = None,
        environment: LaunchEnvironment | None = None,
    ) -> None:
        self.info = info or new_worker(settings.queues, settings.concurrency)
        self._core = core
        self._settings = settings
        self._process = process
        self._engine = Engine(core, settings, self.info, self._should_retry, LIVE)
        self._jobs = self._engine.claimed_jobs
        self._engine.slots = self._slots = Slots(self._jobs, settings.concurrency, loop, self._on_stuck_handler)
        environment, wake = environment or LaunchEnvironment(), self._engine.wakeup.set
        self._isolation = IsolatedWorkers(core, settings, target, environment, wake, self._worker_in_process)
        self._asked_to_stop = False
        self._has_interrupted = False
        self._deadline = inf  # by `monotonic`, when the grace ends and handlers are interrupted
        self._time_to_clean_up = _TIME_TO_CLEAN_UP
        self._active_at = monotonic()
        self.has_cut_jobs_short = False
        self._starts = count(1)
        self._is_spent = False  # it has started its last job, and not yet told the supervisor
        if settings.max_jobs:
            self._jobs.count_start = partial(self._count_start, settings.max_jobs)

    @property
    def claimed_count(self) -> int:
        return len(self._jobs.runs)

    @property
    def is_throttled(self) -> bool:
        return self._core.ports.throttle is not None and self._core.ports.throttle(self._engine.lanes.queues) < 1

    @property
    def stalled_for(self) -> float:
        """Seconds since the worker's thread last took a step or tried the store. Normally under a heartbeat."""
        return monotonic() - self._active_at

    def stop(self, grace: float | None = None) -> None:
        """Claim nothing more, and stop within `grace` seconds. Any thread or signal handler may call this."""
        grace = self._settings.grace if grace is None else grace
        if self._asked_to_stop and not grace:  # asked again, as by a second Ctrl-C
            self._time_to_clean_up = _TIME_TO_CLEAN_UP / 10
        self._deadline = min(self._deadline, monotonic() + grace)
        self._asked_to_stop = self._jobs.is_stopping = True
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
                stack.enter_context(Lifespans(self._core.hooks.lifespans, self._await_lifespan))
            except _StoppedEarly:
                return
            finally:
                for close in (engine.reporter.close, engine.session.close, self._stop_handlers):
                    stack.callback(close)
            stack.enter_context(local_workers.registered(self._has_jobs_to_run))
            self._active_at = monotonic()
            prepared()
            work = partial(self._work, stack, started)
            if self._process and self._settings.main_thread and self._settings.concurrency == 1 and not is_patched():
                self._lend_main_thread(work, self._process)
            else:
                work()

    def _work(self, stack: ExitStack, started: Callable[[], None]) -> None:
        engine = self._engine
        try:
            self._register()
            listener = ListenerThread(self._core.client.store, "work", engine.on_notifications, engine.waiter.name)
            stack.callback(listener.stop)
            log.info("worker %s is serving %s", self.info.id, self._core.client.store.description)
            engine.reporter.emit("worker.started", worker=self.info.id)
            started()
            self._serve()
            self._shut_down()
        except StoreError:
            if not self._asked_to_stop:
                raise
            log.error("worker %s stopped without reaching the store; its jobs will run again", self.info.id)
        else:
            log.info("worker %s has stopped", self.info.id)
        engine.reporter.emit("worker.stopped", worker=self.info.id)

    def _lend_main_thread(self, work: Callable[[], None], process: SupervisedProcess) -> None:
        """Run handlers on this thread, while another is the worker's thread."""
        ended, is_back, threads = Future[None](), Wakeup(), self._slots.threads

        def work_elsewhere() -> None:
            try:
                work()
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)
            self._stop_handlers()
            threads.close()
            if not is_back.wait(_TIME_TO_CLEAN_UP):  # a handler is stuck on the main thread
                process.abandon()

        interrupt_blocked_main_thread()
        threads.lend(lambda: start_thread("worker", work_elsewhere))
        is_back.set()
        ended.result()

    def _register(self) -> None:
        """Check that the store is not sealed, and take the first step, which writes this worker's lease."""
        session = self._engine.session
        session.start(refuse_if_sealed())
        session.deliver(session.exchange(None)[1])
        self._step()

    def _serve(self) -> None:
        """The main loop: take steps, and sleep while there is nothing to do."""
        engine = self._engine
        while not self._asked_to_stop:
            if not self._step():
                if not self._settings.burst or self._jobs.runs:
                    engine.wait()
                elif self._is_burst_over():
                    return
                elif not self._jobs.runs:
                    engine.wait(monotonic() + _POLL_GAP)
            if engine.finder.has_jobs_to_isolate:
                engine.finder.has_jobs_to_isolate = False
                self._isolation.add_process()

    def _step(self) -> bool:
        """Begin a heartbeat if one is due, and make an exchange. Return False if there was nothing to do."""
        engine, lease = self._engine, self._core.lease
        self._active_at = monotonic()
        if engine.maintenance.begin_if_due() and self._slots.loop_blocked_for > stuck_after(lease):
            engine.session.start(write(stuck_record(self.info.id, "its event loop is blocked", lease)))
        return engine.step()

    def _is_burst_over(self) -> bool:
        """Return whether nothing is due, and no job that is running elsewhere could come back to this worker."""
        engine, is_isolating = self._engine, self._isolation.is_busy
        if not engine.is_drained():
            return False
        return self._settings.alone or not (
            engine.maintenance.running or engine.finder.has_jobs_to_isolate or is_isolating
        )

    def _shut_down(self) -> None:
        """Let handlers finish within the grace, interrupt the rest, and hand their jobs back."""
        self._jobs.is_stopping = True
        log.info("worker %s is stopping, with %d jobs in hand", self.info.id, len(self._jobs.runs))
        self._work_until(lambda: self._deadline)
        self._deadline = min(self._deadline, monotonic())
        self._interrupt()
        self._work_until(lambda: self._deadline + self._time_to_clean_up)
        self._hand_back()

    def _work_until(self, deadline: Callable[[], float]) -> None:
        """Take steps until the deadline, which `stop` may move, or until only stuck handlers are left."""
        jobs = self._jobs
        while monotonic() < deadline():
            self._isolation.stop(self._deadline - monotonic())
            # A worker with one slot keeps its place until its last job ends, so that no more run at once than before.
            if self._is_spent and self._process and (self._settings.concurrency > 1 or jobs.is_only_waiting):
                self._is_spent = False
                self._process.send("spent")
            if not self._step():
                if all(run.overdue for run in jobs.runs.values()) and not self._isolation.is_busy:
                    return
                if self._deadline == inf and jobs.overdue and jobs.is_only_waiting:
                    self.stop()  # they may be waiting for a stuck job, whose retry waits for this process to end
                self._engine.wait(deadline())

    def _hand_back(self) -> None:
        """Store the last outcomes, return unfinished jobs to their queues, and give up the lease."""
        engine, jobs = self._engine, self._jobs
        engine.session.start(jobs.store_outcomes(jobs.take_finished()))
        for run in jobs.runs.values():  # a handler may have ended without having written its result to the run
            run.stop = run.stop or "shutdown"
        # The job of a stuck handler stays running. A supervisor recovers it once this process has ended.
        engine.session.start(jobs.store_outcomes([run for run in jobs.runs.values() if not run.overdue]))
        if not (stuck := list(jobs.runs.values())):
            engine.session.start(write(lease_removal(self.info.id)))
        while not engine.session.is_clear and self._has_time_left():
            if not engine.step():
                engine.wakeup.wait(_POLL_GAP)
        if stuck and not self._process:
            hold_until_ended(self._core, self.info, stuck)

    def _has_time_left(self) -> bool:
        return monotonic() < self._deadline + self._time_to_clean_up + _TIME_TO_HAND_BACK

    def _stop_handlers(self) -> None:
        """Make sure that no handler starts or goes on running, however `run` is ending."""
        self._jobs.is_stopping = True
        self._interrupt()
        self._isolation.close()

    def _interrupt(self) -> None:
        """Interrupt every handler. This happens only once, so that one which is cleaning up is left to do so."""
        if not self._has_interrupted:
            self._has_interrupted = True
            for run in list(self._jobs.runs.values()):
                self.has_cut_jobs_short |= bool(run.started and not run.ended)
                stop(run, "shutdown")

    # The worker's parts call the methods below.

    def _should_retry(self, error: StoreError) -> bool:
        """Return whether to repeat a failed exchange.

        A worker waits for its store for ever, unless the very first answer is a refusal, or it is time to stop.
        """
        health = self._engine.store_health
        if not health.has_answered and not isinstance(error, StoreUnavailable | StoreFull):
            return False
        health.note_failure(error)
        self._active_at = monotonic()
        if self._asked_to_stop:
            self._isolation.stop(self._deadline - monotonic())
        if monotonic() >= self._deadline:
            self._interrupt()
        if self._asked_to_stop and not self._jobs.runs and not self._jobs.storing:
            return False
        return self._has_time_left()

    def _count_start(self, most: int) -> bool:
        """Count a job that is about to start, and return whether it may. The last one that may stops the worker."""
        if (number := next(self._starts)) == most:
            self._is_spent = True
            self.stop(inf)
        return number <= most

    def _on_stuck_handler(self, run: Run) -> None:
        """Have this worker replaced. Other jobs may take as long as they need, unless their event loop is stuck."""
        if self._process and not run.ended:
            log.error("job %s of %s will not stop, so worker %s is being replaced", run.id, run.task, self.info.id)
            if not self._asked_to_stop or self._is_spent:
                self._process.send("retiring")
            self.stop(None if run.definition.is_async else inf)

    def _await_lifespan(self, hook: Awaitable[object]) -> None:
        """Run the start-up or the shut-down of an async lifespan on the event loop.

        A stop cancels a start-up. A shut-down has a time limit, because a handler may be blocking the loop.
        """
        future, began, is_shut_down = self._slots.loop.submit(hook), monotonic(), self._has_interrupted
        while not wait([future], _POLL_GAP).done:
            if is_shut_down and monotonic() > began + _TIME_FOR_LIFESPAN:
                future.cancel()
                raise TimeoutError
            if not is_shut_down and self._asked_to_stop:
                future.cancel()
                self._interrupt()
                raise _StoppedEarly
        future.result()

    def _has_jobs_to_run(self) -> bool:
        jobs = self._jobs
        return len(jobs.runs) > len(jobs.finished) or bool(jobs.lost or jobs.overdue)

    def _worker_in_process(self, settings: Settings) -> "Worker":
        """Make another worker that shares this one's event loop, and so its lifespans."""
        return Worker(self._core, settings, self._slots.loop.get())

"""Calls one job's handler, and leaves the outcome on its run."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from types import CoroutineType
from typing import Any

from duly.client import checks
from duly.client.error_text import why_unstorable
from duly.client.extend.middleware import around
from duly.client.retry import Snooze
from duly.client.tasks.current import current_job
from duly.runtime.gevent_support import forget_other_greenlets
from duly.runtime.procedures import run_blocking
from duly.runtime.threads import ForkAware, Wakeup
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.completion import failures
from duly.worker.execution.job_threads import track_threads
from duly.worker.launch.exiting import end_fork
from duly.worker.run import Programs, Run
from duly.worker.timeouts import timeout_table
from duly.worker.timeouts.programs import track_programs
from duly.worker.timeouts.thread_interrupts import Interrupted, absorb_interrupt
from duly.worker.timeouts.watchdog import Watchdog


class HandlerRunner(ForkAware):
    """Loads a job's arguments, calls its middleware and its handler, and notes the result or the failure on the run.

    Nothing that a handler raises gets past it. Call `run` or `arun` in a `contextvars` context of the job's own, and
    first store the job's start if `must_record_start` says so. `on_loop` awaits a coroutine for a `def` handler.
    """

    def __init__(
        self, claimed_jobs: ClaimedJobs, watchdog: Watchdog, on_loop: Callable[[Run, Awaitable[Any]], Future[Any]]
    ) -> None:
        self._claimed_jobs = claimed_jobs
        self._core = claimed_jobs.core
        self._hooks = claimed_jobs.core.hooks
        self._ports = claimed_jobs.core.ports
        self._clock = claimed_jobs.core.client.clock
        self._watchdog = watchdog
        self._on_loop = on_loop
        self._is_fork = False
        self.watch_forks()
        track_threads()
        track_programs()

    def after_fork(self, in_child: bool) -> None:
        self._is_fork |= in_child
        if in_child:
            forget_other_greenlets()

    def run(self, run: Run) -> None:
        """Run a `def` handler on the calling thread."""
        value = error = None
        try:
            if not self._begin(run):
                return
            try:
                run.runner = threading.get_ident()  # looked up each time, since gevent may replace it
                if run.stop is None or not run.cancelled:  # reading `cancelled` notes that the stop took effect
                    has_middleware = self._hooks.middleware or run.definition.middleware
                    value = run_blocking(self._through_middleware(run)) if has_middleware else self._call(run)
            finally:
                run.runner = None
        except BaseException as raised:
            error = raised
        if run.stop is not None:  # an interruption may be on its way, or may have cut the `finally` short
            try:
                run.runner = None
                absorb_interrupt()
            except Interrupted:
                pass
        self._end(run, value, error)
        if run.is_forced and run.programs and (ended := _end_programs(run.programs)):
            ended.result()

    async def arun(self, run: Run) -> None:
        """Run an `async def` handler in the calling task."""
        value = error = None
        try:
            if not self._begin(run):
                return
            run.runner = asyncio.current_task()
            if run.stop is None:
                if self._hooks.middleware or run.definition.middleware:
                    handler = self._through_middleware(run)
                else:
                    handler = run.definition.signature.call(run.arguments)
                value = await (timeout_table.table.follow(run, handler) if run.is_timed else handler)
        except BaseException as raised:
            error = raised
        run.runner = None
        self._end(run, value, error)
        if run.is_forced and run.programs and (ended := _end_programs(run.programs)):
            await asyncio.wrap_future(ended)

    def must_record_start(self, run: Run) -> bool:
        """Whether the job's start must be in the store before its handler runs. For most jobs the claim is enough."""
        notes = run.notes
        if run.is_start_recorded:
            return False
        if run.definition.fragile or notes.crashes or self._hooks.plans_every_start:
            return True
        return bool((notes.features or run.definition.options.extra) and self._hooks.for_start(run.definition, notes))

    def _begin(self, run: Run) -> bool:
        """Prepare a run, and return whether to call its handler. A run that has not `started` is handed back."""
        now, definition = self._clock(), run.definition
        if not self._claimed_jobs.may_start(run, now) or run.stop:
            return False
        if (count_start := self._claimed_jobs.count_start) and not count_start():
            return False
        run.started = now
        current_job.set(run)
        if reporter := self._ports.error_reporter():
            reporter.begin(run.row, run.attempt)
        if self._ports.tracer:
            run.end_span = self._ports.tracer.begin(run)
        try:
            body: bytes = run.row.body  # type: ignore[assignment]
            if run.notes.version != definition.version:
                body = definition.current_body(body, run.notes.version)
            run.arguments = definition.signature.load(body)
        except Exception as error:
            failures.reject_arguments(run, error, now)
            self._report_end(run)
            return False
        if (timeout := run.notes.timeout or definition.timeout) > 0:
            run.is_timed = True
            self._watchdog.watch(run, timeout)
        if self._core.events.observed:
            self._claimed_jobs.reporter.emit_for_job("job.started", run.row, attempt=run.attempt)
        return True

    def _end(self, run: Run, value: object, error: BaseException | None) -> None:
        """Note on the run how its handler ended: with a result, a snooze or a failure, or by being stopped."""
        if self._is_fork:
            end_fork(error)
        run.ended = self._clock()
        if run.is_timed:
            self._watchdog.forget(run)
        if run.stop is not None and (error is not None or run.definition.is_async):
            run.may_know_of_stop = True
        if (run.stop is not None and not run.has_returned) or not run.started:
            if run.stop == "timeout":
                run.failure = run.failure or failures.from_timeout(run, error)
        elif error is None:
            try:
                if value is not None or not run.definition.signature.result.takes_none:
                    run.result = run.stored_result(value)
            except BaseException as fault:
                run.result_error = why_unstorable(fault)
        elif isinstance(cause := failures.unwrapped(error), Snooze):
            try:
                self._pause_limits(run, error)
                run.snooze = cause.seconds_from(run.ended)
            except Exception as fault:
                run.failure = failures.from_error(run, fault)
        else:
            run.failure = failures.from_error(run, cause)
        if run.failure or run.end_span:
            self._report_end(run)

    def _pause_limits(self, run: Run, error: BaseException) -> None:
        if feedback := self._ports.limit_feedback:
            for limit, seconds in failures.limit_pauses(error, run.ended):
                feedback.pause(run, limit, seconds)

    def _report_end(self, run: Run) -> None:
        """Tell the error tracker and the tracer that a run has ended."""
        if run.failure and not run.overdue:
            failures.report_to_tracker(self._core, run.row, run.failure)
        if end_span := run.end_span:
            run.end_span = None  # it holds the run, and a cycle would wait for the collector
            end_span()

    def _call(self, run: Run) -> Any:
        value = run.definition.signature.call(run.arguments)
        return self._wait_for(run, value) if type(value) is CoroutineType else value  # a decorator hid an `async def`

    def _wait_for(self, run: Run, awaitable: Awaitable[Any]) -> Any:
        future = self._on_loop(run, awaitable)
        run.on_cancel(future.cancel)
        return future.result()

    async def _through_middleware(self, run: Run) -> Any:
        """Call the handler inside its middleware. For a `def` handler, this blocks instead of suspending."""
        has_begun, definition = False, run.definition

        async def handler() -> Any:
            """Check the lease, which may have lapsed during middleware. A worker that is only stopping goes on."""
            nonlocal has_begun
            if not has_begun and not self._claimed_jobs.may_start(run, self._clock(), even_if_stopping=True):
                run.stop = run.stop or "shutdown"
                raise Interrupted
            has_begun = True
            return await definition.signature.call(run.arguments) if definition.is_async else self._call(run)

        async def wait(step: object) -> Any:
            if isinstance(step, Awaitable):
                return await step if definition.is_async else self._wait_for(run, step)
            seconds = checks.duration("what middleware yields, unless it is nothing or an awaitable,", step)
            return await asyncio.sleep(seconds) if definition.is_async else _pause(run, seconds)

        return await around([*self._hooks.middleware, *definition.middleware], run, handler, wait)


def _end_programs(programs: Programs) -> Future[None] | None:
    """End the programs of a run that was forced to stop. The caller waits for them, so that no retry overlaps them."""
    programs.end()
    return programs.ended


def _pause(run: Run, seconds: float) -> Any:
    wakeup = Wakeup()
    run.on_cancel(wakeup.set)
    if wakeup.wait(seconds):
        raise Interrupted

"""Tracks which job each thread works for: a handler's own thread, and those that a handler hands work to."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial, wraps
from types import MethodType
from typing import Any, cast

from duly.client.tasks.acting_job import acting_job, works_for
from duly.worker.contention.thread_clocks import ThreadClock
from duly.worker.run import Run

_this_thread = threading.local()


class JobThread:
    """The contention monitor's record of the thread that made this object. `run` is the job that it works for now."""

    def __init__(self, run: Run | None = None) -> None:
        self.run = run
        self.clock = ThreadClock()


def acting_run() -> Run | None:
    """Return the run that the calling code works for."""
    return cast("Run | None", acting_job())


def is_abandoned_call(run: Run) -> bool:
    """Whether the calling code was given to a thread pool before `run` was forced to stop. Nothing interrupts it."""
    return run.is_forced and getattr(_this_thread, "is_before_stop", False)


def call_for(run: Run | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function on behalf of `run`, or of no job."""
    token = works_for.set(run)
    try:
        return function(*args, **kwargs)
    finally:
        works_for.reset(token)


@cache
def track_threads() -> None:
    """From now on, a thread that a job starts works for that job, and so does a call that it gives to a thread pool."""
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_for_job(thread: threading.Thread) -> None:
        if (run := acting_run()) and not thread.name.startswith("duly"):
            body = thread.run

            def run_for_job(thread: threading.Thread) -> None:
                vars(thread).pop("run", None)  # or the thread would hold the job in a cycle
                _work_for(run, body)

            vars(thread)["run"] = MethodType(run_for_job, thread)
        start(thread)

    @wraps(submit)
    def submit_for_job(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (run := acting_run()) is None or type(pool).__name__ == "InterpreterPoolExecutor":  # that one pickles
            return submit(pool, function, *args, **kwargs)
        is_before_stop = not run.is_forced

        def call() -> Any:
            _this_thread.is_before_stop = is_before_stop
            return _work_for(run, partial(function, *args, **kwargs))

        # A thread that the pool starts now will serve other jobs later.
        return cast("Future[Any]", call_for(None, submit, pool, call))

    threading.Thread.start = start_for_job  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_for_job  # type: ignore[method-assign, assignment]


def _work_for(run: Run, function: Callable[[], Any]) -> Any:
    thread, threads = JobThread(run), run.owner.threads
    threads.add(thread)
    try:
        return call_for(run, function)
    finally:
        threads.discard(thread)

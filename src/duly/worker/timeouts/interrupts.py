"""Stops a handler that is running."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.runtime.threads import start_thread
from duly.worker.run import Run, stop_lock
from duly.worker.run_state import StopReason
from duly.worker.timeouts.thread_interrupts import interrupt


def stop(run: Run, reason: StopReason) -> None:
    """Ask a run's handler to stop. Thread-safe.

    The handler's `on_cancel` callbacks are called, and an `async def` handler is cancelled. At a timeout or the end of
    the grace the stop is *forced*: a `def` handler is interrupted too, and the job's programs are ended.
    """
    is_forced = reason in ("timeout", "shutdown")
    with stop_lock:
        if run.ended:
            return
        is_first, run.stop = run.stop is None, run.stop or reason
        callbacks, run.callbacks, runner = run.callbacks, (), run.runner
        run.is_forced |= is_forced
        if is_forced and run.programs:
            run.programs.end()
        run.wake_waits()
    if runner is None or isinstance(runner, int):  # a thread's id, as opposed to an asyncio task
        if callbacks:
            start_thread("on-cancel", lambda: _run_callbacks(run, callbacks))
        if runner is not None and is_forced:
            interrupt(run, runner)
    elif is_first or is_forced:
        with suppress(RuntimeError):  # the loop has closed
            runner.get_loop().call_soon_threadsafe(_run_callbacks, run, (*callbacks, runner.cancel))


def _run_callbacks(run: Run, callbacks: Iterable[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except BaseException as error:
            log.error("an on_cancel callback of job %s raised %s", run.id, locate(error))

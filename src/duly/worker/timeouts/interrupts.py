"""Stops a handler that is running."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from duly.client.error_text import locate
from duly.client.extend.events import log
from duly.runtime.threads import start_thread
from duly.worker.run import Run, stop_lock
from duly.worker.run_state import StopReason
from duly.worker.timeouts.thread_interrupts import interrupt


def stop(run: Run, why: StopReason) -> None:
    """An async handler is cancelled, and a thread is told. If time is up, a thread is interrupted and programs end."""
    forced = why in ("timeout", "shutdown")
    with stop_lock:
        if run.ended:
            return
        first, run.stop = run.stop is None, run.stop or why
        callbacks, run.callbacks, runner = run.callbacks, (), run.runner
        run.is_forced |= forced
        if forced and run.programs:
            run.programs.end()
        run.wake_waits()
    if runner is None or isinstance(runner, int):
        if callbacks:
            start_thread("on-cancel", lambda: _call(run, callbacks))
        if runner is not None and forced:
            interrupt(run, runner)
    elif first or forced:
        with suppress(RuntimeError):  # the loop has closed
            runner.get_loop().call_soon_threadsafe(_call, run, (*callbacks, runner.cancel))


def _call(run: Run, callbacks: Iterable[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except BaseException as error:
            log.error("an on_cancel callback of job %s raised %s", run.id, locate(error))

"""Reports what happened to each job, in the log and as events. The text of a log line holds none of a job's data."""

import logging
import queue
import threading
from typing import Any, Final

from duly.client.error_text import locate
from duly.client.extend.events import ALREADY_REPORTED, Event, Events, log
from duly.client.extend.plan import Cause
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.runtime.threads import start_thread
from duly.worker.completion.stats import StatsBuffer
from duly.worker.launch.logs import keep_enabled
from duly.worker.run_state import AttemptFailure

_MOST_UNDELIVERED: Final = 10_000
_OUTCOMES: Final[dict[Cause, tuple[str, int, str]]] = {
    "done": ("job.done", logging.DEBUG, "is done"),
    "retry": ("job.retrying", logging.WARNING, "failed, and will be tried again"),
    "snooze": ("job.snoozed", logging.DEBUG, "is snoozing"),
    "dead": ("job.dead", logging.ERROR, "is dead"),
    "cancel": ("job.cancelled", logging.INFO, "is cancelled"),
    "remove": ("job.removed", logging.INFO, "is removed"),
    "interrupt": ("job.interrupted", logging.INFO, "was interrupted, and is ready again"),
    "park": ("job.parked", logging.WARNING, "is held for a worker that knows its task and version"),
}


class JobReporter:
    """Writes a worker's log lines about jobs, and emits its events.

    Unless `inline` is set, listeners run on a thread of their own, so that a slow one cannot cost the worker its lease.
    """

    def __init__(self, events: Events, inline: bool, stats: StatsBuffer | None = None) -> None:
        self._stats = stats
        self._events = events
        self._inline = inline
        self._undelivered: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    @property
    def wants_successes(self) -> bool:
        """Whether anyone would see the report of a job that is done."""
        return self._events.observed or log.isEnabledFor(logging.DEBUG)

    @property
    def is_behind(self) -> bool:
        """Whether so many events wait for their listeners that the worker should claim nothing."""
        return self._thread is not None and self._undelivered.qsize() > _MOST_UNDELIVERED

    def count_and_report(self, cause: Cause, job: Row, notes: Notes, failure: AttemptFailure | None = None) -> None:
        """Count and report the outcome of a job whose handler did not run here."""
        self.count(job.queue, job.task, cause)
        self.report(cause, job, notes, failure)

    def count(self, queue: str, task: str, cause: Cause) -> None:
        if self._stats:
            self._stats.count(queue, task, cause)

    def report(self, cause: Cause, job: Row, notes: Notes, failure: AttemptFailure | None = None) -> None:
        """Write the log line for an outcome, and emit its event."""
        name, level, text = _OUTCOMES[cause]
        data: dict[str, Any] = {"attempts": notes.attempts}
        if cause in ("retry", "dead") and notes.failures:
            last = notes.failures[-1]
            data |= {"reason": last.reason, "error": last.error}
            text += f": {last.reason} on attempt {last.attempt}" + (f", with {failure.where}" if failure else "")
        keep_enabled()
        if cause == "done" and notes.result_error:
            log_unstored_result(job.id, job.task)
        elif failure and cause in ("retry", "dead"):
            context = failure.context.copy()  # a stuck handler's report may still be running in the original
            context.run(_log_failure, level, (job.id, job.task, text), failure)
        else:
            log.log(level, "job %s of %s %s", job.id, job.task, text)
        self.emit_for_job(name, job, **data)

    def emit_for_job(self, name: str, job: Row, /, **data: Any) -> None:
        self.emit(name, id=job.id, task=job.task, queue=job.queue, **data)

    def emit(self, name: str, /, **data: Any) -> None:
        if not (self._events.observed and self._events.observers_of(name)):
            return
        event = self._events.make(name, **data)
        if self._inline:
            self._events.deliver(event)
            return
        self._undelivered.put(event)
        if self._thread is None:
            with self._starting:
                self._thread = self._thread or start_thread("events", self._deliver)

    def close(self) -> None:
        if self._thread:
            self._undelivered.put(None)
            self._thread.join(5)

    def _deliver(self) -> None:
        while event := self._undelivered.get():
            try:
                self._events.deliver(event)
            except BaseException as error:  # if this thread ended, the worker would wait for it for ever
                log.error("a listener for %s raised %s", event.name, locate(error))


def log_unstored_result(id: str, task: str) -> None:
    log.error("job %s of %s is done, but its result cannot be stored; reading the result says why", id, task)


def _log_failure(level: int, arguments: tuple[str, ...], failure: AttemptFailure) -> None:
    """Log a failure with its exception. The record is made by hand, so that a garbled traceback can be replaced."""
    if log.isEnabledFor(level):
        error = failure.exception
        exc_info = None if error is None else (type(error), error, error.__traceback__)
        record = log.makeRecord(log.name, level, __file__, 0, "job %s of %s %s", arguments, exc_info)
        if failure.is_reported:
            setattr(record, ALREADY_REPORTED, True)
        elif failure.is_garbled:
            record.exc_text = failure.error.traceback.rstrip()
        log.handle(record)

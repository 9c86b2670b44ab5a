"""Runs one job of a Celery task through Celery's tracer, and turns what that reports into the job's outcome."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any, Final, cast

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app import trace
from celery.exceptions import Ignore, Reject
from celery.utils.imports import symbol_by_name
from kombu import Message

from duly.client.core import Core
from duly.client.enqueue.pipeline import enqueue
from duly.client.error_text import storable
from duly.client.extend.plan import Cause
from duly.client.retry import Retry, Snooze
from duly.client.tasks.call import Call
from duly.contrib.celery.commit import Commit, job_commit
from duly.contrib.celery.control import revocation_keys
from duly.contrib.celery.messages import NOTE, Note, Payload, read_request
from duly.contrib.celery.sender import defer, moment_of
from duly.contrib.celery.soft_limit import SoftLimit
from duly.model.clock import SECOND
from duly.model.reads import RecordsByKey
from duly.model.writes import Change, Move, writes_of
from duly.runtime.procedures import read
from duly.worker.completion.outcomes import plan_outcome, plan_recovery
from duly.worker.run import Run
from duly.worker.timeouts.interrupts import stop

_received_log: Final = logging.getLogger("celery.worker.strategy")


class Delivery(Commit):
    """One run of a Celery task. It does what a `Request` does in Celery's own worker."""

    def __init__(self, task: Any, payload: Payload, hostname: str) -> None:
        super().__init__()
        self.task = task
        self.request = read_request(self.run.row, self._note, payload, hostname, self.run.notes.crashes > 0)
        self.is_open = False
        self.is_in_body = False
        self.snooze: Snooze | None = None
        self.retry_error: BaseException | None = None
        """What the handler raises to have the job retried."""
        self._retry: Call[object] | None = None
        self._is_revoked = False

    @property
    def _note(self) -> Note:
        return cast("Note", self.run.notes.features.setdefault(NOTE, {}))

    def perform(self, tracer: Callable[..., Any]) -> Any:
        """Run the task. Return the job's result, or raise its error."""
        with self:
            result, error = self._trace(tracer)
            self.is_open = True
            if self._retry and not self.retry_error:  # as after `retry(throw=False)`, or into another queue
                self._send_retry_as_new_job(self._retry)
            if self.run.completed:  # the task has stored the job's outcome in a transaction of its own
                self.store_now()
        if error:
            raise error
        return result

    def take_retry(self, call: Call[object], retries: int) -> bool:
        own = self.task.name, str(self.request["id"]), self.request["retries"] + 1
        if self._retry or (call.task, call.options.label, retries) != own:
            return False
        self._retry = call
        return True

    def retry_in(self) -> float:
        assert self._retry is not None
        return max(self._retry.options.due - self.core.client.clock(), 0) / SECOND

    def plan(self, core: Core, run: Run, is_stopping: bool) -> tuple[Cause, Change]:
        notes = run.notes
        if run.stop == "shutdown" and run.definition.fragile:  # it has begun, so it must not be handed back
            notes.begun = notes.at_most_once = True
            return plan_recovery(core, run.row, notes)
        if run.stop or notes.cancel or not self.is_complete:  # `endings.py` reports it, if the job ends
            return plan_outcome(core, run, is_stopping)
        self._note["is_reported"] = True
        if self._is_revoked:
            notes.cancel = "keep"
        elif self.snooze:
            self._note["is_redelivered"] = True
        elif self._retry and self.retry_error:
            notes.features[NOTE] |= self._retry.options.extra[NOTE]
            notes.timeout = self._retry.options.timeout
        cause, change = plan_outcome(core, run, is_stopping)
        if cause == "retry" and self._retry:
            cast("Move", writes_of(change)[0]).body = self._retry.body
        return cause, self._with_writes(change)

    def _trace(self, tracer: Callable[..., Any]) -> tuple[Any, BaseException | None]:
        """Return the job's result and its error."""
        request = self.request
        if signals.task_received.receivers or _received_log.isEnabledFor(logging.INFO):
            self._announce_receipt()
        if reason := self._why_revoked():
            self._is_revoked = self.is_open = True
            worker_request(self.task, request)._announce_revoked(reason, False, None, reason == "expired")
            return None, None
        self.run.on_cancel(self._terminate_if_asked)
        try:
            value, ending, _, shown = tracer(request["id"], request["args"], request["kwargs"], request)
        except Reject as rejection:  # from a method such as `on_success`
            return None, self._reject(rejection)
        if ending is None:
            is_ignored = self.task.ignore_result if request.get("ignore_result") is None else request["ignore_result"]
            return None if is_ignored or value is None else _shown(value, shown), None
        if ending.state == states.REJECTED:
            return None, self._reject(ending.retval)
        if ending.state == states.RETRY and self._retry:
            if self._retry.options.queue != self.run.queue:  # a job never changes its queue
                return None, None
            self.retry_error = ending.retval.exc if isinstance(ending.retval.exc, Exception) else ending.retval
            return None, self.retry_error
        return None, self.snooze if ending.state == states.IGNORED else ending.retval

    def _announce_receipt(self) -> None:
        request = worker_request(self.task, self.request)
        facts = {"id": request.id, "name": request.name, "args": request.argsrepr, "kwargs": request.kwargsrepr}
        _received_log.info(trace.LOG_RECEIVED, facts, extra={"data": facts | {"eta": request.eta}})
        signals.task_received.send(sender=None, request=request)

    def _why_revoked(self) -> str:
        """Return "expired" or "revoked" if the task must not run, and otherwise ""."""
        note, request, celery = self._note, self.request, self.task.app
        if request["expires"] and moment_of(celery, request["expires"]) < celery.now():
            return "expired"
        if "is_exposed" in note:
            keys = revocation_keys([request["id"]], request["stamps"] or {})
            if self.run.owner.session.call(read(RecordsByKey(keys, values=False))):
                return "revoked"
        return "revoked" if "revoked" in self._note else ""

    def _reject(self, rejection: Any) -> BaseException:
        self.is_open = True
        if rejection.requeue and self.task.acks_late:
            self.snooze = Snooze()
            return self.snooze
        rejection.requeue = False  # Celery would have acknowledged it, and so lost it
        worker_request(self.task, self.request).on_failure(exception_info(rejection), return_ok=True)
        return cast("BaseException", rejection)

    def _send_retry_as_new_job(self, call: Call[object]) -> None:
        if not defer(self, call):
            self.core.client.run(enqueue(self.core, (call,)))

    def _terminate_if_asked(self) -> None:
        if self._note.get("revoked") == "terminate":
            stop(self.run, "shutdown")  # this interrupts the handler; the job still ends as cancelled


class RetryAsTold(Retry):
    """The retry policy of a Celery task: a job is retried if and when the task has asked for it."""

    def __init__(self) -> None:
        super().__init__(0)

    def allows(self, attempt: int, error: BaseException) -> bool:
        delivery = _current_delivery()
        return delivery is not None and delivery.retry_error is error

    def backoff(self, attempt: int) -> float:
        return cast("Delivery", _current_delivery()).retry_in()


def watch_body(task: Any) -> None:
    """Wrap a task's `run`, to enforce its soft time limit and to open its job's commit as it returns."""
    body, usual_limit = task.run, task.soft_time_limit or task.app.conf.task_soft_time_limit

    @wraps(body)
    def run(*args: Any, **kwargs: Any) -> Any:
        delivery = _current_delivery()
        if delivery is None or delivery.task is not task or delivery.is_in_body or delivery.is_open:
            return body(*args, **kwargs)  # it was called as a plain function
        delivery.is_in_body = True
        seconds = (delivery.request["timelimit"] or (None, None))[1] or usual_limit
        try:
            with SoftLimit(seconds) if seconds else nullcontext():
                return body(*args, **kwargs)
        except Snooze as snooze:
            delivery.snooze = snooze
            raise Ignore from None
        finally:
            delivery.is_in_body, delivery.is_open = False, True

    task.run = run


def worker_request(task: Any, request: dict[str, Any], **options: Any) -> Any:
    """Return the `Request` that Celery's worker would have for a message. Signals and custom classes need it."""
    canvas = {name: request.get(name) for name in ("callbacks", "errbacks", "chain", "chord")}
    message = Message(headers=request, properties=request["properties"], delivery_info=request["delivery_info"])
    options |= {"app": task.app, "task": task, "hostname": request["hostname"], "decoded": True}
    return symbol_by_name(task.Request)(message, body=(request["args"], request["kwargs"], canvas), **options)


def exception_info(error: BaseException) -> Any:
    try:
        raise error
    except BaseException:
        return ExceptionInfo()


def _current_delivery() -> Delivery | None:
    commit = job_commit.get(None)
    return commit if isinstance(commit, Delivery) else None


def _shown(value: Any, text: str | None) -> Any:
    """Return what the dashboard shows as a job's result: a small whole number, or else Celery's short repr."""
    return value if type(value) in (bool, int) and abs(value) < 2**53 else storable(text or "")

"""This module makes the spans. A job carries its trace context in its notes, from the enqueue to each attempt.

Names follow OpenTelemetry's semantic conventions for messaging. No attribute holds a job's arguments or result.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Final, ParamSpec, TypeAlias, TypeVar

from msgspec.structs import replace
from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode

from duly.client.error_text import describe, locate
from duly.client.extend.events import log
from duly.client.extend.ports import LINKS, Enqueue, EnqueueResult
from duly.client.options import Options
from duly.client.tasks.call import Call
from duly.model.notes import Error, Notes, Trace
from duly.model.rows import Row, State
from duly.runtime.procedures import Procedure
from duly.worker.run import Run

P = ParamSpec("P")
R = TypeVar("R")
Attributes: TypeAlias = dict[str, Any]

_NANOSECONDS: Final = 1000  # in a microsecond, the store's unit of time
_CONSUMER: Final = SpanKind.CONSUMER
_NOT_SAMPLED: Final = NonRecordingSpan(SpanContext(trace_id=1, span_id=1, is_remote=False))
_QUEUE: Final = "messaging.destination.name"
_JOB: Final = "messaging.message.id"
_BATCH: Final = "messaging.batch.message_count"
_OUTCOME: Final = "duly.outcome"
_TASK: Final = "duly.task"
_ATTEMPT: Final = "duly.attempt"


def _never_raises(function: Callable[P, R]) -> Callable[P, R | None]:
    """Logs a function's errors instead of raising them, so that a faulty sampler or exporter cannot fail a job."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            log.error("tracing raised %s; the job goes on without it", locate(error))
            return None

    return guarded


class OpenTelemetry:
    """The app's tracer, which the client and the worker call at each enqueue, attempt and workflow."""

    def __init__(self, tracer: trace.Tracer, error_messages: bool) -> None:
        self._tracer = tracer
        self._error_messages = error_messages
        self._last_extracted: tuple[Trace | None, Context, Sequence[Link]] = (None, Context(), ())
        """The last job's trace context, parent and links. Jobs that were enqueued together share them."""

    def send(self, calls: Sequence[Call[Any]], enqueue: Enqueue) -> Procedure[Sequence[EnqueueResult]]:
        span, carried = self._begin_send(calls) or (trace.INVALID_SPAN, {})
        try:
            handles = yield from enqueue(_with_trace(calls, carried))
        except BaseException as error:
            self._end_send(span, (), error)
            raise
        self._end_send(span, handles, None)
        return handles

    @_never_raises
    def begin(self, run: Run) -> Callable[[], None] | None:
        """Starts an attempt's span, and returns the function that ends it.

        An unsampled span needs no end: the context that it is attached to is discarded with the run.
        """
        span, parent = self._start_consumer_span("process", run.row, run.notes, run.attempt)
        token = context.attach(trace.set_span_in_context(span, parent))
        return partial(self._end, run, span, token) if span.is_recording() else None

    @_never_raises
    def begin_workflow(self, job: Row, notes: Notes) -> tuple[Trace, Callable[[], None]]:
        """Starts the span of a workflow's start. Returns its trace context, and the function that ends it.

        If the turn does not commit, the span never ends and is never exported, so a repeated turn leaves no duplicate.
        """
        span, parent = self._start_consumer_span("start", job, notes, notes.attempts + 1)
        return _inject(span, parent), _never_raises(span.end)

    @_never_raises
    def end_workflow(self, job: Row, notes: Notes, state: State, carried: Trace) -> None:
        """Records a span for the whole workflow. It is made afterwards, since no one process sees all of a workflow."""
        name, attributes = _describe_job("process", job, notes.attempts + (state == "cancelled"))
        attributes[_OUTCOME] = state
        parent, began = _extract(carried), notes.started * _NANOSECONDS or None
        span = self._tracer.start_span(name, parent, _CONSUMER, attributes, start_time=began)
        if state == "dead":
            error = notes.failures[-1].error
            _mark_failed(span, error, f"{notes.reason}, with {error.type}", self._error_messages)
        span.end(notes.finished * _NANOSECONDS or None)

    def mute(self) -> None:
        """Keeps the current context from recording spans."""
        context.attach(trace.set_span_in_context(_NOT_SAMPLED))

    @_never_raises
    def _begin_send(self, calls: Sequence[Call[Any]]) -> tuple[Span, Trace]:
        name, attributes = _describe_calls(calls)
        span = self._tracer.start_span(name, None, SpanKind.PRODUCER, attributes)
        return span, _inject(span, None)

    @_never_raises
    def _end_send(self, span: Span, handles: Sequence[EnqueueResult], error: BaseException | None) -> None:
        if isinstance(error, Exception):
            _mark_failed(span, describe(error), locate(error), self._error_messages)
        elif len(handles) == 1:
            span.set_attribute(_JOB, handles[0].id)
        span.end()

    def _start_consumer_span(self, operation: str, job: Row, notes: Notes, attempt: int) -> tuple[Span, Context]:
        """Starts a job's span. Its parent is the context that the job carries, never a span open in the worker."""
        name, attributes = _describe_job(operation, job, attempt)
        carried, parent, links = self._last_extracted
        if notes.trace != carried:
            parent = _extract(notes.trace)
            links = _links(parent, None)
            self._last_extracted = notes.trace, parent, links
        if notes.features and (sources := notes.features.get(LINKS)):
            attributes[_BATCH] = len(sources)
            links = [link for id, each in sources.items() for link in _links(_extract(each), {_JOB: id})]
        return self._tracer.start_span(name, parent, _CONSUMER, attributes, links), parent

    @_never_raises
    def _end(self, run: Run, span: Span, token: Any) -> None:
        context.detach(token)
        if not span.is_recording():
            return
        if failure := run.failure:
            _mark_failed(span, failure.error, f"{failure.reason}, with {failure.where}", self._error_messages)
        span.set_attribute(_OUTCOME, _outcome(run))
        span.end()


def _extract(carried: Trace | None) -> Context:
    return propagate.extract(carried or {}, Context())


def _inject(span: Span, parent: Context | None) -> Trace:
    carried: Trace = {}
    propagate.inject(carried, trace.set_span_in_context(span, parent))
    return carried


def _links(source: Context, attributes: Attributes | None) -> tuple[Link, ...]:
    linked = trace.get_current_span(source).get_span_context()
    return (Link(linked, attributes),) if linked.is_valid else ()


def _with_trace(calls: Sequence[Call[R]], carried: Trace) -> list[Call[R]]:
    """Returns the calls with the trace context in their options. Options that calls share are copied only once."""
    distinct = {id(call.options): call.options for call in calls}
    changed: dict[int, Options] = {key: options.changed(trace=carried) for key, options in distinct.items()}
    return [replace(call, options=changed[id(call.options)]) for call in calls]


def _outcome(run: Run) -> str:
    if run.stop == "cancel" or run.notes.cancel:
        return "cancelled"
    if run.failure:
        return "dead" if run.failure.retry_in is None else "retried"
    return "interrupted" if run.stop else "done" if run.snooze is None else "snoozed"


def _operation_attributes(name: str, kind: str) -> Attributes:
    """Returns the attributes of every span. The conventions renamed `messaging.system`, so both names are set."""
    return {
        "messaging.system": "duly",
        "messaging.system.name": "duly",
        "messaging.operation.name": name,
        "messaging.operation.type": kind,
    }


def _describe_calls(calls: Sequence[Call[Any]]) -> tuple[str, Attributes]:
    """Returns the name and attributes of an enqueue's span. A queue or task is named only if all the calls share it."""
    attributes = _operation_attributes("send", "send")
    for key, names in ((_QUEUE, {call.options.queue for call in calls}), (_TASK, {call.task for call in calls})):
        if len(names) == 1:
            attributes[key] = names.pop()
    if len(calls) > 1:
        attributes[_BATCH] = len(calls)
    return f"send {attributes[_QUEUE]}" if _QUEUE in attributes else "send", attributes


def _describe_job(operation: str, job: Row, attempt: int) -> tuple[str, Attributes]:
    """Returns the name and attributes of the span of one attempt."""
    about = {_QUEUE: job.queue, _JOB: job.id, _TASK: job.task, _ATTEMPT: attempt}
    return f"{operation} {job.queue}", _operation_attributes(operation, "process") | about


def _mark_failed(span: Span, error: Error, summary: str, with_message: bool) -> None:
    span.set_attribute("error.type", error.type)
    span.set_status(StatusCode.ERROR, str(error) if with_message else summary)
    details = {"exception.message": error.message, "exception.stacktrace": error.traceback} if with_message else {}
    span.add_event("exception", {"exception.type": error.type} | details)

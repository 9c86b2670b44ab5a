"""This module names spans and their attributes, following OpenTelemetry's semantic conventions for messaging.

No attribute holds a job's arguments or result.
"""

from collections.abc import Sequence
from typing import Any, Final, TypeAlias

from opentelemetry.trace import Span, StatusCode

from duly.client.tasks.call import Call
from duly.model.notes import Error
from duly.model.rows import Row

Attributes: TypeAlias = dict[str, Any]

QUEUE: Final = "messaging.destination.name"
JOB: Final = "messaging.message.id"
BATCH: Final = "messaging.batch.message_count"
OUTCOME: Final = "duly.outcome"
_TASK: Final = "duly.task"
_ATTEMPT: Final = "duly.attempt"


def operation_attributes(name: str, kind: str) -> Attributes:
    """Returns the attributes of every span. The conventions renamed `messaging.system`, so both names are set."""
    return {
        "messaging.system": "duly",
        "messaging.system.name": "duly",
        "messaging.operation.name": name,
        "messaging.operation.type": kind,
    }


def describe_calls(calls: Sequence[Call[Any]]) -> tuple[str, Attributes]:
    """Returns the name and attributes of an enqueue's span. A queue or task is named only if all the calls share it."""
    attributes = operation_attributes("send", "send")
    for key, names in ((QUEUE, {call.options.queue for call in calls}), (_TASK, {call.task for call in calls})):
        if len(names) == 1:
            attributes[key] = names.pop()
    if len(calls) > 1:
        attributes[BATCH] = len(calls)
    return f"send {attributes[QUEUE]}" if QUEUE in attributes else "send", attributes


def describe_job(operation: str, job: Row, attempt: int) -> tuple[str, Attributes]:
    """Returns the name and attributes of the span of one attempt."""
    about = {QUEUE: job.queue, JOB: job.id, _TASK: job.task, _ATTEMPT: attempt}
    return f"{operation} {job.queue}", operation_attributes(operation, "process") | about


def mark_failed(span: Span, error: Error, summary: str, with_message: bool) -> None:
    span.set_attribute("error.type", error.type)
    span.set_status(StatusCode.ERROR, str(error) if with_message else summary)
    details = {"exception.message": error.message, "exception.stacktrace": error.traceback} if with_message else {}
    span.add_event("exception", {"exception.type": error.type} | details)

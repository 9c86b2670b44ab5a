"""Tells Celery about jobs that end where its tracer cannot see: by a crash, a hard time limit or a cancel.

Whichever process ends such a job stores a *report* in the same commit. That is a job which sets the task's result,
calls its errbacks, tells its chord and sends its signal.
"""

from typing import Any, Final, cast

from celery.app.task import Context
from celery.exceptions import WorkerLostError
from msgspec import json

from duly.client.core import Core
from duly.client.extend.plan import MovePlan
from duly.client.jobs.control import find_job
from duly.contrib.celery.commit import Commit, perform, urgent_job
from duly.contrib.celery.delivery import exception_info, worker_request
from duly.contrib.celery.messages import NOTE, Note, Payload, read_body, read_request
from duly.model.errors import DulyError
from duly.model.notes import Notes, decode_notes
from duly.model.rows import FINISHED, Row

_TASK: Final = "celery.report_ending"


class Endings:
    """The move hook of an app's Celery jobs, and the task that reports their endings."""

    def __init__(self, celery: Any, core: Core) -> None:
        self._celery = celery
        self._core = core
        core.hooks.on_move(self._on_move, NOTE)
        core.declare(self._report, {"name": _TASK, "queue": celery.conf.task_default_queue})

    def _on_move(self, plan: MovePlan) -> None:
        note: Note = plan.notes.features[NOTE]
        if note.pop("is_reported", False):
            if plan.cause == "done":  # it will never run again
                del plan.notes.features[NOTE]
        elif plan.cause == "revive" and plan.job.state in FINISHED:  # a person's retry overrides a revocation
            note.pop("revoked", None)
            note.pop("is_exposed", None)
        elif plan.ends and plan.cause != "remove":
            plan.writes.append(urgent_job(self._core, _TASK, plan.job.queue, json.encode({"job": plan.job.id})))

    def _report(self, job: str) -> None:
        with Commit():
            if (row := perform(self._core, find_job(job, bodies=True))) and row.state in FINISHED:
                self._report_on(row, decode_notes(row.notes))

    def _report_on(self, job: Row, notes: Notes) -> None:
        celery, note = self._celery, cast("Note", notes.features.get(NOTE, {}))
        request = read_request(job, note, self._payload_of(job), celery.duly_tasks.hostname)
        task = celery.tasks.get(job.task)
        if job.state != "dead":
            is_terminated = note.get("revoked") == "terminate" and bool(notes.started)
            reason = "terminated" if is_terminated else "revoked"
            if task is None:
                celery.backend.mark_as_revoked(request["id"], reason, request=Context(request))
            else:
                worker_request(task, request)._announce_revoked(reason, is_terminated, None, False)
        elif task is None:
            celery.backend.mark_as_failure(request["id"], _error_of(notes), request=Context(request))
        elif notes.reason == "TIMEOUT":
            worker_request(task, request).on_timeout(False, notes.timeout or self._core.tasks[job.task].timeout)
        else:
            _report_failure(task, request, _error_of(notes))

    def _payload_of(self, job: Row) -> Payload:
        try:
            return read_body(job.body or b"", self._celery.duly_tasks.accept) or ((), {}, {})
        except Exception:  # that may be why it is dead
            return (), {}, {}


def _report_failure(task: Any, request: dict[str, Any], error: Exception) -> None:
    def on_reject(logger: object, errors: object, requeue: bool) -> None:
        if requeue:  # Celery would try for ever, but duly has given up on a job that kills every worker
            failed.task.backend.mark_as_failure(failed.id, error, request=Context(request))

    failed = worker_request(task, request, on_reject=on_reject)
    failed.on_failure(exception_info(error))


def _error_of(notes: Notes) -> Exception:
    error = notes.failures[-1].error if notes.failures else None
    if notes.reason == "WORKER_LOST":
        return cast("Exception", WorkerLostError("the worker ended while it was running the task."))
    if error and error.type == "SystemExit":  # on Celery, that ends the process
        return cast("Exception", WorkerLostError(f"the task raised {error}"))
    return DulyError(f"the job is dead ({notes.reason}): {error or ''}")

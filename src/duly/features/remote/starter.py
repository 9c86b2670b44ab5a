"""Turns claimed rows into attempts. A job's start is stored before its remote worker hears of it."""

from msgspec import json
from msgspec.structs import replace

from duly.client.serialization import codec
from duly.client.serialization.codec import encode
from duly.client.tasks.definition import Definition
from duly.features.remote.attempts import definition_for, run_of
from duly.features.remote.leases import versions_of
from duly.features.remote.recorder import OutcomeRecorder
from duly.features.remote.types import ClaimedJob, Receipt, RemoteWorker
from duly.features.workflow.hooks import is_workflow
from duly.model.clock import to_datetime
from duly.model.errors import InvalidValue
from duly.model.notes import Notes, decode_notes
from duly.model.rows import Row
from duly.runtime.procedures import Procedure, together, write
from duly.worker.claiming.dispatch import send_to_line
from duly.worker.claiming.lanes import UNKNOWN_TASK_LINE
from duly.worker.completion import failures
from duly.worker.completion.outcomes import plan_start


class AttemptStarter:
    """Starts jobs for `worker`, or for any other worker that has the same tasks."""

    def __init__(self, recorder: OutcomeRecorder, worker: RemoteWorker) -> None:
        self.versions = versions_of(recorder.core, worker)
        self._core = recorder.core
        self._recorder = recorder
        self._worker = worker

    def start(self, worker_id: str, jobs: list[Row], now: int) -> Procedure[list[ClaimedJob]]:
        """Return the jobs that the worker is to run. The others are sent on to a line, a gate or a keeper."""
        return list(filter(None, (yield from together(self._start(worker_id, job, now) for job in jobs))))

    def _start(self, worker_id: str, job: Row, now: int) -> Procedure[ClaimedJob | None]:
        """Start one job, and try again if someone else has written to it but left it claimed."""
        while isinstance(found := (yield from self._try(worker_id, job, decode_notes(job.notes), now)), Row):
            if (found.state, found.place) != ("running", job.place) or decode_notes(found.notes).begun:
                return None  # it has been taken back, and perhaps claimed anew
            job = replace(found, body=job.body)
        return found

    def _try(self, worker_id: str, job: Row, notes: Notes, now: int) -> Procedure[ClaimedJob | Row | None]:
        """Try once to start a job. If someone else has written to it meanwhile, return its new row."""
        definition = definition_for(self._core, job)
        # A workflow's start hands it to its keeper, so this server can begin one with no Python worker.
        newest = definition.version if is_workflow(definition, notes) else self.versions.get(job.task, 0)
        if notes.version > newest or notes.cancel or notes.reason:
            yield from send_to_line(self._core, job, UNKNOWN_TASK_LINE, self._recorder.record)
            return None
        notes.token = job.stamp
        plan = plan_start(self._core, job, notes, definition, worker_id, now)
        claimed = None
        if plan.move.state == "running":
            try:
                claimed = self._describe(job, notes, definition, newest)
            except Exception as error:
                return (yield from self._reject(job, error, now))
        if refusal := (yield from write(plan.change())):
            return refusal.job
        if claimed and self._core.events.observed:
            self._recorder.reporter.emit_for_job("job.started", job, attempt=claimed.attempt)
        return claimed

    def _reject(self, job: Row, error: Exception, now: int) -> Procedure[Row | None]:
        """End a job whose stored arguments cannot be read."""
        run = run_of(self._core, job, decode_notes(job.notes), now)
        failures.reject_arguments(run, error, now)
        found = yield from self._recorder.end(run)
        return None if isinstance(found, Receipt) else found

    def _describe(self, job: Row, notes: Notes, definition: Definition, newest: int) -> ClaimedJob:
        body, version = job.body or b"", notes.version
        if job.task in self._core.tasks and version <= definition.version <= newest:
            body, version = self._current_arguments(definition, body, version), definition.version
        else:
            json.decode(codec.plain_json(body), type=dict)  # a damaged body would garble the whole reply
        timeout = notes.timeout or definition.timeout
        return ClaimedJob(
            id=job.id,
            token=f"{notes.token:x}",
            task=job.task if job.task in self._worker.tasks else definition.name,
            version=version,
            arguments=codec.plain_json(body),
            queue=job.queue,
            attempt=notes.attempts + 1,
            last_attempt=failures.is_last_attempt(run_of(self._core, job, notes, notes.started)),
            crashes=notes.crashes,
            timeout=timeout if timeout > 0 else None,
            state=codec.plain_json(notes.state),
            meta=codec.plain_json(notes.meta),
            label=job.label or None,
            tenant=job.tenant or None,
            scheduled_for=to_datetime(notes.scheduled_for) if notes.scheduled_for else None,
            trace=notes.trace,
        )

    def _current_arguments(self, definition: Definition, body: bytes, version: int) -> bytes:
        """Return the arguments migrated and checked, with the signature's defaults filled in."""
        body = definition.current_body(body, version)
        arguments = definition.signature.load(body)
        try:
            return encode(arguments, self._core.max_size)
        except InvalidValue:  # a default that JSON cannot hold, such as a sentinel
            return body

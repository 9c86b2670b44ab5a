"""This module explains why a job is not running. It reads only the store, so it works without the app's tasks."""

from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.features.breakers import circuit
from duly.features.deadline.notes import TOO_LATE
from duly.features.fusion import members
from duly.features.inspection import line_waits, workflow_waits
from duly.features.inspection.queue_snapshot import QueueSnapshot, read_snapshot
from duly.features.inspection.types import Wait
from duly.features.limits import names as limit_names
from duly.features.tenants import lines as tenant_lines
from duly.features.unique import keys
from duly.features.workflow import fanout, retries
from duly.features.workflow.names import is_waiting
from duly.model.clock import to_datetime
from duly.model.notes import Notes
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure
from duly.worker.claiming.lanes import RUN_ALONE_LINE, UNKNOWN_TASK_LINE

_TO_RUN_NOW: Final = "Retry it to run it now."


def why_waiting(core: Core, job: Row, notes: Notes) -> Procedure[Wait | None]:
    """Returns why a job is not running, or None if it has finished or a live worker is running it.

    Of two reasons, the one that needs an operator comes first, unless the job is not yet due.
    """
    if job.state in FINISHED:
        return None
    snapshot = yield from read_snapshot([job.queue])
    if job.state == "running":
        return _lost_worker(snapshot, job)
    obstacle = snapshot.obstacle(job.queue, job.task, notes.version, job.place.startswith(UNKNOWN_TASK_LINE))
    if is_waiting(job):  # its keeper needs a worker that knows it, in any queue, paused or not
        is_known = any(group.knows(job.task, notes.version) for group in snapshot.live_workers.groups)
        wait = yield from workflow_waits.workflow_wait(core, job, notes)
        return _combined(wait, None if is_known else snapshot.missing_worker(job.queue, job.task, notes.version))
    if pause := (yield from line_waits.at_paused_limit(notes)):
        obstacle = _combined(obstacle, pause) if obstacle else pause
    if job.state == "scheduled" and job.due > core.client.clock():
        return _combined(_not_due(job, notes), obstacle)
    is_only_paused = pause and job.place.startswith(limit_names.PREFIX)  # the limit's numbers say nothing meanwhile
    if job.state != "held" or job.place.startswith(UNKNOWN_TASK_LINE) or is_only_paused:
        return obstacle or _waiting_for_slot(snapshot, job)
    wait = yield from _in_line(core, job, notes)
    return _combined(obstacle, wait) if obstacle else wait


def _combined(first: Wait, second: Wait | None) -> Wait:
    return replace(first, text=f"{first.text} Besides: {second.text}") if second else first


def _lost_worker(snapshot: QueueSnapshot, job: Row) -> Wait | None:
    if any(worker.id == job.place for worker in snapshot.workers):
        return None
    fix = "Another will soon take the job back." if snapshot.workers else "Start a worker to take the job back."
    return Wait("lost_worker", f"Its worker, {job.place}, has stopped answering. {fix}", job.place)


def _not_due(job: Row, notes: Notes) -> Wait:
    until = to_datetime(job.due)
    if notes.failures and (failure := notes.failures[-1]).started == notes.started:
        cause = f"Attempt {failure.attempt} failed with {failure.error.type}, and it is backing off before the next."
        return Wait("backoff", f"{cause} {_TO_RUN_NOW}", until=until)
    if notes.started:
        return Wait("snooze", f"Its handler asked to be run again later. {_TO_RUN_NOW}", until=until)
    return Wait("delay", f"It was enqueued to run later. {_TO_RUN_NOW}", until=until)


def _waiting_for_slot(snapshot: QueueSnapshot, job: Row) -> Wait:
    ready = sum(count.jobs for count in snapshot.counts if (count.queue, count.state) == (job.queue, "ready"))
    slots = sum(worker.concurrency for worker in snapshot.live_workers.serving(job.queue))
    cause = f"It waits for its turn in the queue {job.queue} (ready jobs: {ready:,}; slots: {slots:,})."
    return Wait("turn", f"{cause} More workers, or more concurrency, would shorten the wait.", job.queue)


def _in_line(core: Core, job: Row, notes: Notes) -> Procedure[Wait]:
    line = job.place
    if line.startswith(limit_names.PREFIX):
        return (yield from line_waits.at_limit(job, notes))
    if line.startswith(circuit.PREFIX):
        return (yield from line_waits.at_breaker(job))
    if line.startswith(tenant_lines.LINE_PREFIX):
        return (yield from line_waits.in_tenants_line(job))
    if line.startswith(members.kind_of(job.task)):
        return (yield from line_waits.in_batch(job, notes))
    if line.startswith(keys.LINE):
        return (yield from line_waits.behind_key(job))
    if line.startswith(RUN_ALONE_LINE):
        what = "was stuck" if notes.alone else f"was lost {notes.crashes} times"
        cause = f"Its worker {what} while holding it, so it waits for a process of its own."
        return Wait("alone", f"{cause} A worker will start one; its errors may show why.")
    if line.startswith(retries.LINE):
        run = line.removeprefix(retries.LINE)
        return Wait("step", f"It has been retried, and runs when its workflow, job {run}, comes to it.", jobs=[run])
    if line == fanout.LINE:
        return Wait("line", "Its workflow has been cancelled, and is about to cancel it too.", line)
    if line == TOO_LATE:
        return Wait("line", "It has missed its deadline, and is about to be marked dead.", line)
    return Wait("line", f"It is held in the line {line}, until whatever put it there lets it go.", line)

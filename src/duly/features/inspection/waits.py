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
from duly.features.workflow.names import STALLED_LINE, is_waiting
from duly.model.clock import to_datetime
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById
from duly.model.rows import FINISHED, Row
from duly.runtime.procedures import Procedure, read, together
from duly.worker.claiming.lanes import RUN_ALONE_LINE, UNKNOWN_TASK_LINE

_TO_RUN_NOW: Final = "Retry it to run it now."
_WAITS_FOR_PERMITS: Final = ("concurrency", "rate", "order", "tenant")


def why_waiting(core: Core, job: Row, notes: Notes) -> Procedure[Wait | None]:
    """Returns why a job is not running, as one `Wait`."""
    return combined((yield from causes_of_wait(core, job, notes)))


def causes_of_wait(core: Core, job: Row, notes: Notes) -> Procedure[list[Wait]]:
    """Returns all the reasons why a job is not running: none if it has finished or a live worker is running it.

    Those that need an operator come first, unless the job is not yet due.
    """
    if job.state in FINISHED:
        return []
    snapshot = yield from read_snapshot([job.queue])
    if job.state == "running":
        return [lost] if (lost := _lost_worker(snapshot, job)) else []
    obstacles = yield from _obstacles(core, snapshot, job, notes)
    if is_waiting(job):
        wait = yield from workflow_waits.workflow_wait(core, job, notes)
        return [*(yield from _with_root_causes(core, wait, obstacles)), *obstacles]
    if job.state == "scheduled" and job.due > core.client.clock():
        due = to_datetime(job.due)
        outlasting = [each for each in obstacles if each.kind == "breaker" and each.until and each.until >= due]
        return [*outlasting, _not_due(job, notes), *(each for each in obstacles if each not in outlasting)]
    is_paused = any(each.kind == "paused_limit" for each in obstacles)  # the limit's numbers say nothing meanwhile
    explained = (UNKNOWN_TASK_LINE, circuit.PREFIX, *([limit_names.PREFIX] if is_paused else []))
    if job.state != "held" or job.place.startswith(explained):
        return obstacles or [_waiting_for_slot(snapshot, job)]
    wait = yield from _in_line(job, notes, snapshot.paused)
    return [*obstacles, *(yield from _with_root_causes(core, wait, obstacles))]


def combined(causes: list[Wait]) -> Wait | None:
    """Returns the first cause, with the text of them all."""
    return replace(causes[0], text=" Besides: ".join(each.text for each in causes)) if causes else None


def _obstacles(core: Core, snapshot: QueueSnapshot, job: Row, notes: Notes) -> Procedure[list[Wait]]:
    """Returns what stops a job wherever it waits: a missing worker, a pause or a breaker."""
    found: list[Wait | None]
    if is_waiting(job):  # its keeper needs a worker that knows it, in any queue, paused or not
        is_known = any(group.knows(job.task, notes.version) for group in snapshot.live_workers.groups)
        found = [] if is_known else [snapshot.missing_worker(job.queue, job.task, notes.version)]
    else:
        is_held = job.place.startswith(UNKNOWN_TASK_LINE)
        found = [snapshot.pause_of(job.queue), snapshot.missing_worker(job.queue, job.task, notes.version, is_held)]
        found += yield from together([line_waits.at_paused_limit(notes), line_waits.at_breaker(core, job, notes)])
    return [each for each in found if each]


def _with_root_causes(core: Core, wait: Wait, known: list[Wait]) -> Procedure[list[Wait]]:
    """Returns a wait, and what stops the jobs that it waits for. If all of them are stopped, that comes first."""
    found = (yield from read(JobsById(wait.jobs))) if wait.jobs else []
    if not (rows := [row for row in found if row.state not in FINISHED]):
        return [wait]
    snapshot = yield from read_snapshot(sorted({row.queue for row in rows}))
    stopped = yield from together(_what_stops(core, snapshot, row) for row in rows)
    seen = {(each.kind, each.name) for each in known}
    roots: dict[tuple[str, str | None], Wait] = {}
    for row, causes in zip(rows, stopped, strict=True):
        for cause in causes:
            if (cause.kind, cause.name) not in seen:
                role = "has a permit that this job needs" if wait.kind in _WAITS_FOR_PERMITS else "must end first"
                text = f"Job {row.id} {role}, and cannot go on. {cause.text}"
                roots.setdefault((cause.kind, cause.name), replace(cause, text=text, jobs=[row.id]))
    comes_first = all(stopped) and wait.kind not in ("signal", "sleep")
    return [*roots.values(), wait] if comes_first else [wait, *roots.values()]


def _what_stops(core: Core, snapshot: QueueSnapshot, job: Row) -> Procedure[list[Wait]]:
    if job.state == "running":  # if its worker is lost, another takes it back
        return []
    notes = decode_notes(job.notes)
    if job.state == "held" and job.place.startswith(STALLED_LINE):
        return [(yield from workflow_waits.workflow_wait(core, job, notes))]
    return (yield from _obstacles(core, snapshot, job, notes))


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


def _in_line(job: Row, notes: Notes, paused_queues: list[str]) -> Procedure[Wait]:
    line = job.place
    if line.startswith(limit_names.PREFIX):
        return (yield from line_waits.at_limit(job, notes, line, paused_queues))
    if line.startswith(tenant_lines.LINE_PREFIX):
        return (yield from line_waits.in_tenants_line(job, notes, paused_queues))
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

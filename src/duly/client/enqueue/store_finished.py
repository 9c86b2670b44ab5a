"""Stores a job as already finished, for when its id has been given out but it is never to run."""

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.jobs import dead_groups
from duly.model.notes import Notes, encode_notes
from duly.model.rows import State
from duly.model.writes import Insert, Write


def finished_job_writes(core: Core, job: Insert, notes: Notes, state: State) -> list[Write]:
    """Return the writes that store the job in a finished `state`, with the job's own write first.

    The job's handle can then find it, and `app.retry` can run it.
    """
    notes = replace(notes, finished=core.client.clock())
    due = dead_groups.due_of(notes) if state == "dead" else core.retention_of(job.task)
    grouping = dead_groups.add_job(job.id, job.task, notes) if state == "dead" else []
    writes: list[Write] = [replace(job, state=state, place=job.queue, due=due, notes=encode_notes(notes)), *grouping]
    if audit := core.ports.audit:
        writes += [*audit("job.enqueued", job, {}), *audit(f"job.{state}", job, {})]
    return writes

"""This module gathers all that is stored about one run of a workflow, a page of its steps at a time."""

from typing import Final

from msgspec import Raw, Struct
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.jobs.control import find_job
from duly.client.jobs.job import Job, job_of
from duly.features.inspection.types import Wait
from duly.features.inspection.waits import why_waiting
from duly.features.inspection.workflow_runs import workflow_names
from duly.features.inspection.workflow_waits import open_steps
from duly.features.workflow import results
from duly.features.workflow.answers import answered_among
from duly.features.workflow.names import PARENT_NOTE, RESTARTS_NOTE, RUN_NOTE, WAITING_LINE
from duly.features.workflow.run_state import RunState, read_state
from duly.features.workflow.step_details import StepDetails, StepReader
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.runtime.procedures import Procedure, read

_MOST_AWAITED: Final = 5


class RunDetails(Struct, frozen=True):
    """A run with some of its steps. `arguments` and `result` are as stored.

    `awaited` has a few of the open steps, and `open_count` is the least number of those. `answered` has the
    numbers of those to which an operator has sent a signal. `waiting` is set if the run waits for something other than
    its steps. `next_step` is the index at which the next page begins.

    `stored` has the ids of those of the jobs named here that have not been pruned, and `unfinished` the jobs of awaited
    steps. `workflows` are the names of the tasks whose jobs are runs.
    """

    job: Job
    state: RunState
    arguments: bytes
    result: Raw
    parent: str | None
    restarts: int
    waiting: Wait | None
    awaited: list[StepDetails]
    open_count: int
    answered: set[int]
    steps: list[StepDetails]
    next_step: int
    stored: set[str]
    unfinished: dict[str, Job]
    workflows: set[str]


class RunSummary(Struct, frozen=True):
    """A run as a list shows it. An unfinished one has its latest step, and that step's job if it is open."""

    job: Job
    state: RunState
    step: StepDetails | None
    step_job: Job | None


def run_details(core: Core, id: str, start: int, limit: int, chosen: int) -> Procedure[RunDetails | None]:
    """Returns a run with up to `limit` steps from index `start`, or None if no job of a workflow has this id.

    The step whose number is `chosen` comes with its result, however large, and is first in `awaited` if it is open.
    """
    if (row := (yield from find_job(id, bodies=True))) is None:
        return None
    run, workflows = (yield from read_state(id)), (yield from workflow_names(core))
    notes, now = decode_notes(row.notes), core.client.clock()
    if RUN_NOTE not in notes.features and row.task not in workflows:
        return None
    reader = StepReader(id, run, now, notes.finished)
    steps, next_step = yield from reader.page(start, limit)
    for place, step in enumerate(steps):
        if step.info.number == chosen and step.has_result_apart and step.info.job:
            steps[place] = replace(step, result=(yield from results.read_apart(step.info.job)), has_result_apart=False)

    is_running = row.place == WAITING_LINE + row.task and run.phase == "running"
    opened = (yield from open_steps(reader.history, run, now)) if is_running else []
    awaited = [step for step in steps if is_running and step.info.number == chosen and step.info.state == "waiting"]
    awaited += [reader.details(index, step) for index, step in opened[:_MOST_AWAITED] if index + 1 != chosen]
    waits = [(step.info.number - 1, step.epoch) for step in awaited if step.info.kind == "wait"]
    parent = notes.features.get(PARENT_NOTE)
    named = {parent, *(step.info.job for step in steps), *(step.undo.job for step in steps if step.undo)}
    stored = yield from read(JobsById(list(filter(None, named)), notes=False))
    unfinished = yield from _jobs_of(awaited)
    return RunDetails(
        job=job_of(row),
        state=run,
        arguments=row.body or b"",
        result=notes.result,
        parent=parent,
        restarts=notes.features.get(RESTARTS_NOTE, 0),
        waiting=None if row.place == WAITING_LINE + row.task else (yield from why_waiting(core, row, notes)),
        awaited=awaited,
        open_count=len(opened),
        answered={index + 1 for index in (yield from answered_among(reader.history, waits))},
        steps=steps,
        next_step=next_step,
        stored={job.id for job in stored} | unfinished.keys(),
        unfinished=unfinished,
        workflows=workflows,
    )


def run_summary(job: Job, now: int) -> Procedure[RunSummary]:
    run = yield from read_state(job.id)
    if job.finished_at or not run.steps:
        return RunSummary(job, run, None, None)
    reader = StepReader(job.id, run, now, 0)
    steps, _ = yield from reader.page(run.steps - 1, 1)
    jobs = yield from _jobs_of([step for step in steps if step.info.state == "waiting"])
    return RunSummary(job, run, next(iter(steps), None), next(iter(jobs.values()), None))


def _jobs_of(steps: list[StepDetails]) -> Procedure[dict[str, Job]]:
    ids = [step.info.job for step in steps if step.info.job]
    return {row.id: job_of(row) for row in (yield from read(JobsById(list(set(ids)))))} if ids else {}

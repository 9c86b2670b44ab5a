"""Reads a remote worker's attempt from its job's notes. It is kept only there, so any server can take any call."""

from collections.abc import Sequence
from functools import cache
from typing import Final

from duly.client.core import Core
from duly.client.tasks.definition import Definition
from duly.features.remote.types import Held
from duly.model.clock import SECOND
from duly.model.notes import Notes
from duly.model.reads import JobsById
from duly.model.rows import Row
from duly.worker.run_state import RunState

REMOTE_PREFIX: Final = "remote:"
"""Precedes the id of a remote worker in the store."""


@cache
def _default_definition() -> Definition:
    return Definition(lambda **arguments: None, {"name": "a remote task", "remote": True}, {}, None)


def definition_for(core: Core, job: Row) -> Definition:
    """Return a job's task. One that this app does not have gets the defaults of `@app.task`."""
    return core.tasks.get(job.task) or _default_definition()


def jobs_of(attempts: Sequence[Held]) -> JobsById:
    return JobsById(list({attempt.id for attempt in attempts}))


def is_under_way(job: Row, notes: Notes, token: int) -> bool:
    """Return whether the attempt with this token still has the job. The stamp cannot tell, as progress changes it."""
    return job.state == "running" and job.place.startswith(REMOTE_PREFIX) and notes.begun and notes.token == token


def run_of(core: Core, job: Row, notes: Notes, now: int) -> RunState:
    """Describe the attempt as a run that ends now, for the rules that Python workers use."""
    started = notes.started if notes.begun else 0
    return RunState(job, notes, definition_for(core, job), notes.attempts + 1, started, max(now, started))


def is_late(run: RunState) -> bool:
    """Return whether a run has exceeded its timeout."""
    return 0 < run.timeout * SECOND < run.ended - run.started

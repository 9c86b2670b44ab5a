"""The names under which workflows appear in the store: their keepers, lines, messages and notes."""

from typing import Final

from duly.model.notes import Notes
from duly.model.rows import Row
from duly.model.writes import Post

KEEPER_PREFIX: Final = "workflow:"
"""With a run's id: the key of its keeper."""
WAITING_LINE: Final = "workflow "
"""With a task's name: the line in which a workflow's job is held while its keeper drives it."""
STALLED_LINE: Final = "stalled workflow "
"""With a task's name: the line of runs whose code no longer matches their history."""
DECLARED_PREFIX: Final = "declared workflow:"
"""With a task's name: the key of an empty record, by which a process with no tasks knows that this is a workflow."""

# How a message to a run's keeper begins. An empty message only asks for a turn.
OUTCOME_MESSAGE: Final = b"news "
"""With an outcome's key, and the outcome itself if it is small: a step has ended."""
STOP_MESSAGE: Final = b"stop "
"""With a `PendingNotice`: something other than the keeper, such as a cancel, has ended the run's job."""
RETRIED_MESSAGE: Final = b"retried "
"""With an outcome's key and a job's id: that job had failed, and has since been retried, or is now done."""
DEADLOCK_MESSAGE: Final = b"deadlock"
"""Another run has found a deadlock that this run should break."""

RUN_NOTE: Final = "workflow"
"""In a workflow job's notes: true from its start until its keeper has ended it, or has been told of its end.

It is also the key, in a workflow's options, of its function.
"""
PARENT_NOTE: Final = "parent"
"""In a step's notes: the id of the run that made it. Unlike `STEP_NOTE`, it stays after the step has reported."""
STEP_NOTE: Final = "step"
"""In any job's notes: the addresses of the steps that wait for its outcome."""
FAILED_STEP_NOTE: Final = "failed step"
"""In any job's notes: the addresses to which it has reported a failure. They are told if it is retried."""
RESTARTS_NOTE: Final = "restarts"
"""In a workflow job's notes: how many times it has called `flow.restart`."""
FIRST_VERSION_NOTE: Final = "first version"
"""In the notes of a workflow's job whose version a restart has raised: the version in the kind of its keeper."""
UNDOABLE_NOTE: Final = "undoable"
"""In the notes of a step that has an undo. Its start is recorded, so that a crash cannot hide that it ran."""


def keeper_kind(task: str, version: int) -> str:
    """Return the kind of a run's keeper. It has the version, so that a worker claims only runs whose code it has."""
    return f"{WAITING_LINE}{task} {version}"


def message_to(run: Row, notes: Notes, body: bytes = b"") -> Post:
    """Return the write that sends `body` to the keeper of a workflow's job."""
    version = notes.features.get(FIRST_VERSION_NOTE, notes.version)
    return Post(keeper_kind(run.task, version), KEEPER_PREFIX + run.id, body)


def task_of(kind: str) -> str:
    """Return the name of the task in a keeper's kind."""
    return kind.removeprefix(WAITING_LINE).rpartition(" ")[0]


def is_waiting(job: Row | None) -> bool:
    """Whether this is a workflow's job that has started, and is held while its keeper drives it."""
    return job is not None and job.state == "held" and job.place in (WAITING_LINE + job.task, STALLED_LINE + job.task)

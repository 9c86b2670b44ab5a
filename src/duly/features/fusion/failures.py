"""The hook that hands a failed fused job to the keeper of a split, so that one bad member does not kill the rest."""

from typing import Final, Literal, NotRequired, TypedDict

from duly.client.core import Core
from duly.client.extend.plan import MovePlan
from duly.client.job_retry import policy_of
from duly.features.fusion.members import CHECK, FUSED, OPTION, kind_of, line_of
from duly.features.gates.ordering import take_place
from duly.features.merging import merged_ids
from duly.model.clock import NOW, When, after, resolve
from duly.model.notes import Notes, StoredRetry
from duly.model.rows import FINISHED
from duly.model.writes import Post

# A split is named after the job that failed first. These suffixes make the names of its lines.
UNTRIED: Final = "-split"  # members that have yet to be tried; this names the keeper too
SUSPECTS: Final = "-suspects"  # members that have failed alone
FAILED: Final = "-failed"  # the job that is about to be taken apart

_MAY_BE_A_MEMBERS_FAULT: Final = ("FAILED", "ABORTED", "TIMEOUT", "WORKER_LOST", "SCHEMA_MISMATCH")


class Part(TypedDict):
    """The note on a fused job that is part of a split, whose keeper waits for it to end."""

    split: str  # the id of the job that failed first
    role: Literal["trial", "plain", "last"]  # a trial has one attempt, and the last part is not split again
    failures: int  # of the parts before it, in a row
    has_borrowed_place: bool  # it runs in the place that the split holds at the head of an ordered limit


class FusedNote(TypedDict):
    """What a fused job's notes say, so that its members can be taken back.

    A job of format 1 has only `True` in its place, and is never split.
    """

    key: str
    sizes: list[int]  # of its members' bodies
    splits: bool
    repeats_after_crash: bool
    part: NotRequired[Part]
    retries: NotRequired[list[tuple[int, int, StoredRetry | None]]]
    """For each member that has used attempts or has its own retries: its index, those attempts and those retries."""


def note_of(notes: Notes) -> FusedNote | None:
    note = notes.features.get(FUSED)
    return note if isinstance(note, dict) else None  # type: ignore[return-value]


def part_of(notes: Notes) -> Part | None:
    return note.get("part") if (note := note_of(notes)) else None


def on_move(core: Core, plan: MovePlan) -> None:
    """Hold a fused job for its split instead of letting it fail, or tell the split that one of its parts has ended."""
    job, move, notes, definition = plan.job, plan.move, plan.notes, plan.definition
    if (note := note_of(notes)) is None or (definition and OPTION not in definition.options.extra):
        return
    part = note.get("part")
    split = part["split"] if part else job.id
    if job.state in FINISHED:
        if part:  # its split has gone on without it
            notes.features = notes.features | {FUSED: {name: it for name, it in note.items() if name != "part"}}
    elif _must_split(plan, note):
        plan.writes.append(_wake_keeper(job.task, split, _pause(core, plan, part)))
        plan.cause, notes.reason, notes.finished = "retry", None, 0
        move.state, move.place, move.due = "held", line_of(job.task, split + FAILED), NOW
    elif part and plan.ends:
        if part["has_borrowed_place"]:
            take_place(notes)
        plan.writes.append(_wake_keeper(job.task, split, NOW))


def _must_split(plan: MovePlan, note: FusedNote) -> bool:
    """Whether this move is a failure that taking the job apart may help with."""
    notes, role = plan.notes, note["part"]["role"] if "part" in note else "plain"
    if plan.cause != "dead":
        return plan.cause == "retry" and role == "trial"
    has_several = len(merged_ids(notes)) > 1
    if notes.reason == "DEADLINE_MISSED":
        return has_several
    may_repeat = notes.reason != "WORKER_LOST" or note["repeats_after_crash"]
    is_splittable = role == "trial" or (role == "plain" and has_several and note["splits"])
    return is_splittable and may_repeat and notes.reason in _MAY_BE_A_MEMBERS_FAULT


def _pause(core: Core, plan: MovePlan, part: Part | None) -> When:
    """Return when to try the next part. The task's back-off grows with each failure in a row, as for retries."""
    if part is None or plan.definition is None or plan.notes.reason == "DEADLINE_MISSED":
        return NOW
    pause = after(policy_of(plan.definition.retry, plan.notes.retry).backoff(max(part["failures"], 1)))
    if plan.cause == "retry":  # a `delay` function may have asked for longer
        return max(pause, plan.move.due, key=lambda due: resolve(due, core.client.clock()))
    return pause


def _wake_keeper(task: str, split: str, due: When) -> Post:
    return Post(kind_of(task), line_of(task, split + UNTRIED), CHECK, due)

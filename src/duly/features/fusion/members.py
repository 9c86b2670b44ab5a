"""The hooks that put a member in the line for its key, and tell that line's keeper."""

from typing import Final, NamedTuple

from duly.client.extend.plan import EnqueuePlan, MovePlan, hold_by_arrival
from duly.client.serialization.fingerprint import canonical, digest
from duly.client.tasks.call import Call
from duly.client.tasks.definition import Definition
from duly.features.deadline.timing import release_by
from duly.features.fusion.spec import BatchSpec
from duly.model.clock import NEVER
from duly.model.ids import created_at
from duly.model.notes import Notes
from duly.model.rows import Row
from duly.model.writes import Insert, Move, Post

OPTION: Final = "batch"
"""In a batch task's options: its `BatchSpec`."""
MEMBER: Final = "member"
"""In a member's notes: its `Membership`."""
FUSED: Final = "fused"
"""In a fused job's notes: its `FusedNote`."""
UNSORTED: Final = "0"
"""The key of the line for members whose real key is not known yet."""

# The messages to a line's keeper. Any other message is the id of a delayed member that has fallen due.
ARRIVED: Final = b"+"  # one for each new member, followed by an instant if the member must go out by then
CHECK: Final = b""  # read the line, since a window may have ended


class Membership(NamedTuple):
    """What a member's notes say about it."""

    key: str  # a digest, which covers the queue and the tenant too
    size: int  # of its body, so that a keeper knows how many it can read at once
    window: int  # so that a worker whose task is no longer a batch task knows when it is overdue


def membership_of(notes: Notes) -> Membership:
    return Membership(*notes.features.get(MEMBER, (UNSORTED, 0, 0)))


def kind_of(task: str) -> str:
    """Return the kind of the keepers of a task's lines."""
    return f"batch of {task}"


def line_of(task: str, key: str) -> str:
    """Return the name of the line for a task and key. It is also the key of that line's keeper."""
    return f"{kind_of(task)} {key}"


def on_enqueue(plan: EnqueuePlan) -> None:
    """Store a call of a batch task as a member."""
    call, job = plan.call, plan.job
    spec: BatchSpec = call.options.extra[OPTION]
    if call.options.version != spec.definition.version:
        return  # a worker that knows its version will find its key
    if call.definition is not spec.members:  # it was sent by name, and later hooks must read it as a member
        plan.call = Call(call.task, call.options, call.body, spec.members, call.core, call.transaction)
    key = key_of(job, spec.read(call.body, call.options.version)[0])
    plan.notes.features[MEMBER] = (key, len(call.body), spec.window)
    plan.add(_join(job, job, key, plan.notes))


def is_unsorted_member(definition: Definition, notes: Notes) -> bool:
    """Whether this is a member from a process that did not know the task, and so stored it as a plain job."""
    return OPTION in definition.options.extra and FUSED not in notes.features


def on_start(plan: MovePlan) -> None:
    """Send a member that was stored as a plain job to the `UNSORTED` line, instead of starting it.

    Finding its key may run the user's code, which a hook must not do.
    """
    job, move, notes = plan.job, plan.move, plan.notes
    if move.state != "running" or plan.definition is None:
        return
    window = plan.definition.options.extra[OPTION].window
    notes.started, notes.begun, notes.at_most_once = 0, False, False
    notes.features = notes.features | {MEMBER: (UNSORTED, len(job.body or b""), window)}
    plan.writes.append(_join(job, move, UNSORTED, notes))
    move.rank = created_at(job.id) - NEVER  # by age, since many slots start these at once and in no order


def on_move(plan: MovePlan) -> None:
    """Send a member that would become ready, as after a retry or a delay, back to its line."""
    move = plan.move
    if move.state == "ready" or (move.state == "scheduled" and not move.place):
        key = membership_of(plan.notes).key
        plan.writes.append(_join(plan.job, move, key, plan.notes))


def key_of(job: Insert | Row, key: list[object]) -> str:
    """Return the digest that names a member's line. Members of different queues or tenants are never fused."""
    return digest(job.queue, job.tenant, canonical(key))


def _join(job: Insert | Row, write: Insert | Move, key: str, notes: Notes) -> Post:
    """Edit a write so that it puts a member in its line, and return the message for the keeper.

    A delayed member stays scheduled under the line's name, and joins when it is due.
    """
    line = write.place = line_of(job.task, key)
    if write.state == "scheduled":
        return Post(kind_of(job.task), line, job.id.encode(), write.due)
    hold_by_arrival(write, notes, line)
    return arrival(job.task, line, notes)


def arrival(task: str, line: str, notes: Notes) -> Post:
    """Return the message that tells a line's keeper of a new member."""
    latest = release_by(notes)
    return Post(kind_of(task), line, ARRIVED if latest == NEVER else b"%b%d" % (ARRIVED, latest), coalesces=True)

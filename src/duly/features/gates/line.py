"""The keeper's side of a gate: what its messages say, which jobs wait, and what it can do with them."""

from collections.abc import Callable
from typing import Final

from msgspec import Struct

from duly.client.extend.keepers import ANY_JOB, InlineContext, Turn, Watch
from duly.client.tasks.definition import Definition
from duly.features.gates.gate import DUE, LEFT, SPENT, Gate, Route, gate_name, read_route, write_permit_ids, write_route
from duly.features.gates.routing import Gates
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById, JobsInLane, Read
from duly.model.rows import Row
from duly.model.writes import Post, writes_of
from duly.runtime.procedures import Procedure, Request

_READ_AHEAD_LASTS: Final = 100_000  # microseconds


class WaitingJob(Struct, gc=False):
    """A job at a gate, with its notes decoded.

    `gate` is None if the job no longer has to pass here: its task has dropped the gate, or its notes are damaged.
    """

    job: Row
    notes: Notes
    gate: Gate | None
    route: Route
    permit_ids: list[int]


class Line:
    """The jobs that wait at one gate, during one turn of its keeper.

    Messages only tell the keeper where to look, so one that is stray or repeated does no harm. `applies` says whether a
    task still has this gate. By default, `Gates.names` says so.
    """

    def __init__(self, gates: Gates, turn: Turn, applies: Callable[[Definition], bool] | None = None) -> None:
        self._gates = gates
        self._turn = turn
        self._due_ids: set[str] = set()
        self._woken: set[str] = set()
        self._name = gate_name(turn.key)
        self._applies = applies
        self.returned: dict[int, bytes] = {}
        """The permit ids that have come back, each with the `Cause` of the move that gave it up."""
        self.returned_costs: dict[int, int] = {}
        """The costs of those that have one."""
        self.may_have_more = False
        """Whether `read_waiting` stopped before the end of the line."""
        for message in turn.messages:
            for entry in message.body.splitlines():
                parts = entry.split()
                if len(parts) == 3 and parts[0] == LEFT and parts[1].isdigit():
                    self.returned[int(parts[1])] = parts[2]
                elif len(parts) == 4 and parts[0] == LEFT and parts[1].isdigit() and parts[3].isdigit():
                    self.returned[int(parts[1])], self.returned_costs[int(parts[1])] = parts[2], int(parts[3])
                elif len(parts) == 2 and parts[0] == DUE and parts[1].isalnum():
                    self._due_ids.add(parts[1].decode())

    def read_waiting(self, count: int) -> Procedure[list[WaitingJob]]:
        """Return the first `count` jobs of the line and those that have just fallen due, in the order to serve them.

        Pass each to `admit`, `waive` or `hold`.
        """
        turn = self._turn
        if turn.inline:
            return self._read_ahead(turn.inline, count)
        reads: list[Read] = [JobsInLane("held", turn.key, count)] if count > 0 else []
        if self._due_ids:
            reads.append(JobsById(list(self._due_ids)))
        found = (yield Request(reads=reads)).reads if reads else []
        waiting = [self.examine(job) for job in found[0]] if count > 0 else []
        self.may_have_more = len(waiting) >= count
        if self._due_ids:
            for job in found[-1]:
                if job.state == "scheduled" and job.place == turn.key and job.due <= turn.now:
                    waiting.append(self.examine(job))
            waiting.sort(key=_serving_order)
        return waiting

    def watch(self, last: WaitingJob, count: int) -> None:
        """Ask the worker to read the `count` jobs behind `last` in advance, so that the next turn can run inline.

        In a line that is not ordered, an urgent job may overtake them, so they are trusted only briefly. Such a line is
        read from where the last turn stopped, which saves a walk over the jobs that have left. Now and then it is read
        from its head, to find jobs that have moved up.
        """
        turn, head = self._turn, JobsInLane("held", self._turn.key, count)
        if last.gate and last.gate.ordered:
            turn.watch = Watch(ANY_JOB, head)
            return
        if turn.inline and turn.inline.at // _READ_AHEAD_LASTS == turn.now // _READ_AHEAD_LASTS:
            head.after = last.job.cursor
        turn.watch = Watch(ANY_JOB, head, _READ_AHEAD_LASTS)

    def allow_handoff(self, last: WaitingJob) -> None:
        """Let the worker hand permits from job to job, if the jobs behind `last` probably need only this gate."""
        if self.may_have_more and len(last.route) == 1 and last.route[0].is_broad:
            self._turn.handoff_queue = last.job.queue

    def admit(self, waiting: WaitingJob, permit_id: int) -> None:
        """Send a job on to its next gate, or make it ready. The permit id must be above 0, and will come back once."""
        write_permit_ids(waiting.notes, [*waiting.permit_ids, permit_id])
        self._move_on(waiting)

    def waive(self, waiting: WaitingJob) -> None:
        """Send a job on without a permit, and remove this gate from its route."""
        write_route(waiting.notes, [gate for gate in waiting.route if gate.key != self._turn.key], waiting.permit_ids)
        self._move_on(waiting)

    def resume(self, waiting: WaitingJob) -> None:
        """Send on a job that has kept this gate's permit while it waited out a pause."""
        self._move_on(waiting)

    def hold(self, waiting: WaitingJob) -> None:
        """Leave a job waiting. One that has just fallen due joins the line."""
        if waiting.job.state == "scheduled":
            self._move_on(waiting)

    def revoke(self, passed: WaitingJob, index: int) -> None:
        """Put a job that has not started back in the line of the gate at this index of its route."""
        for gate, permit_id in zip(passed.route[index:], passed.permit_ids[index:], strict=False):
            if permit_id > SPENT:
                self._add(gate.return_message(permit_id, "release"))
        write_permit_ids(passed.notes, passed.permit_ids[:index])
        self._move_on(passed)

    def call_again(self) -> None:
        """Give this keeper another turn as soon as this one has committed."""
        self._add(Post(self._turn.kind, self._turn.key, b""))

    def examine(self, job: Row) -> WaitingJob:
        """Decode a job's route, and find the gate that it must pass next."""
        notes = decode_notes(job.notes)
        route, permit_ids = read_route(notes)
        gate = route[len(permit_ids)] if len(permit_ids) < len(route) else None
        definition = self._gates.core.tasks.get(job.task)
        # A scheduler's gate belongs to the job, so no change to its task removes it.
        if gate and not gate.scheduler and definition and notes.version <= definition.version:
            applies = (
                self._applies(definition) if self._applies else self._name in self._gates.names.get(definition, ())
            )
            gate = gate if applies else None
        return WaitingJob(job, notes, gate, route, permit_ids)

    def _read_ahead(self, inline: InlineContext, count: int) -> list[WaitingJob]:
        """Return the jobs that were read in advance, for an inline turn.

        The turn is dropped if they may lack a job that should go now, such as one that is returning to the line.
        """
        read = inline.watch.head
        assert read is not None
        self.may_have_more = len(inline.head) >= count
        is_whole_line = read.after is None and len(inline.head) < read.limit
        if len(self.returned) < len(self._turn.messages) or not (self.may_have_more or is_whole_line):
            self._turn.messages.clear()
            return []
        return [self.examine(job) for job in inline.head[:count]]

    def _move_on(self, waiting: WaitingJob) -> None:
        """Plan a move to ready. The hook in `routing.py` diverts the job to the first gate that it has not passed."""
        for write in writes_of(self._gates.core.move(waiting.job, waiting.notes, "release", "ready")):
            if type(write) is Post:
                self._add(write)
            else:
                self._turn.writes.append(write)

    def _add(self, post: Post) -> None:
        """Add a message to the turn. A turn commits whole, so one empty message is enough to wake each keeper."""
        if not post.body and not post.due:
            if post.key in self._woken:
                return
            self._woken.add(post.key)
        self._turn.writes.append(post)


def _serving_order(waiting: WaitingJob) -> tuple[bool, int, str]:
    job = waiting.job
    joins_the_end = job.state == "scheduled" and waiting.gate is not None and waiting.gate.ordered
    return joins_the_end, job.due if joins_the_end else job.rank, job.id

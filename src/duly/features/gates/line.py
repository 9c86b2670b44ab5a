"""What the keeper of a gate sees in its turn, and what it can do with the jobs that wait."""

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

_MOMENT: Final = 100_000


class WaitingJob(Struct, gc=False):
    """`gate` is None if the job no longer has to pass here: its task has dropped the gate, or its notes are damaged."""

    job: Row
    notes: Notes
    gate: Gate | None
    route: Route
    permit_ids: list[int]


class Line:
    """Messages only say where to look. One that is stray or repeated leads to a look that finds nothing.

    `applies` says whether a task still has this gate, where the sources' names do not.
    """

    def __init__(self, gates: Gates, turn: Turn, applies: Callable[[Definition], bool] | None = None) -> None:
        self._gates = gates
        self._turn = turn
        self._due: set[str] = set()
        self._called: set[str] = set()
        self._name = gate_name(turn.key)
        self._applies = applies
        self.returned: dict[int, bytes] = {}
        """The tickets that have come back, each with the `Cause` of the move that gave it up."""
        self.may_have_more = False
        """Whether `waiting` stopped before the end of the line."""
        for message in turn.messages:
            for line in message.body.splitlines():
                words = line.split()
                if len(words) == 3 and words[0] == LEFT and words[1].isdigit():
                    self.returned[int(words[1])] = words[2]
                elif len(words) == 2 and words[0] == DUE and words[1].isalnum():
                    self._due.add(words[1].decode())

    def read_waiting(self, count: int) -> Procedure[list[WaitingJob]]:
        """The first `count` jobs of the line, and those that have just fallen due, in the order in which to take them.

        Give each to `admit`, `waive` or `hold`.
        """
        turn = self._turn
        if turn.inline:
            return self._read_ahead(turn.inline, count)
        reads: list[Read] = [JobsInLane("held", turn.key, count)] if count > 0 else []
        if self._due:
            reads.append(JobsById(list(self._due)))
        found = (yield Request(reads=reads)).reads if reads else []
        waiting = [self.examine(job) for job in found[0]] if count > 0 else []
        self.may_have_more = len(waiting) >= count
        if self._due:
            for job in found[-1]:
                if job.state == "scheduled" and job.place == turn.key and job.due <= turn.now:
                    waiting.append(self.examine(job))
            waiting.sort(key=_position)
        return waiting

    def watch(self, last: WaitingJob, count: int) -> None:
        """Read the `count` jobs that follow the last to be admitted, for an early turn.

        If an urgent job could pass them, they keep only for a moment. Such a line is read from where it was left,
        which spares a walk over all that has gone; now and then it is read from its head, for jobs that have moved up.
        """
        turn, head = self._turn, JobsInLane("held", self._turn.key, count)
        if last.gate and last.gate.ordered:
            turn.watch = Watch(ANY_JOB, head)
            return
        if turn.inline and turn.inline.at // _MOMENT == turn.now // _MOMENT:
            head.after = last.job.cursor
        turn.watch = Watch(ANY_JOB, head, _MOMENT)

    def allow_handoff(self, last: WaitingJob) -> None:
        """Let the worker pass permits on by itself, if those who follow the last to be admitted are likely to fit."""
        if self.may_have_more and len(last.route) == 1 and last.route[0].is_broad:
            self._turn.handoff_queue = last.job.queue

    def admit(self, waiting: WaitingJob, permit_id: int) -> None:
        """Send a job on to its next gate, or make it ready. The ticket, which is above 0, will come back once."""
        write_permit_ids(waiting.notes, [*waiting.permit_ids, permit_id])
        self._move_on(waiting)

    def waive(self, waiting: WaitingJob) -> None:
        """Send a job on with this gate struck from its route."""
        write_route(waiting.notes, [gate for gate in waiting.route if gate.key != self._turn.key], waiting.permit_ids)
        self._move_on(waiting)

    def hold(self, waiting: WaitingJob) -> None:
        if waiting.job.state == "scheduled":
            self._move_on(waiting)

    def revoke(self, passed: WaitingJob, index: int) -> None:
        """Put a job that has not started back in the line of the gate at this index of its route."""
        for gate, permit_id in zip(passed.route[index:], passed.permit_ids[index:], strict=False):
            if permit_id != SPENT:
                self._add(gate.return_message(permit_id, "release"))
        write_permit_ids(passed.notes, passed.permit_ids[:index])
        self._move_on(passed)

    def call_again(self) -> None:
        self._add(Post(self._turn.kind, self._turn.key, b""))

    def examine(self, job: Row) -> WaitingJob:
        notes = decode_notes(job.notes)
        route, permit_ids = read_route(notes)
        gate = route[len(permit_ids)] if len(permit_ids) < len(route) else None
        definition = self._gates.core.tasks.get(job.task)
        if gate and definition and notes.version <= definition.version:
            applies = self._applies(definition) if self._applies else self._name in self._gates.names(definition)
            gate = gate if applies else None
        return WaitingJob(job, notes, gate, route, permit_ids)

    def _read_ahead(self, early: InlineContext, count: int) -> list[WaitingJob]:
        """Drops the turn if what was read may lack a job that should go now, such as one that is coming back."""
        read = early.watch.head
        assert read is not None
        self.may_have_more = len(early.head) >= count
        is_whole_line = read.after is None and len(early.head) < read.limit
        if len(self.returned) < len(self._turn.messages) or not (self.may_have_more or is_whole_line):
            self._turn.messages.clear()
            return []
        return [self.examine(job) for job in early.head[:count]]

    def _move_on(self, waiting: WaitingJob) -> None:
        for write in writes_of(self._gates.core.move(waiting.job, waiting.notes, "release", "ready")):
            if type(write) is Post:
                self._add(write)
            else:
                self._turn.writes.append(write)

    def _add(self, post: Post) -> None:
        """A turn commits whole, so one bare call to each keeper is enough."""
        if not post.body and not post.due:
            if post.key in self._called:
                return
            self._called.add(post.key)
        self._turn.writes.append(post)


def _position(waiting: WaitingJob) -> tuple[bool, int, str]:
    job = waiting.job
    joins_the_end = job.state == "scheduled" and waiting.gate is not None and waiting.gate.ordered
    return joins_the_end, job.due if joins_the_end else job.rank, job.id

"""The keeper of a split, which takes a failed batch apart and fuses its members again in parts, one at a time.

A part that fails is taken apart too. A member that fails alone becomes a suspect. Once all others have been tried,
each suspect runs alone with the task's retries. If nothing succeeds, the members run as one last batch instead.
Under an ordered limit no member may overtake another, so each that stands alone gets its retries at once.
"""

from math import modf
from typing import Final, Literal

from msgspec import Struct, field, json

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import EnqueuePlan
from duly.client.jobs.control import find_job
from duly.features import merging
from duly.features.bisection import Bisection
from duly.features.fusion.failures import FAILED, SUSPECTS, UNTRIED, Part, note_of, part_of
from duly.features.fusion.fuser import Fuser, Member, members_in
from duly.features.fusion.members import FUSED, MEMBER, Membership
from duly.features.fusion.spec import BatchSpec
from duly.features.gates.long_running import gates_held
from duly.features.gates.ordering import BORROWED_PLACE, PlaceInOrder, is_ordered, take_place
from duly.features.unique.keys import MEMBER_KEYS
from duly.model.clock import SECOND
from duly.model.notes import Notes, decode_notes
from duly.model.reads import JobsById, RecordsByKey
from duly.model.rows import FINISHED, Row
from duly.model.writes import ABSENT, Change, Delete, Put
from duly.runtime.procedures import Procedure, read, write
from duly.worker.completion.outcomes import CRASHES_TO_DIE, CRASHES_TO_RUN_ALONE

_STATE: Final = " state"
_WAIT_FOR_NEWER_WORKER: Final = 30 * SECOND
_GOLDEN_RATIO: Final = 1.618  # its multiples spread evenly between whole numbers


class _SplitState(Struct, omit_defaults=True):
    """The progress of a split.

    It has a guarded record of its own, so that it commits even if a slow `fuse` outlasts the keeper's claim.
    """

    awaited: str = ""  # the fused job that is under way
    search: Bisection = field(default_factory=Bisection)
    count: int = 0  # the most members that are left
    version: int = 1  # the newest among the jobs that have been taken apart
    last_rank: int = 0  # of the last member
    has_crashed: bool = False  # a part has killed its worker
    is_ordered: bool = False  # the task has an ordered limit
    place: PlaceInOrder | None = None  # the batch's place in that limit's line, if it had reached the head
    rank: int = 0  # its rank in that line, if it had not


class SplitTurn:
    """One turn of a split's keeper."""

    def __init__(self, core: Core, spec: BatchSpec, turn: Turn) -> None:
        self._core = core
        self._spec = spec
        self._turn = turn
        self._name = turn.key.removesuffix(UNTRIED)
        self._id = self._name.rpartition(" ")[2]
        self._state = _SplitState(awaited=self._id)

    def run(self) -> Procedure[None]:
        """Check on the part that is under way, send the next one if it has ended, and store the progress."""
        turn, key, stamp = self._turn, self._turn.key + _STATE, ABSENT
        for record in (yield from read(RecordsByKey([key]))):
            self._state, stamp = json.decode(record.value, type=_SplitState), record.stamp
        state = self._state
        must_wait = state.awaited and (yield from self._check_awaited())
        if must_wait or (yield from self._send_next()):
            turn.add(Put(key, json.encode(state), stamp))
        else:
            turn.add(_end_split(key, stamp, state))

    def _check_awaited(self) -> Procedure[bool]:
        """Learn what has become of the job that was under way. True if the next part must wait."""
        state = self._state
        job = yield from find_job(state.awaited)
        notes = decode_notes(job.notes) if job else Notes()
        if job and (job.state, job.place) == ("held", self._name + FAILED):
            yield from self._take_apart(job, notes)
            return True
        if job and job.state not in FINISHED and (part := part_of(notes)) and part["split"] == self._id:
            return True
        if job is None or job.state == "done":  # a task's `keep` may be too short for it to be found
            state.search.succeeded()
        elif job.state == "dead" and notes.reason != "DEADLINE_MISSED":
            state.search.failed(len(merging.merged_ids(notes)))
        state.awaited = ""
        return False

    def _take_apart(self, job: Row, notes: Notes) -> Procedure[None]:
        """Remove a failed fused job, and put its members back in this split's lines."""
        core, turn, state = self._core, self._turn, self._state
        ids, note, failure = merging.merged_ids(notes), note_of(notes), notes.failures[-1]
        assert note is not None
        members: dict[str, Row] = {member.id: member for member in (yield from read(JobsById(ids)))}
        state.awaited, state.place = "", take_place(notes) or state.place
        self._turn.schedule()
        if len(members) < len(ids):  # only the fused job still has the items of members that were removed
            notes.features[FUSED], notes.reason = True, failure.reason
            turn.add(core.move(job, notes, "dead", "dead"))
            return turn.emit_death(job, notes)
        if has_failed := failure.reason != "DEADLINE_MISSED":
            state.search.failed(len(ids))
        if not state.count:
            state.count, state.last_rank = len(ids), max(member.rank for member in members.values())
            state.is_ordered, state.rank = is_ordered(notes), job.rank
        state.version = max(state.version, notes.version)
        state.has_crashed |= failure.reason == "WORKER_LOST"
        line = self._name + (SUSPECTS if has_failed and len(ids) == 1 else UNTRIED)
        for id, size in zip(ids, note["sizes"], strict=True):
            own = decode_notes(members[id].notes)
            own.features[MEMBER] = Membership(note["key"], size, self._spec.window)
            turn.add(merging.unmerge(core, members[id], own, line))
        notes.features.pop(MEMBER_KEYS, None)  # the members keep their keys
        turn.add(merging.dissolve(core, job, notes))
        return turn.emit_for_job("job.split", job, members=ids, reason=failure.reason)

    def _send_next(self) -> Procedure[bool]:
        """Fuse the next part. False if no member is left."""
        state, search = self._state, self._state.search
        if state.version > self._spec.definition.version:
            self._turn.schedule(self._turn.now + _WAIT_FOR_NEWER_WORKER)
            return True
        if not state.count:
            return False
        if not search.is_hopeless and (members := (yield from self._untried())):
            is_trial = search.size and not (state.is_ordered and len(members) == 1)
            yield from self._send(members, "trial" if is_trial else "plain")
        elif search.successes and not search.is_hopeless:
            if not (members := (yield from members_in(self._name + SUSPECTS, 1))):
                return False
            yield from self._send(members, None)
        else:
            members = yield from members_in(self._name + SUSPECTS, state.count)
            members += yield from members_in(self._name + UNTRIED, state.count)
            if not members:
                return False
            yield from self._send(sorted(members, key=lambda member: member.job.cursor), "last")
        return True

    def _untried(self) -> Procedure[list[Member]]:
        """Return the members of the next trial. Bad items often come together, so after one it tries somewhere else."""
        state, search, line = self._state, self._state.search, self._name + UNTRIED
        members = yield from members_in(line, search.size or state.count)
        if members and search.single_failures and not state.is_ordered:
            first = members[0].job.rank
            rank = first + int((state.last_rank - first) * modf(search.single_failures * _GOLDEN_RATIO)[0])
            return (yield from members_in(line, 1, after=(rank, ""))) or members
        return members

    def _send(self, members: list[Member], role: Literal["trial", "plain", "last"] | None) -> Procedure[None]:
        """Make one fused job of these members, or of as many as fit. Without a role, nothing waits for it."""
        state = self._state

        def mark(planned: EnqueuePlan) -> None:
            notes = planned.notes
            borrows = state.place is not None and state.place.gate.key in gates_held(notes)
            if role:
                state.awaited = planned.job.id
                notes.features[FUSED]["part"] = Part(
                    split=self._id, role=role, failures=state.search.failures, has_borrowed_place=borrows
                )
            if state.has_crashed:
                notes.crashes = CRASHES_TO_DIE - 1 if role == "trial" else CRASHES_TO_RUN_ALONE
            if state.is_ordered and not state.place and is_ordered(notes):
                planned.job.rank = state.rank

        options = {BORROWED_PLACE: state.place} if state.place else {}
        yield from Fuser(self._core, self._spec, self._turn, mark, options).fuse([members])
        if not state.awaited:
            self._turn.schedule()


def abandon(line: str) -> Procedure[None]:
    """End the split that this line belongs to, if it does, because its task is no longer a batch task."""
    key = line.rpartition("-")[0] + UNTRIED + _STATE
    for record in (yield from read(RecordsByKey([key]))):
        yield from write(_end_split(key, record.stamp, json.decode(record.value, type=_SplitState)))


def _end_split(key: str, stamp: int, state: _SplitState) -> Change:
    """Return the change that deletes a split's state, and gives up its place at an ordered limit."""
    return Delete(key, stamp), *([state.place.give_back()] if state.place else [])

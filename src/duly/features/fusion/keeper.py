"""The keeper of one line of members. It decides when members go out, and which go together."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from msgspec import Struct, json
from msgspec.structs import replace

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.client.jobs.control import rewrite_notes
from duly.features.deadline.timing import release_by
from duly.features.fusion import settlement
from duly.features.fusion.failures import UNTRIED
from duly.features.fusion.fuser import Fuser, Member, members_in
from duly.features.fusion.members import ARRIVED, CHECK, MEMBER, UNSORTED, arrival, key_of, line_of, membership_of
from duly.features.fusion.spec import BatchSpec
from duly.features.fusion.split import SplitTurn
from duly.model.clock import NOW, SECOND, SMALLEST_SET_BACK
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, JobsInLane
from duly.model.rows import Row
from duly.model.writes import Change
from duly.runtime.procedures import Procedure, read

# A worker may claim hundreds of keepers at once, so each takes only this much in a turn, or else one batch.
_MEMBERS_PER_TURN: Final = 250
_MEMBERS_IF_ALONE: Final = 1000
_BYTES_PER_TURN: Final = 2**20
_LONGEST_PAUSE: Final = 60 * SECOND


class _BatchState(Struct, array_like=True):
    """A line's keeper's state. It counts arrivals, so that the line is read only when a batch may be ready."""

    members: int = 0  # it can be too high, as after a cancel
    check_at: int = 0  # when the next `CHECK` message is due, if one has been posted
    page: int = 0  # how many members to read next, if the last turn could use only a few of those that it read


def run_turn(core: Core, spec: BatchSpec, turn: Turn) -> Procedure[None]:
    """Take a turn of any of a batch task's keepers. The keeper's key says which it is."""
    turn.outlasts_claim = True  # each member's own guard keeps it out of a second batch
    if turn.key.endswith(UNTRIED):
        return (yield from SplitTurn(core, spec, turn).run())
    if turn.key.endswith(settlement.SETTLING):
        return (yield from settlement.run_turn(core, spec.window, turn))
    state = json.decode(turn.state, type=_BatchState) if turn.state else _BatchState()
    arrivals = [message for message in turn.messages if message.body.startswith(ARRIVED)]
    must_check = any(message.body == CHECK for message in turn.messages)
    if due := {message.body.decode() for message in turn.messages if message.body[:1] not in (ARRIVED, CHECK)}:
        yield from _admit_delayed(core, turn, list(due))
    if turn.key.endswith(f" {UNSORTED}"):
        return (yield from _sort_members(spec, turn))
    state.members += sum(message.body.count(ARRIVED) for message in arrivals)
    window_end = state.check_at or (arrivals[0].due + spec.window if arrivals else 0)
    for message in arrivals:
        window_end = min([window_end, *map(int, message.body.replace(ARRIVED, b"").split())])
    if must_check or state.members >= spec.size or 0 < window_end <= turn.now:
        window_end = yield from _fuse_ready(core, spec, turn, state)
    if window_end and not turn.now < state.check_at <= window_end:
        turn.schedule(window_end if window_end > turn.now else NOW, CHECK)
        state.check_at = window_end
    turn.state = json.encode(state) if state.members else b""


def _admit_delayed(core: Core, turn: Turn, ids: list[str]) -> Procedure[None]:
    """Move delayed members that have fallen due into the line."""
    for job in sorted((yield from read(JobsById(ids))), key=lambda job: job.cursor):
        if job.state == "scheduled" and job.place == turn.key and job.due <= turn.now:
            turn.add(core.move(job, decode_notes(job.notes), "release", "ready"))


def _fuse_ready(core: Core, spec: BatchSpec, turn: Turn, state: _BatchState) -> Procedure[int]:
    """Fuse the batches that are ready, and update `state`. Return when to check the line again, or 0 for never."""
    most = turn.batch_size(max(_MEMBERS_PER_TURN, _MEMBERS_IF_ALONE // turn.keepers_claimed))
    full_page = spec.size * max(1, most // spec.size)
    page = min(state.page or full_page, full_page)
    line = yield from members_in(turn.key, page)
    batches = list(_ready_batches(line, len(line) < page, spec, core.max_size, turn.now))
    going = sum(map(len, batches))
    has_more = len(line) == page or sum(map(_bytes_to_read, line[:going])) > _BYTES_PER_TURN
    if batches:
        yield from Fuser(core, spec, turn).fuse(batches)
    left = line[going:]
    state.members, state.page = len(left), 0
    if left and left[0].notes.version > spec.definition.version:  # wait for a worker that has that version
        state.page = 1
        return turn.now + min(max(SECOND, (turn.now - left[0].job.due) // 4), _LONGEST_PAUSE)
    if has_more:
        state.members, state.page = full_page, 2 * going if left else 0
        return turn.now
    return _window_end(left, spec, turn.now) if left else 0


def _bytes_to_read(member: Member) -> int:
    return membership_of(member.notes).size + len(member.job.notes)


def _window_end(members: list[Member], spec: BatchSpec, now: int) -> int:
    """Return when these members go out, if no more come."""
    if members[0].job.due > now + SMALLEST_SET_BACK:  # the clock has been set back since they came
        return now
    return min(min(member.job.due + spec.window, release_by(member.notes)) for member in members)


def _ready_batches(
    line: list[Member], is_whole: bool, spec: BatchSpec, max_size: int, now: int
) -> Iterator[list[Member]]:
    """Yield the batches at the head of a line that are ready. Unless `is_whole`, more members follow those in `line`.

    A batch goes out early if the next member cannot join it, because it is too large or of a newer version.
    """
    batch: list[Member] = []
    batch_bytes = turn_bytes = 0
    for member in line:
        is_unknown = member.notes.version > spec.definition.version
        size = membership_of(member.notes).size
        if batch and (is_unknown or batch_bytes + size > max_size):
            yield batch
            batch, batch_bytes = [], 0
        if is_unknown or (not batch and turn_bytes > _BYTES_PER_TURN):
            return
        batch.append(member)
        batch_bytes, turn_bytes = batch_bytes + size, turn_bytes + _bytes_to_read(member)
        if len(batch) == spec.size:
            yield batch
            batch, batch_bytes = [], 0
    if batch and is_whole and _window_end(batch, spec, now) <= now:
        yield batch


def _sort_members(spec: BatchSpec, turn: Turn) -> Procedure[None]:
    """Take a turn of the `UNSORTED` line's keeper: move a page of its members to their own lines.

    A producer that does not have the task stores a member as a plain job, and `members.on_start` puts it in this line.
    """
    line: list[Row] = yield from read(JobsInLane("held", turn.key, _MEMBERS_PER_TURN))
    ids, size = [], 0
    for job in line:
        if size <= _BYTES_PER_TURN:
            ids.append(job.id)
            size += membership_of(decode_notes(job.notes)).size
    if ids:
        jobs = [job for job in (yield from read(JobsById(ids, bodies=True))) if job.place == turn.key]
        for change in (yield from turn.run_in_thread(spec.definition.name, _sorted(spec, jobs))):
            turn.add(change)
    if len(line) == _MEMBERS_PER_TURN or len(ids) < len(line):
        turn.schedule(NOW, ARRIVED)


def _sorted(spec: BatchSpec, jobs: list[Row]) -> Iterator[Change]:
    """Yield the change that moves each job. Finding a key runs the user's code."""
    for job in jobs:
        notes = decode_notes(job.notes)
        # Without a key, it gets a line to itself. That keeper records what is wrong, or waits for a newer worker.
        key = job.id
        if notes.version <= spec.definition.version:
            with suppress(BaseException):
                key = key_of(job, spec.read(job.body or b"", notes.version)[0])
        notes.features[MEMBER] = membership_of(notes)._replace(key=key)
        line = line_of(job.task, key)
        yield replace(rewrite_notes(job, notes), place=line), arrival(job.task, line, notes)

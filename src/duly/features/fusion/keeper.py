"""The keeper of one key decides when members go out, and which go together."""

from collections.abc import Iterator
from typing import Final

from msgspec import Struct, json

from duly.client.core import Core
from duly.client.keepers import Turn
from duly.features.deadline.waiting import release_by
from duly.features.fusion.batching import Batching
from duly.features.fusion.failures import UNTRIED
from duly.features.fusion.fusing import Fusing, Member, members_in
from duly.features.fusion.members import ARRIVED, LOOK, UNSORTED, membership_of
from duly.features.fusion.splitting import Split
from duly.features.fusion.strays import sort
from duly.model.clock import NOW, SECOND, SMALLEST_SET_BACK
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.writes import Post
from duly.store.procedures import Procedure, read

# A worker may claim hundreds of keepers at once, so each takes only this much in a turn, or else one batch.
_MEMBERS_PER_TURN: Final = 250
_MEMBERS_IF_ALONE: Final = 1000
_BYTES_PER_TURN: Final = 2**20
_LONGEST_PAUSE: Final = 60 * SECOND


class _Tally(Struct, array_like=True):
    """Spares a look at the line for each arrival. `members` can be too high, as after a cancellation."""

    members: int = 0
    alarm: int = 0  # when a message to look is next due, if one is on its way
    page: int = 0  # how many members to read next, if the last turn could use only a few of those that it read


def keep(core: Core, batching: Batching, turn: Turn) -> Procedure[None]:
    turn.outlasts_claim = True  # each member's own guard keeps it out of a second batch
    if turn.key.endswith(UNTRIED):
        return (yield from Split(core, batching, turn).run())
    tally = json.decode(turn.state, type=_Tally) if turn.state else _Tally()
    arrivals = [message for message in turn.messages if message.body.startswith(ARRIVED)]
    must_look = any(message.body == LOOK for message in turn.messages)
    if due := {message.body.decode() for message in turn.messages if message.body[:1] not in (ARRIVED, LOOK)}:
        yield from _admit(core, turn, list(due))
    if turn.key.endswith(f" {UNSORTED}"):
        return (yield from sort(batching, turn))
    tally.members += sum(message.body.count(ARRIVED) for message in arrivals)
    closes = tally.alarm or (arrivals[0].due + batching.window if arrivals else 0)
    for message in arrivals:
        closes = min([closes, *map(int, message.body.replace(ARRIVED, b"").split())])
    if must_look or tally.members >= batching.size or 0 < closes <= turn.now:
        closes = yield from _send_out(core, batching, turn, tally)
    if closes and not turn.now < tally.alarm <= closes:
        turn.add(Post(turn.kind, turn.key, LOOK, closes if closes > turn.now else NOW))
        tally.alarm = closes
    turn.state = json.encode(tally) if tally.members else b""


def _admit(core: Core, turn: Turn, ids: list[str]) -> Procedure[None]:
    for job in sorted((yield from read(JobsById(ids))), key=lambda job: job.cursor):
        if job.state == "scheduled" and job.place == turn.key and job.due <= turn.now:
            turn.add(core.move(job, decode_notes(job.notes), "release", "ready"))


def _send_out(core: Core, batching: Batching, turn: Turn, tally: _Tally) -> Procedure[int]:
    """Fuse what is ready to go, and bring `tally` up to date. Returns when to look again (0: there is no need)."""
    most = turn.portion(max(_MEMBERS_PER_TURN, _MEMBERS_IF_ALONE // turn.crowd))
    full_page = batching.size * max(1, most // batching.size)
    page = min(tally.page or full_page, full_page)
    line = yield from members_in(turn.key, page)
    batches = list(_ready_batches(line, len(line) < page, batching, core.max_size, turn.now))
    going = sum(map(len, batches))
    has_more = len(line) == page or sum(map(_weight, line[:going])) > _BYTES_PER_TURN
    if batches:
        yield from Fusing(core, batching, turn).fuse(batches)
    left = line[going:]
    tally.members, tally.page = len(left), 0
    if left and left[0].notes.version > batching.definition.version:  # until a worker that knows it gets a turn
        tally.page = 1
        return turn.now + min(max(SECOND, (turn.now - left[0].job.due) // 4), _LONGEST_PAUSE)
    if has_more:
        tally.members, tally.page = full_page, 2 * going if left else 0
        return turn.now
    return _closes(left, batching, turn.now) if left else 0


def _weight(member: Member) -> int:
    """The bytes that are read to fuse a member."""
    return membership_of(member.notes).size + len(member.job.notes)


def _closes(members: list[Member], batching: Batching, now: int) -> int:
    """When these members go out as a batch that is not full."""
    if members[0].job.due > now + SMALLEST_SET_BACK:  # the clock has been set back since they came
        return now
    return min(min(member.job.due + batching.window, release_by(member.notes)) for member in members)


def _ready_batches(
    line: list[Member], is_whole: bool, batching: Batching, max_size: int, now: int
) -> Iterator[list[Member]]:
    """The batches at the head of a line. Unless `is_whole`, more members follow those in `line`.

    A batch goes early if the next member cannot join it.
    """
    batch: list[Member] = []
    weight = total = 0
    for member in line:
        is_unknown = member.notes.version > batching.definition.version
        size = membership_of(member.notes).size
        if batch and (is_unknown or weight + size > max_size):
            yield batch
            batch, weight = [], 0
        if is_unknown or (not batch and total > _BYTES_PER_TURN):
            return
        batch.append(member)
        weight, total = weight + size, total + _weight(member)
        if len(batch) == batching.size:
            yield batch
            batch, weight = [], 0
    if batch and is_whole and _closes(batch, batching, now) <= now:
        yield batch

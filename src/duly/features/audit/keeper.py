"""The audit log's keeper, which appends waiting events to the chain, indexes them, and prunes its oldest blocks."""

from contextlib import suppress
from hashlib import sha256
from itertools import chain
from typing import Final

from duly.client.extend.keepers import Turn
from duly.features.audit import blocks, sections
from duly.features.audit.blocks import BLOCK, ENTRIES_PER_BLOCK, HEAD, KIND, PRUNED, Event, Head, encode
from duly.model.clock import NEVER, NOW, SECOND
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Inbox, Message, Record
from duly.model.writes import ABSENT, Delete, Post, Put
from duly.runtime.procedures import Procedure, read, write
from duly.store.contract import MESSAGES_PER_INBOX

_PRUNE_EVERY: Final = 60 * SECOND
_PRUNED_PER_TURN: Final = 2000
_TURNS_TO_CATCH_UP: Final = 3


def run_turn(retention: int | None, turn: Turn) -> Procedure[None]:
    """Chain the waiting events, and prune if it is time.

    Events fall due a moment after they are posted. A turn takes the younger ones too, so turns are few and full.
    """
    if room := MESSAGES_PER_INBOX - len(turn.messages):
        younger = yield from blocks.waiting_messages(room, turn.messages[-1] if turn.messages else None)
        turn.messages += [Message(each.id, each.due, each.body) for each in younger]
    head = blocks.decode_head(turn.state)
    events = [*chain.from_iterable(message.body.splitlines() for message in turn.messages)]
    if retention is not None and head.prune_at <= turn.now:
        events += yield from _prune(turn, head, turn.now - retention)
    starts = range(0, len(events), ENTRIES_PER_BLOCK)
    appended = [_append(turn, head, events[start : start + ENTRIES_PER_BLOCK]) for start in starts]
    yield from sections.extend(turn, head, appended)
    turn.state = encode(head)


def catch_up() -> Procedure[None]:
    """Run a few turns from outside a worker. The head's stamp keeps them and a worker's from clashing."""
    for _ in range(_TURNS_TO_CATCH_UP):
        if not (yield from blocks.waiting_messages(1)):
            return
        heads = yield from blocks.read_head()
        turn = Turn(Inbox(KIND, heads[0] if heads else Record(HEAD, ABSENT, NEVER), []), NOW, [])
        yield from run_turn(None, turn)
        if (yield from write(turn.change())) is None and len(turn.messages) < MESSAGES_PER_INBOX:
            return


def _append(turn: Turn, head: Head, events: list[bytes]) -> tuple[int, bytes]:
    """Add one block, and return its first number and its bytes.

    It may not overwrite another, so a head that was set back stops the log, and erases nothing.
    """
    first = head.last + 1
    block = b"\n".join([head.hash.encode(), *blocks.numbered(first, events)])
    head.last, head.hash = head.last + len(events), sha256(block).hexdigest()
    turn.add(Put(blocks.block_key(first), block, ABSENT))
    turn.writes += [Put(key, b"") for key in blocks.index_keys(first, events)]
    return first, block


def _prune(turn: Turn, head: Head, cutoff: int) -> Procedure[list[bytes]]:
    """Delete old blocks. Return the event that says where the log now starts, so that the chain proves its start."""
    start, window = head.first, blocks.block_key(head.first + _PRUNED_PER_TURN)
    head.prune_at = turn.now + _PRUNE_EVERY
    if not any(_is_older_than(block, cutoff) for block in (yield from read(RecordsByKey([blocks.block_key(start)])))):
        return []
    for block in reversed((yield from read(RecordsByPrefix(BLOCK, _PRUNED_PER_TURN, window)))):
        if blocks.first_number(block.key) != head.first or not _is_older_than(block, cutoff):
            break  # never past a gap: that would hide it
        events = list(map(blocks.event_of, blocks.lines_of(block.value)))
        turn.writes += [Delete(key) for key in (block.key, *blocks.index_keys(head.first, events))]
        head.first += len(events)
    yield from sections.prune(turn, head, start)
    if head.first - start >= _PRUNED_PER_TURN:
        head.prune_at = 0
        turn.add(Post(KIND, HEAD, b""))
    return [encode(Event("", turn.now, PRUNED, "retention", "", "", {"before": head.first}))]


def _is_older_than(block: Record, cutoff: int) -> bool:
    """Whether every event of a block is older than `cutoff`. A damaged block never is."""
    with suppress(ValueError):
        times = [blocks.decode_event(blocks.event_of(line)).at for line in blocks.lines_of(block.value)]
        return max(times) < cutoff
    return False

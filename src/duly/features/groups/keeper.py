"""The keeper of a group. It counts the members, enqueues the callbacks, cancels members, and prunes the group."""

from typing import Final

from msgspec import msgpack

from duly.client.core import Core
from duly.client.extend.keepers import Turn
from duly.features.groups.callbacks import enqueue_callback
from duly.features.groups.cancelling import cancel_members
from duly.features.groups.info import info_of, require_group
from duly.features.groups.stored import (
    CALLBACKS,
    CANCELLED,
    HEADER,
    OPEN,
    PRODUCER,
    TALLY,
    Callbacks,
    Header,
    decode_header,
    decode_tally,
    page_key,
)
from duly.model.clock import NEVER, SECOND
from duly.model.reads import Messages, RecordsByKey
from duly.model.writes import ABSENT, Check, Delete, Put
from duly.runtime.procedures import Procedure, read

_ID_SIZE: Final = 12
_PAGE_SIZE: Final = 250 * _ID_SIZE
_PAGES_CANCELLED_AT_ONCE: Final = 8
_PAGES_DELETED_AT_ONCE: Final = 1000
_SHORTEST_KEEP: Final = 10.0  # long enough for a caller that waits for the group to read it


class GroupTurn:
    """One turn of a group's keeper."""

    def __init__(self, core: Core, turn: Turn) -> None:
        self._core = core
        self._turn = turn
        self._id = turn.key.removeprefix(TALLY)
        self._tally = decode_tally(turn.state)

    def run(self) -> Procedure[None]:
        turn, tally = self._turn, self._tally
        if not turn.state and not (yield from self._read(HEADER)):
            # The group has been pruned. Someone has retried a member of it, which is counted until it ends.
            tally.finished = tally.prune_at = turn.now
        tally.take(turn.messages)
        if tally.is_cancelled or tally.finished:
            yield from self._use_up_ids()
        if not tally.finished and tally.has_had_death and not tally.has_reported_death:
            yield from self._report_death()
        elif not tally.finished and (yield from self._has_ended()):
            yield from self._finish()
        self._store_full_pages()
        is_pruned = tally.finished and (yield from self._prune())
        turn.state = b"" if is_pruned else msgpack.encode(tally)

    def _store_full_pages(self) -> None:
        tally = self._tally
        full = len(tally.ids) - len(tally.ids) % _PAGE_SIZE
        for start in range(0, full, _PAGE_SIZE):
            self._turn.add(Put(page_key(self._id, tally.next_page), tally.ids[start : start + _PAGE_SIZE]))
            tally.next_page += 1
        tally.ids = tally.ids[full:]

    def _use_up_ids(self) -> Procedure[None]:
        """Drop the oldest of the members' ids, after cancelling those members if the group is cancelled."""
        turn, tally = self._turn, self._tally
        most = _PAGES_CANCELLED_AT_ONCE if tally.is_cancelled else _PAGES_DELETED_AT_ONCE
        keys = [page_key(self._id, number) for number in range(tally.first_page, tally.next_page)[:most]]
        tally.first_page += len(keys)
        turn.writes += [Delete(key) for key in keys]
        room = (most - len(keys)) * _PAGE_SIZE
        ids, tally.ids = tally.ids[:room], tally.ids[room:]
        if tally.is_cancelled:
            pages = (yield from read(RecordsByKey(keys))) if keys else []
            ids = b"".join([*(page.value for page in pages), ids])
            yield from cancel_members(self._core, turn, self._id, ids.hex(" ", _ID_SIZE).split())
        if tally.has_ids:
            turn.schedule()

    def _report_death(self) -> Procedure[None]:
        """Enqueue `on_dead`. The group finishes in a later turn, since `then` may need the same unique key."""
        tally = self._tally
        _, callbacks = yield from self._read_setup()
        if callbacks.on_dead:
            info = yield from require_group(self._id)  # this turn may have only some of a commit's messages
            tally.on_dead_job = yield from enqueue_callback(self._core, self._turn, callbacks.on_dead, info)
        tally.has_reported_death = True
        self._turn.schedule()

    def _has_ended(self) -> Procedure[bool]:
        """Return whether the block has ended and every member has finished.

        Counts that balance are not enough, as this turn may have a member's end and not the members that it added. But
        those committed no later than that end, so a read made now finds their messages.
        """
        turn, tally = self._turn, self._tally
        if tally.pending or (tally.is_cancelled and tally.has_ids):
            return False
        if (yield from self._read(OPEN)):
            return False
        messages = yield from read(Messages(len(turn.messages) + 1, (turn.key, 0, 0)))
        return {each.id for each in messages if each.key == turn.key} <= {each.id for each in turn.messages}

    def _finish(self) -> Procedure[None]:
        turn, tally = self._turn, self._tally
        header, callbacks = yield from self._read_setup()
        tally.finished, tally.ids = turn.now, b""
        info = info_of(self._id, header, tally, is_open=False)
        if callbacks.then:
            tally.then_job = yield from enqueue_callback(self._core, turn, callbacks.then, info)
        # With the guard of `Group.cancel`, this puts a cancel either before the end or after it.
        turn.add(Delete(CALLBACKS + self._id))
        if not tally.is_cancelled:
            turn.add(Check(CANCELLED + self._id, ABSENT))
        if tally.has_ids:
            turn.schedule()
        self._prune_later(header.keep)
        counts = {"total": info.total, "done": info.done, "dead": info.dead, "cancelled": info.cancelled}
        turn.emit("group.finished", id=self._id, state=info.state, **counts)

    def _prune_later(self, keep: float | None) -> None:
        self._tally.prune_at = NEVER if keep is None else self._turn.now + round(max(keep, _SHORTEST_KEEP) * SECOND)
        if keep is not None:
            self._turn.schedule(self._tally.prune_at)

    def _prune(self) -> Procedure[bool]:
        """Delete a finished group's records if its time has come, and return whether it has."""
        turn, tally = self._turn, self._tally
        if turn.now < tally.prune_at or tally.pending > 0 or tally.has_ids:
            return False
        if tally.is_cancelled and (yield from self._read(PRODUCER)):  # whatever it still adds must be cancelled too
            self._prune_later(0)
            return False
        turn.add((Delete(HEADER + self._id), Delete(CANCELLED + self._id)))
        return True

    def _read_setup(self) -> Procedure[tuple[Header, Callbacks]]:
        """Return an unfinished group's header and callbacks."""
        values = yield from self._read(HEADER, CALLBACKS)
        return decode_header(values[HEADER]), msgpack.decode(values[CALLBACKS], type=Callbacks)

    def _read(self, *prefixes: str) -> Procedure[dict[str, bytes]]:
        """Return the values of those of the group's records that exist, by their prefixes."""
        records = yield from read(RecordsByKey([prefix + self._id for prefix in prefixes]))
        return {record.key.removesuffix(self._id): record.value for record in records}

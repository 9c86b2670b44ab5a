"""Which permits of one gate are out.

Each has a ticket that is never used again, so one that comes back twice counts once. Tickets are bits in pages. The
newest pages are in the keeper's state and the rest in records of their own, so a turn touches only what changes.
"""

import os
from collections.abc import Collection
from typing import Final

from msgspec import Struct, msgpack

from duly.client.extend.keepers import Turn
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure, read

_PAGE: Final = 60
_PAGES_AT_HAND: Final = 16


class PermitState(Struct, array_like=True):
    """A keeper's state. `size` is 0 until it is known, and `task` is that of the last job to come by."""

    last: int
    size: int = 0
    out: int = 0
    task: str = ""
    pages: dict[int, int] = {}


decode_permit_state: Final = msgpack.Decoder(PermitState).decode
_encode: Final = msgpack.Encoder().encode


class Permits:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._fetched: list[int] = []
        # A keeper that has been idle remembers nothing, so it starts far from any ticket that it gave before.
        self.state = decode_permit_state(turn.state) if turn.state else PermitState(int.from_bytes(os.urandom(6)))

    @property
    def free(self) -> int:
        return self.state.size - self.state.out

    def take_back(self, permit_ids: Collection[int]) -> Procedure[None]:
        pages = self.state.pages
        if wanted := {
            self._key(page): page for page in {permit_id // _PAGE for permit_id in permit_ids} - pages.keys()
        }:
            for record in (yield from read(RecordsByKey(list(wanted)))):
                pages[wanted[record.key]] = int(record.value)
                self._fetched.append(wanted[record.key])
        for permit_id in permit_ids:
            page, bit = divmod(permit_id, _PAGE)
            if pages.get(page, 0) >> bit & 1:
                pages[page] ^= 1 << bit
                self.state.out -= 1

    def issue(self) -> int:
        state = self.state
        state.last += 1
        state.out += 1
        page, bit = divmod(state.last, _PAGE)
        state.pages[page] = state.pages.get(page, 0) | 1 << bit
        return state.last

    def save(self, even_if_idle: bool) -> None:
        turn, state = self._turn, self.state
        in_use = sorted([item for item in state.pages.items() if item[1]])
        state.pages, older = dict(in_use[-_PAGES_AT_HAND:]), dict(in_use[:-_PAGES_AT_HAND])
        turn.writes += [Put(self._key(page), b"%d" % bits) for page, bits in older.items()]
        turn.writes += [Delete(self._key(page)) for page in self._fetched if page not in older]
        turn.state = _encode(state) if state.out or even_if_idle else b""

    def _key(self, page: int) -> str:
        return f"permits {page} of {self._turn.key}"

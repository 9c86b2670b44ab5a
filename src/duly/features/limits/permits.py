"""Records which permits of one gate are in use.

A permit id is never reused, so a permit that comes back twice counts once. Each id is a bit in a page. The newest pages
are in the keeper's state and the rest in records of their own, so a turn touches only the pages that change.
"""

import os
from collections.abc import Collection, Mapping
from typing import Final

from msgspec import Struct, msgpack

from duly.client.extend.keepers import Turn
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete, Put
from duly.runtime.procedures import Procedure, read

_IDS_PER_PAGE: Final = 60
_PAGES_IN_STATE: Final = 16


class PermitState(Struct, array_like=True):
    """The stored state of a limit's keeper."""

    last_id: int  # the last permit id that was issued
    size: int = 0  # the number of permits, or the total cost that they may have; 0 until that is known
    in_use: int = 0  # in the same unit
    task: str = ""  # of the last job that came to the gate
    pages: dict[int, int] = {}  # by page number, a bit for each id that is in use
    usual_cost: int = 0  # of the last jobs that came to the gate; 0 if it counts jobs
    is_overridden: bool = False  # `size` is an operator's
    alarm: int = 0  # when the message for the end of a pause is due


decode_permit_state: Final = msgpack.Decoder(PermitState).decode
_encode: Final = msgpack.Encoder().encode


class Permits:
    """The permits of one gate, during one turn of its keeper."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._fetched: list[int] = []
        # An idle keeper has no state. A random start keeps its new ids far from any that it issued before.
        self.state = decode_permit_state(turn.state) if turn.state else PermitState(int.from_bytes(os.urandom(6)))

    @property
    def free(self) -> int:
        return self.state.size - self.state.in_use

    def fits(self, cost: int) -> bool:
        """Whether a permit of this cost is free. One that is larger than the whole limit goes when no other is out."""
        free = self.free
        return free > 0 and (cost <= free or not self.state.in_use)

    def take_back(self, permit_ids: Collection[int], costs: Mapping[int, int]) -> Procedure[set[int]]:
        """Free these permits, each of which cost 1 unless it is in `costs`. Return the ids that were not in use."""
        pages, unused = self.state.pages, set()
        missing = {permit_id // _IDS_PER_PAGE for permit_id in permit_ids} - pages.keys()
        if wanted := {self._key(page): page for page in missing}:
            for record in (yield from read(RecordsByKey(list(wanted)))):
                pages[wanted[record.key]] = int(record.value)
                self._fetched.append(wanted[record.key])
        for permit_id in permit_ids:
            page, bit = divmod(permit_id, _IDS_PER_PAGE)
            if pages.get(page, 0) >> bit & 1:
                pages[page] ^= 1 << bit
                self.state.in_use -= costs.get(permit_id, 1)
            else:
                unused.add(permit_id)
        return unused

    def issue(self, cost: int) -> int:
        """Take a permit, and return its id."""
        state = self.state
        state.last_id += 1
        state.in_use += cost
        page, bit = divmod(state.last_id, _IDS_PER_PAGE)
        state.pages[page] = state.pages.get(page, 0) | 1 << bit
        return state.last_id

    def save(self, even_if_idle: bool) -> None:
        """Write the changes to the turn. With no permit in use the state is deleted, unless `even_if_idle`."""
        turn, state = self._turn, self.state
        pages = state.pages = {page: bits for page, bits in state.pages.items() if bits}
        if len(pages) > _PAGES_IN_STATE or self._fetched:
            older = {page: pages.pop(page) for page in sorted(pages)[:-_PAGES_IN_STATE]}
            turn.writes += [Put(self._key(page), b"%d" % bits) for page, bits in older.items()]
            turn.writes += [Delete(self._key(page)) for page in self._fetched if page not in older]
        turn.state = _encode(state) if state.in_use or even_if_idle else b""

    def _key(self, page: int) -> str:
        return f"permits {page} of {self._turn.key}"

"""Remembers how far a claim got in each busy lane.

A claimed job leaves a dead index entry at the head of its lane until vacuum removes it, which an old snapshot can
put off for hours. A search from the head walks over all of them; one from the last rank claimed, over none. But that
passes over a job that lands further forward, so the head is searched again as often as 3% of the time allows.
"""

import time
from collections.abc import Mapping
from typing import Final

from duly.store.contract import Claim, Lane
from duly.store.postgres.encoding.replies import Unpacked

_JOBS_IN_EXACT_ORDER: Final = 5000
_SEARCH_INTERVAL_FACTOR: Final = 30
_LONGEST_SEARCH_INTERVAL: Final = 1.0


class ClaimCursors:
    def __init__(self) -> None:
        self._ranks: dict[Lane, int] = {}
        self._until = 0.0
        self._claimed = 0

    def current(self) -> Mapping[Lane, int]:
        if self._ranks and time.monotonic() >= self._until:
            self._ranks = {}
        return self._ranks

    def update(self, claim: Claim, answer: Unpacked) -> None:
        reply = answer.reply
        self._claimed += len(reply.jobs)
        if claim.limit == 0:
            return
        if self._ranks:  # a job may have been passed over
            reply.next_due = min(reply.next_due, reply.now)
        if not reply.jobs:
            self._ranks = {}
        elif self._claimed > _JOBS_IN_EXACT_ORDER:
            if not self._ranks:
                self._until = time.monotonic() + min(
                    _LONGEST_SEARCH_INTERVAL, answer.search_time / 1e6 * _SEARCH_INTERVAL_FACTOR
                )
            self._ranks |= {claim.lanes[lane]: rank for lane, rank in answer.last_ranks.items()}

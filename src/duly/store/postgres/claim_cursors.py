"""This module lets a claim resume where the last one stopped in a busy lane.

A claimed job leaves a dead index entry at the head of its lane until vacuum removes it, which an old snapshot can put
off for hours. A search from the head walks over all of these entries; a search from the last rank claimed, over none.
But that skips a job that lands further forward, so the head is searched again as often as 3% of the time allows.
"""

import time
from collections.abc import Mapping
from typing import Final

from duly.store.contract import Claim, Lane
from duly.store.postgres.encoding.replies import Unpacked

_JOBS_IN_EXACT_ORDER: Final = 5000  # a connection uses no cursors until it has claimed this many
_SEARCH_INTERVAL_FACTOR: Final = 30  # times the duration of the last search from the head
_LONGEST_SEARCH_INTERVAL: Final = 1.0


class ClaimCursors:
    """The rank of the last job that one connection claimed from each lane."""

    def __init__(self) -> None:
        self._ranks: dict[Lane, int] = {}
        self._until = 0.0
        self._claimed = 0

    def current(self) -> Mapping[Lane, int]:
        """Return the ranks from which the next claim should search. Other lanes are searched from their heads."""
        if self._ranks and time.monotonic() >= self._until:
            self._ranks = {}
        return self._ranks

    def update(self, claim: Claim, answer: Unpacked) -> None:
        """Move the cursors past what a claim took. If it may have skipped a job, make `next_due` now."""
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

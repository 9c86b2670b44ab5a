"""This module puts together the answers to reads that a store has cut short, and works out what is left to ask for."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec.structs import replace

from duly.model.reads import Counts, JobsById, JobsInLane, Messages, Read, RecordsByKey, RecordsByPrefix

READS_PER_EXCHANGE: Final = 4000


class PartialReads:
    """The reads of one request, while they are answered over several exchanges.

    Send `remaining` and give the answers to `add`, until nothing remains. `answers` is then complete.
    """

    def __init__(self, reads: Sequence[Read]) -> None:
        self._reads = reads
        self._answer_so_far: list[Any] = []  # to the first read that remains
        self.answers: list[list[Any]] = []
        self.remaining = list(reads)

    def add(self, complete: Sequence[list[Any]], partial: list[Any]) -> None:
        """Add the complete answers to the first remaining reads, and the beginning of the answer to the next."""
        for items in complete:
            if self._extend(items):  # a repeated job has taken the place of another, so the answer is still short
                break
            self.answers.append(self._answer_so_far)
            self._answer_so_far = []
        else:
            self._extend(partial)
        self.remaining = list(self._reads[len(self.answers) :])
        if self._answer_so_far:
            self.remaining[0] = _rest_of(self.remaining[0], self._answer_so_far)

    def _extend(self, items: list[Any]) -> bool:
        """Add items to the current answer. Return whether a job came twice, having moved back in its lane.

        Only the later row of such a job is kept.
        """
        earlier = self._answer_so_far
        if earlier and isinstance(self._reads[len(self.answers)], JobsInLane):
            ids = {job.id for job in items}
            earlier = [job for job in earlier if job.id not in ids]
        has_repeats = len(earlier) < len(self._answer_so_far)
        self._answer_so_far = earlier + items
        return has_repeats


def _rest_of(read: Read, given: list[Any]) -> Read:
    """Return a read for what comes after the items that were already given."""
    match read:
        case JobsById():
            ids = {job.id for job in given}
            return replace(read, ids=[id for id in read.ids if id not in ids])
        case RecordsByKey():
            keys = {record.key for record in given}
            return replace(read, keys=[key for key in read.keys if key not in keys])
        case JobsInLane() | Messages():
            return replace(read, limit=read.limit - len(given), after=given[-1].cursor)
        case RecordsByPrefix():
            return replace(read, limit=read.limit - len(given), after=given[-1].key)
        case Counts():
            return replace(read, after=given[-1].cursor)
    raise AssertionError(f"a store has answered a {type(read).__name__} in part")

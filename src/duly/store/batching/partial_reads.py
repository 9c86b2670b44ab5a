"""Puts together the answers to reads that a store has cut short, and works out what is left to ask for."""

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
        self._begun: list[Any] = []  # the answer so far to the first read that remains
        self.answers: list[list[Any]] = []
        self.remaining = list(reads)

    def add(self, whole: Sequence[list[Any]], partial: list[Any]) -> None:
        """Take the whole answers to the first remaining reads, and the beginning of the answer to the next."""
        for items in whole:
            if self._extend(items):  # a repeated job has taken the place of another, so the answer is still short
                break
            self.answers.append(self._begun)
            self._begun = []
        else:
            self._extend(partial)
        self.remaining = list(self._reads[len(self.answers) :])
        if self._begun:
            self.remaining[0] = _rest_of(self.remaining[0], self._begun)

    def _extend(self, items: list[Any]) -> bool:
        """Returns whether a job came again, having moved back in its lane. Only its later row is kept."""
        earlier = self._begun
        if earlier and isinstance(self._reads[len(self.answers)], JobsInLane):
            ids = {job.id for job in items}
            earlier = [job for job in earlier if job.id not in ids]
        has_repeats = len(earlier) < len(self._begun)
        self._begun = earlier + items
        return has_repeats


def _rest_of(read: Read, given: list[Any]) -> Read:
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

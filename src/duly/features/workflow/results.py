"""Stores a large result once, however many steps of however many runs get it from the same job.

The result is a record under the job's id. Each run that uses it has two empty records: one under that key, which counts
as a reference, and one in its own history, which leads back to the first. The last run whose history is deleted deletes
the result.
"""

from typing import Final

from msgspec import Raw
from msgspec.structs import replace

from duly.client.extend.keepers import Turn
from duly.features.workflow.addresses import LARGEST_IN_MESSAGE, Address
from duly.features.workflow.history import History, Outcome
from duly.model.notes import NOTHING
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.rows import Record
from duly.model.writes import Check, Delete, Put, Write
from duly.runtime.procedures import Procedure, Request, read

_RESULT: Final = "step result:"
_IN_HISTORY: Final = "result:"


def deliver(addresses: list[Address], outcome: Outcome, is_own: bool = False) -> list[Write]:
    """Return the writes that give one job's outcome to steps. `is_own` says that a step made the job for itself."""
    writes: list[Write] = []
    if len(outcome.result) > LARGEST_IN_MESSAGE and addresses and not (is_own and len(addresses) == 1):
        writes.append(Put(_RESULT + outcome.job, bytes(outcome.result)))
        for run in dict.fromkeys(address.flow for address in addresses):
            writes += [Put(_use_key(outcome.job, run), b""), Put(History(run).prefix + _IN_HISTORY + outcome.job, b"")]
        outcome = replace(outcome, result=NOTHING, result_apart=True)
    for address in addresses:
        writes += address.deliver(outcome)
    return writes


class ResultReader:
    """Reads results that are stored apart. It remembers the last, since neighbouring steps tend to have the same."""

    def __init__(self) -> None:
        self._job, self._result = "", NOTHING

    def fill_in(self, outcome: Outcome) -> Procedure[Outcome]:
        """Return the outcome with its result in place."""
        if outcome.job != self._job:
            (record,) = yield from read(RecordsByKey([_RESULT + outcome.job]))
            self._job, self._result = outcome.job, Raw(record.value)
        return replace(outcome, result=self._result)


def read_apart(job: str) -> Procedure[Raw | None]:
    """Return a job's result that is stored apart, or None if the last run that used it has been pruned."""
    return next((Raw(record.value) for record in (yield from read(RecordsByKey([_RESULT + job])))), None)


def release(turn: Turn, run: str, deleted: list[Record]) -> Procedure[None]:
    """Drop a run's references to the results that these deleted records of its history lead to.

    Guards keep this right when two runs do it at once. A run that starts to use a result always writes it again.
    """
    prefix = History(run).prefix + _IN_HISTORY
    for job in [record.key.removeprefix(prefix) for record in deleted if record.key.startswith(prefix)]:
        reads = RecordsByPrefix(_use_key(job, ""), 2, reverse=True), RecordsByKey([_RESULT + job])
        uses, results = (yield Request(reads=reads)).reads
        turn.add(Delete(_use_key(job, run)))
        if others := [use for use in uses if use.key != _use_key(job, run)]:
            turn.add(Check(others[0].key, others[0].stamp))
        else:
            turn.writes += [Delete(result.key, result.stamp) for result in results]


def _use_key(job: str, run: str) -> str:
    return f"{_RESULT}{job}:{run}"

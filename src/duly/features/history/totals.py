"""One record of running totals for each queue and task. They only rise, as a metrics scraper needs."""

from functools import partial
from typing import Final

from msgspec import Struct, json

from duly.features.history.shared_records import OTHER, PREFIX, Edit, decoded
from duly.model.clock import SECOND, after
from duly.model.reads import RecordsByKey
from duly.model.stats import JobStats, StatsByMinute
from duly.runtime.procedures import Procedure, read

MOST_PAIRS: Final = 300
_KEY: Final = PREFIX + "totals"
_DAY: Final = 24 * 3600
_KEPT: Final = 40 * _DAY  # after the last write, so that a monthly job finds its totals
_SEPARATOR: Final = "\t"  # no name has a control character


class _Total(Struct, array_like=True, gc=False):
    """The totals of one queue and task. `touched` is when they last rose, in seconds."""

    touched: int
    stats: JobStats


_TOTALS: Final = json.Decoder(dict[str, _Total])


def read_totals() -> Procedure[dict[tuple[str, str], JobStats]]:
    """Return the totals by queue and task."""
    records = yield from read(RecordsByKey([_KEY]))
    totals = decoded(_TOTALS, records[0].value) if records else {}
    return {name.partition(_SEPARATOR)[::2]: total.stats for name, total in totals.items()}


def edit(stats_by_minute: StatsByMinute, now: int) -> Edit:
    """Return the edit that adds these sums to the totals."""
    return Edit(_KEY, after(_KEPT), partial(_added, stats_by_minute, now // SECOND))


def _added(stats_by_minute: StatsByMinute, now: int, stored: bytes) -> bytes:
    """Return the record with these sums added.

    Once it is full, a new pair of queue and task replaces one that has been idle for a day, or is counted under
    `OTHER`.
    """
    totals, rest = decoded(_TOTALS, stored), OTHER + _SEPARATOR + OTHER
    new = [(queue + _SEPARATOR + task, stats) for (_, queue, task), stats in stats_by_minute.items()]
    idle = {name for name, total in totals.items() if total.touched < now - _DAY} - {rest, *dict(new)}
    for name, stats in new:
        if name not in totals and len(totals) - (rest in totals) >= MOST_PAIRS:
            if idle:
                del totals[idle.pop()]
            else:
                name = rest
        total = totals.get(name) or totals.setdefault(name, _Total(now, JobStats()))
        total.touched = now
        total.stats.add(stats)
    return json.encode(totals)

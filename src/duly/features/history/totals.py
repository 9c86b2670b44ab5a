"""One record of running totals for each queue and task, which only rise: what a scraper needs."""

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
_BETWEEN: Final = "\t"  # no name has a control character


class _Total(Struct, array_like=True, gc=False):
    touched: int
    tally: JobStats


_TOTALS: Final = json.Decoder(dict[str, _Total])


def read_totals() -> Procedure[dict[tuple[str, str], JobStats]]:
    """By queue and task."""
    records = yield from read(RecordsByKey([_KEY]))
    totals = decoded(_TOTALS, records[0].value) if records else {}
    return {name.partition(_BETWEEN)[::2]: total.tally for name, total in totals.items()}


def edit(tallies: StatsByMinute, now: int) -> Edit:
    return Edit(_KEY, after(_KEPT), partial(_added, tallies, now // SECOND))


def _added(tallies: StatsByMinute, now: int, stored: bytes) -> bytes:
    """Once the record is full, a new pair takes the place of one that has been idle for a day, or joins the rest."""
    totals, rest = decoded(_TOTALS, stored), OTHER + _BETWEEN + OTHER
    new = [(queue + _BETWEEN + task, tally) for (_, queue, task), tally in tallies.items()]
    idle = {name for name, total in totals.items() if total.touched < now - _DAY} - {rest, *dict(new)}
    for name, tally in new:
        if name not in totals and len(totals) - (rest in totals) >= MOST_PAIRS:
            if idle:
                del totals[idle.pop()]
            else:
                name = rest
        total = totals.get(name) or totals.setdefault(name, _Total(now, JobStats()))
        total.touched = now
        total.tally.add(tally)
    return json.encode(totals)

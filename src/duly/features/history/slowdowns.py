"""Finds the point at which a task's running time rose, if it did and has not come down again.

It splits the task's points in two where their mean levels (see `Cell`) differ most. A t-test rules out chance, and the
percentiles on either side then say whether the rise is large enough to matter.
"""

from math import sqrt
from typing import Final, NamedTuple

from duly.features.history.task_cells import Cell, sum_durations
from duly.features.history.task_records import Layout
from duly.features.history.task_stats import Slowdown
from duly.model.clock import SECOND, to_datetime

_FEWEST_BEFORE: Final = 5
_FEWEST_AFTER: Final = 3
_LEAST_T: Final = 4.5  # high, since a thousand tasks are each tried at every point
_LEAST_VARIANCE: Final = 0.25  # runs that share a bucket still differ
_LEAST_FACTORS: Final = {50: 1.5, 95: 2.0}  # by percentile
_LEAST_RISE: Final = 0.005  # seconds


class _Shift(NamedTuple):
    """A change of the mean level, starting with the cell at `position`."""

    position: int
    before: float
    after: float


def find_slowdown(cells: list[Cell], layout: Layout) -> Slowdown | None:
    """Return the slowdown in one task's cells, which are in order of time."""
    cells = [cell for cell in cells if cell.runs]
    if not (rise := _clearest_shift(cells, layout, 1)):
        return None
    earlier, later = cells[: rise.position], cells[rise.position :]
    if (fall := _clearest_shift(later, layout, -1)) and fall.after < (rise.before + fall.before) / 2:
        return None
    old, new = sum_durations(cell.ran for cell in earlier), sum_durations(cell.ran for cell in later)
    if not (old.counts and new.counts):  # they are damaged
        return None
    since = to_datetime(layout.start_of(later[0].at) * SECOND)
    for percentile, least_factor in _LEAST_FACTORS.items():
        found = Slowdown(since, percentile, old.percentile(percentile), new.percentile(percentile))
        if found.factor >= least_factor and found.after - found.before >= _LEAST_RISE:
            return found
    return None


def _clearest_shift(cells: list[Cell], layout: Layout, sign: int) -> _Shift | None:
    """Return the rise (or with a `sign` of -1, the fall) that explains the most variance, unless it may be chance."""
    runs, levels = sum([cell.runs for cell in cells]), sum([cell.levels for cell in cells])
    best, most_explained = None, 0.0
    earlier_runs = earlier_levels = next_point = 0
    for position, cell in enumerate(cells):
        if cell.at >= next_point:
            next_point, later_runs = layout.start_of(cell.at) + layout.seconds, runs - earlier_runs
            if earlier_runs >= _FEWEST_BEFORE and later_runs >= _FEWEST_AFTER:
                before, after = earlier_levels / earlier_runs, (levels - earlier_levels) / later_runs
                explained = (after - before) ** 2 * earlier_runs * later_runs / runs
                if explained > most_explained and sign * (after - before) > 0:
                    best, most_explained = _Shift(position, before, after), explained
        earlier_runs += cell.runs
        earlier_levels += cell.levels
    if best is None:
        return None
    unexplained = sum([cell.squares for cell in cells]) - levels**2 / runs - most_explained
    return best if sqrt(most_explained / max(unexplained / (runs - 2), _LEAST_VARIANCE)) >= _LEAST_T else None

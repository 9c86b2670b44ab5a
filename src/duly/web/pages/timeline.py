"""This module lays out a run's steps, branches and undos on one axis of time."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Final, NamedTuple

from duly.features.workflow.step_details import StepDetails

_NARROWEST: Final = 0.8


class TimelineRow(NamedTuple):
    """A step, the number of branches that it is within, and the (depth, name) of those whose first step it is."""

    step: StepDetails
    depth: int
    opens: list[tuple[int, str]]


class Timeline:
    """The rows of some steps, with those of each branch together. What has not ended lasts until `now`."""

    def __init__(self, steps: Sequence[StepDetails], now: datetime) -> None:
        spans = [span for step in steps for span in (step.info, step.undo) if span]
        self.start = min(span.began_at for span in spans)
        self.length = max(max(span.ended_at or now for span in spans) - self.start, timedelta(milliseconds=1))
        self._now = now
        first_steps: dict[str, int] = {}
        keyed = []
        for step in steps:
            number, branches = step.info.number, _branches_around(step)
            opens = [(depth, name) for depth, name in enumerate(branches) if name not in first_steps]
            key = [*(first_steps.setdefault(name, number) for name in branches), number]
            keyed.append((key, TimelineRow(step, len(branches), opens)))
        self.rows = [row for _, row in sorted(keyed, key=lambda pair: pair[0])]

    def bar(self, began: datetime, ended: datetime | None) -> tuple[float, float]:
        """Returns the left edge and the width of a span, in hundredths of the axis."""
        width = max(_NARROWEST, 100 * (((ended or self._now) - began) / self.length))
        return round(min(100 * ((began - self.start) / self.length), 100 - width), 2), round(width, 2)


def _branches_around(step: StepDetails) -> list[str]:
    """Returns the branches that a step is within, from the outermost: "2.3" and "2.3/1.1" for the latter."""
    return list(accumulate(step.info.branch.split("/"), "{}/{}".format)) if step.info.branch else []

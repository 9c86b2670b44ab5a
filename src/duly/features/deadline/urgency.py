"""`Urgency`, the rule by which a job's priority follows the time that it has left."""

from collections.abc import Callable
from typing import Final, Literal, TypeAlias

from duly.client import checks
from duly.client.checks import Duration
from duly.client.options import check_priority
from duly.model.errors import InvalidOption
from duly.model.rows import MAX_PRIORITY

Curve: TypeAlias = Literal["linear", "exponential", "step"] | Callable[[float, int], float]

_POWERS: Final = {"linear": 1, "exponential": 2, "step": 0}


class Urgency:
    """How a task's jobs gain priority as their deadlines near.

    Once the fraction of a job's time that is left falls under `threshold`, its priority follows `curve`. A named curve
    leads to `max_priority`. A function takes that fraction and the job's first priority, and returns the new priority.
    A priority never drops, and is raised at most once each `interval`. A job that is still waiting at its deadline runs
    anyway, or with `on_miss="dead"` never starts.
    """

    def __init__(
        self,
        curve: Curve = "linear",
        *,
        threshold: float = 0.5,
        max_priority: int = 95,
        interval: Duration = 5,
        on_miss: Literal["run", "dead"] = "run",
    ) -> None:
        if not callable(curve):
            checks.choice("Urgency's curve, unless it is a function of (left, base),", curve, _POWERS)
        self.curve: Final = curve
        self.threshold: Final = checks.fraction("threshold", threshold)
        self.max_priority: Final = check_priority("max_priority", max_priority)
        self.interval: Final = checks.duration("interval", interval, zero=False)
        self.on_miss: Final = checks.choice("on_miss", on_miss, ("run", "dead"))

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in vars(self).items() if name != "curve")
        return f"duly.Urgency({self.curve!r}{options})"

    def priority(self, left: float, base: int) -> int:
        """Return the priority of a job that began at `base`, and has the fraction `left` of its time remaining."""
        if left >= self.threshold:
            return base
        if callable(self.curve):
            return max(base, min(round(self.curve(left, base)), MAX_PRIORITY))
        pressure: float = (1 - left / self.threshold) ** _POWERS[self.curve]
        return max(base, round(base + (self.max_priority - base) * pressure))

    def rises_under(self, priority: int, base: int) -> float:
        """Return the fraction of time left under which a job's priority may pass `priority`, or 0 if it never will."""
        if callable(self.curve):
            return self.threshold
        if max(priority, base) >= self.max_priority:
            return 0.0
        if self.curve == "step":
            return self.threshold
        pressure = (max(priority - base, 0) + 0.5) / (self.max_priority - base)
        return float(self.threshold * (1 - pressure ** (1 / _POWERS[self.curve])))


def check_urgency(option: str, value: object) -> Urgency:
    if not isinstance(value, Urgency):
        raise InvalidOption(
            f'{option} must be a duly.Urgency, such as Urgency("linear"); got a {type(value).__name__}.'
        )
    return value

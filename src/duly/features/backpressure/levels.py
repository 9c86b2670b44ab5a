"""The rule: from what is stored and what has just been measured, a queue's level and its workers' share of slots."""

from typing import Final

from msgspec import Struct

from duly.features.backpressure.settings import Backpressure, Cause, Level
from duly.model.clock import SECOND

SHARE_STEP: Final = 0.25
_LEVELS: Final[tuple[Level, ...]] = ("normal", "warning", "critical")
_SHARES: Final = (1.0, 0.5, SHARE_STEP)
_LONGEST_OVERLAP: Final = 5 * SECOND


class SharedLevel(Struct, frozen=True, omit_defaults=True):
    """What the fleet agrees on. `met` says, for each cause, when its warning and critical thresholds were last met."""

    level: Level = "normal"
    cause: Cause | None = None
    share: float = 1.0
    stepped: int = 0
    met: dict[Cause, tuple[int, int]] = {}
    judged: int = 0


def next_level(before: SharedLevel, rules: Backpressure, depth: int, error_rate: float | None, now: int) -> SharedLevel:
    """Gives `before` itself if there is nothing to store."""
    if 0 < before.judged - now < _LONGEST_OVERLAP:  # a later look has overtaken this one, which must not undo it
        now = before.judged
    cooldown = round(rules.cooldown * SECOND)  # type: ignore[arg-type]
    met: dict[Cause, tuple[int, int]] = {}
    heights: dict[Cause, int] = {}
    measures: dict[Cause, float] = {"errors": error_rate or 0, "depth": depth}
    for cause, measure in measures.items():
        pairs = zip(rules.thresholds(cause), before.met.get(cause, (0, 0)), strict=True)
        warning, critical = (_last_met(bool(mark and measure >= mark), last, cooldown, now) for mark, last in pairs)
        heights[cause] = 2 if critical else 1 if warning else 0
        if heights[cause]:
            met[cause] = warning, critical
    worst = max(heights, key=heights.__getitem__)

    ceiling = _SHARES[heights["errors"]]
    # Depth only dips the share, as it sets in. Were it a ceiling, fewer slots would keep the queue deep for ever.
    dips = rules.slow_for_depth and "depth" in met and "depth" not in before.met
    share, stepped = before.share, before.stepped
    if (lowered := min(ceiling, _SHARES[dips])) < share:
        share, stepped = lowered, now
    elif share < ceiling and not 0 <= now - stepped < cooldown:
        share, stepped = share + SHARE_STEP, now

    fields = _LEVELS[heights[worst]], worst if met else None, share, stepped, met
    return before if SharedLevel(*fields, before.judged) == before else SharedLevel(*fields, now)


def _last_met(is_met: bool, last: int, cooldown: int, now: int) -> int:
    """0 once it has cooled down. It moves in tenths of a cool-down, so that most looks have nothing to store."""
    if is_met:
        return last if 0 <= now - last < cooldown // 10 else now
    return last if 0 <= now - last < cooldown else 0

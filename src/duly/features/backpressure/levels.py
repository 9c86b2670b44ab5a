"""The rule of backpressure: from a queue's stored level and a new sample, its level and its workers' share of slots."""

from typing import Final

from msgspec import Struct

from duly.features.backpressure.settings import Backpressure, Cause, Level
from duly.model.clock import SECOND

SHARE_STEP: Final = 0.25
_LEVELS: Final[tuple[Level, ...]] = ("normal", "warning", "critical")
_SHARES: Final = (1.0, 0.5, SHARE_STEP)  # at each level
_LONGEST_OVERLAP: Final = 5 * SECOND


class SharedLevel(Struct, frozen=True, omit_defaults=True):
    """A queue's stored level, which all processes share. Its times are by the store's clock."""

    level: Level = "normal"
    cause: Cause | None = None
    share: float = 1.0  # of each worker's slots
    stepped: int = 0  # when `share` last changed
    met: dict[Cause, tuple[int, int]] = {}  # when the warning and the critical threshold were last met
    judged: int = 0  # when this was worked out


def next_level(before: SharedLevel, rules: Backpressure, depth: int, error_rate: float | None, now: int) -> SharedLevel:
    """Return the level that follows from this sample, which is `before` itself if there is nothing to store."""
    if 0 < before.judged - now < _LONGEST_OVERLAP:  # a later sample has overtaken this one, which must not undo it
        now = before.judged
    cooldown = round(rules.cooldown * SECOND)  # type: ignore[arg-type]
    met: dict[Cause, tuple[int, int]] = {}
    severities: dict[Cause, int] = {}  # indexes of `_LEVELS`
    measures: dict[Cause, float] = {"errors": error_rate or 0, "depth": depth}
    for cause, measure in measures.items():
        pairs = zip(rules.thresholds(cause), before.met.get(cause, (0, 0)), strict=True)
        warning, critical = (_last_met(measure, threshold, last, cooldown, now) for threshold, last in pairs)
        severities[cause] = 2 if critical else 1 if warning else 0
        if severities[cause]:
            met[cause] = warning, critical
    worst = max(severities, key=severities.__getitem__)

    # The share falls at once, and rises one step for each cool-down.
    ceiling = _SHARES[severities["errors"]]
    # Depth lowers the share only once, as it sets in. As a ceiling, fewer slots would keep the queue deep for ever.
    dips = rules.slow_for_depth and "depth" in met and "depth" not in before.met
    share, stepped = before.share, before.stepped
    if (lowered := min(ceiling, _SHARES[1 if dips else 0])) < share:
        share, stepped = lowered, now
    elif share < ceiling and not 0 <= now - stepped < cooldown:
        share, stepped = share + SHARE_STEP, now

    fields = _LEVELS[severities[worst]], worst if met else None, share, stepped, met
    return before if SharedLevel(*fields, before.judged) == before else SharedLevel(*fields, now)


def _last_met(measure: float, threshold: float | None, last: int, cooldown: int, now: int) -> int:
    """Return when a threshold was last met, or 0 once it has cooled down.

    The time moves in tenths of a cool-down, so that most samples have nothing to store.
    """
    if threshold and measure >= threshold:
        return last if 0 <= now - last < cooldown // 10 else now
    return last if 0 <= now - last < cooldown else 0

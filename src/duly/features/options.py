"""The type of `@app.task`'s options, including those that features add."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from duly.client.tasks.definition import CoreTaskOptions

if TYPE_CHECKING:
    from duly.features.breakers import Breaker
    from duly.features.deadline import Urgency
    from duly.features.limits import Limit


class TaskOptions(CoreTaskOptions, total=False):
    """Every option of `@app.task`, for type checkers."""

    limit: "Limit | Sequence[Limit] | None"
    urgency: "Urgency | None"
    breaker: "Breaker | None"
    unique: bool
    max_stream: int
    aliases: Sequence[str]
    plugins: Sequence[object]

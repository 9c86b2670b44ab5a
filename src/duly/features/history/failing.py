"""One record that lists the tasks whose attempts are failing now.

A task is listed when more of its attempts fail than succeed, and stays until that turns. The points of the history
cannot tell this: a task that backs off for an hour leaves no mark in the recent ones.
"""

from datetime import datetime
from functools import partial
from typing import Final

from msgspec import Struct, json

from duly.features.history.shared_records import PREFIX, Edit, decoded
from duly.model.clock import SECOND, after, to_datetime
from duly.model.reads import RecordsByKey
from duly.model.stats import StatsByMinute
from duly.runtime.procedures import Procedure, read

_KEY: Final = PREFIX + "failing"
_MOST_TASKS: Final = 200
_KEPT: Final = 7 * 24 * 3600  # seconds after a task's last failure


class FailingTask(Struct, array_like=True, gc=False):
    """How a task's attempts have ended since they began to fail."""

    done: int = 0
    retried: int = 0
    dead: int = 0
    last_failure: int = 0  # an instant, to within a minute

    @property
    def failures(self) -> int:
        return self.retried + self.dead

    @property
    def failed_at(self) -> datetime:
        return to_datetime(self.last_failure)


_TASKS: Final = json.Decoder(dict[str, FailingTask])


def read_failing() -> Procedure[dict[str, FailingTask]]:
    """Return the failing tasks, by name."""
    records = yield from read(RecordsByKey([_KEY]))
    return decoded(_TASKS, records[0].value) if records else {}


def edit(stats_by_minute: StatsByMinute, now: int) -> Edit:
    """Return the edit that lists the tasks that mostly failed in these sums, and drops those that did not."""
    return Edit(_KEY, after(_KEPT), partial(_updated, stats_by_minute, now))


def _updated(stats_by_minute: StatsByMinute, now: int, stored: bytes) -> bytes:
    tasks = decoded(_TASKS, stored)
    excess: dict[str, int] = {}  # of failures over successes
    for (minute, _, name), stats in stats_by_minute.items():
        if any(attempts := stats.attempts()):
            (done, retried, dead), task = attempts, tasks.setdefault(name, FailingTask())
            excess[name] = excess.get(name, 0) + retried + dead - done
            task.done, task.retried, task.dead = task.done + done, task.retried + retried, task.dead + dead
            task.last_failure = max(task.last_failure, min(now, minute + 60 * SECOND))
    failing = [name for name in tasks if excess.get(name, 1) > 0 and tasks[name].last_failure > now - _KEPT * SECOND]
    latest = sorted(failing, key=lambda name: -tasks[name].last_failure)[:_MOST_TASKS]
    return json.encode({name: tasks[name] for name in latest}) if latest else b""

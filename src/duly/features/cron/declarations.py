"""The schedules that an app's code declares."""

from collections.abc import Collection
from itertools import count

from msgspec import json

from duly.features.cron.expression import InvalidSchedule
from duly.features.cron.rule import Rule
from duly.model.ids import derived_id


class Declarations:
    """The schedules in an app's code, by name. `tasks` is a live view of the app's task names."""

    def __init__(self, tasks: Collection[str]) -> None:
        self._tasks = tasks
        self.rules: dict[str, Rule] = {}
        self.sources: dict[str, str] = {}
        """For each unnamed schedule, what the ids of its jobs derive from: the digest of its rule.

        A default name shifts when an earlier schedule is removed. Under both names, a firing must make the same job.
        """

    def add(self, name: str | None, rule: Rule) -> None:
        """Add a schedule, named after its task unless it has a name. Declaring the very same one twice adds it once."""
        if name is None:
            names = (rule.task if number == 1 else f"{rule.task}#{number}" for number in count(1))
            name = next(each for each in names if self.rules.get(each, rule) == rule)
            self.sources[name] = _digest(rule)
        if self.rules.setdefault(name, rule) != rule:
            raise InvalidSchedule(
                f"this app already declares a schedule named {name!r}. Give one of them another name=."
            )

    def code_version(self) -> str:
        """Return a digest that is the same in each process with these schedules and tasks, or "" with no schedule."""
        return _digest([self.rules, sorted(self._tasks)]) if self.rules else ""


def _digest(value: object) -> str:
    return derived_id(0, json.encode(value, order="deterministic").decode()).lstrip("0")

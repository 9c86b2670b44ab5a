"""Checks of options that are valid only together with others, as `on_conflict` needs a key."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from duly.client.core import Core
from duly.client.options import OptionCheck
from duly.client.tasks.call import Call


class DependentCheck(Struct, frozen=True):
    """The check of an option that is valid only beside certain others, which a later `.using` may add.

    `alone` checks the value as it is given, and `in_call` checks the finished call.
    """

    alone: OptionCheck
    in_call: Callable[[Call[Any]], None]

    def __call__(self, option: str, value: object) -> Any:
        return self.alone(option, value)


def check_together(core: Core, call: Call[Any]) -> None:
    """Raise now for a combination of options that would be refused when the job is planned."""
    for option in call.options.extra:
        if type(check := core.hooks.job_options.get(option)) is DependentCheck:
            check.in_call(call)

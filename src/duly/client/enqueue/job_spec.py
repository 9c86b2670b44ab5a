"""A job as JSON describes it: in a file for `duly enqueue`, or in a request to the HTTP API."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from duly.client.core import Core
from duly.client.enqueue.bulk import call_by_name, check_together
from duly.client.tasks.call import Call
from duly.model.errors import InvalidOption


def call_from_spec(
    core: Core, task: str, arguments: object, given: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Call[Any]:
    """`given` and `defaults` hold the version and the options. It is fully checked.

    Null is the same as left out: many writers of JSON put it for every field that is not set, and that must not take a
    task's timeout or unique key away.
    """
    options = {name: value for each in (defaults, given) for name, value in each.items() if value is not None}
    options |= {n: _instant(n, options[n]) for n in ("at", "deadline") if isinstance(options.get(n), str)}
    options |= {name: _whole(options[name]) for name in ("version", "priority") if name in options}
    options |= {name: float(value) for name, value in options.items() if isinstance(value, float)}
    version = options.pop("version", None)
    call = call_by_name(core, task, {} if arguments is None else arguments, version, options)
    check_together(core, call)
    return call


def _whole(value: object) -> object:
    """Data frames and spreadsheets write 2 as 2.0."""
    # From 2**53 on, a float may have lost the number's last digits.
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _instant(option: str, text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise InvalidOption(
            f"{option} must be a time with its zone, as in 2030-01-31T09:00Z or 2030-01-31T09:00+01:00."
        )
    return moment

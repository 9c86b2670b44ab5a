"""Makes calls from a task's name and plain data: for `app.send`, `duly enqueue` and the HTTP API."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from duly.client import checks
from duly.client.core import Core
from duly.client.enqueue.dependent_checks import check_together
from duly.client.options import Options
from duly.client.serialization.codec import untyped_codec
from duly.client.tasks.call import Call
from duly.model.errors import InvalidOption, InvalidValue


def call_by_name(core: Core, task: str, arguments: object, version: int | None, given: Mapping[str, Any]) -> Call[Any]:
    """Return a call of a task that this app may not have. If it has that version, the arguments are checked."""
    task = checks.name("the task's name", task)
    definition = core.tasks.get(task)
    if version is None and definition and definition.version > 1:
        # To guess 1 would migrate today's arguments, and to guess the newest would not migrate an old caller's.
        raise InvalidOption(
            f"cannot enqueue {task}: version is missing, and the task is at version {definition.version}. Give "
            f"version {definition.version} for the arguments that it takes now, or the version that yours are for."
        )
    version = checks.integer("version", 1 if version is None else version, 1)
    base = definition.options if definition else Options()
    options = base.changed(version=version).using(given, core.hooks.job_options, "app.send")
    if definition:
        definition.check_job_options(options)
    try:
        if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
            raise InvalidValue('its arguments must be a dict by parameter name, such as {"to": "a@example.com"}.')
        if definition and definition.version == version:
            body = definition.signature.dump(dict(arguments), core.max_size, exact=False)
        else:
            body = untyped_codec("arguments").dump(dict(arguments), core.max_size)
    except InvalidValue as error:
        raise InvalidValue(f"cannot enqueue {task}: {error}") from None
    return Call(task, options, body, definition, core)


def call_from_spec(
    core: Core, task: str, arguments: object, given: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Call[Any]:
    """Return a fully checked call for a job that is given as JSON.

    `given` and `defaults` hold the version and the options. Null counts as left out, because many programs write it for
    every field that is not set, and that must not take away a task's timeout or unique key.
    """
    options = {name: value for each in (defaults, given) for name, value in each.items() if value is not None}
    options |= {n: _instant(n, options[n]) for n in ("at", "deadline") if isinstance(options.get(n), str)}
    options |= {name: _whole(options[name]) for name in ("version", "priority", "retry") if name in options}
    options |= {name: float(value) for name, value in options.items() if isinstance(value, float)}
    version = options.pop("version", None)
    call = call_by_name(core, task, {} if arguments is None else arguments, version, options)
    check_together(core, call)
    return call


def _whole(value: object) -> object:
    """Turn 2.0 into 2, since data frames and spreadsheets write whole numbers that way."""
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

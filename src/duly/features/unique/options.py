"""Checks the options of unique jobs, and computes a call's key."""

from datetime import timedelta
from typing import Final

from duly.client import checks
from duly.client.enqueue.dependent_checks import DependentCheck
from duly.client.options import OptionCheck
from duly.client.serialization import codec
from duly.client.serialization.fingerprint import canonical_arguments, digest
from duly.client.tasks.call import Call
from duly.features.unique.keys import UniqueNote
from duly.model.clock import SECOND
from duly.model.errors import InvalidOption


def check_unique(option: str, value: object) -> bool:
    if value is not True:
        raise InvalidOption(f"{option} must be True or False. To choose the key yourself, write .using(key=...).")
    return True


def _check_key(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidOption(f"{option} must be a string; got a {type(value).__name__}. Write key=str(...).")
    if not value:
        raise InvalidOption(f"{option} is empty. For a job with no key, pass None.")
    try:
        return value.encode().decode()  # a plain str, even from an enum
    except UnicodeError:
        raise InvalidOption(f"{option} holds a lone surrogate, which is not text.") from None


def _check_until(option: str, value: object) -> str | float:
    if isinstance(value, int | float | timedelta):
        return checks.duration(option, value, zero=False)
    return checks.choice(f"{option}, unless it is a duration,", value, ("finished", "started"))


def _check_on_conflict(option: str, value: object) -> str:
    return checks.choice(option, value, ("keep", "raise", "replace", "debounce"))


def _check_together(call: Call[object]) -> None:
    """Reject options that make sense only with others."""
    extra = call.options.extra
    if "key" not in extra and "unique" not in extra:
        given = next(option for option in JOB_OPTIONS if option in extra)
        raise InvalidOption(
            f"cannot enqueue {call.task}: {given} needs a key. Add .using(key=...), or unique=True to the task."
        )
    if "max_wait" in extra and extra.get("on_conflict") != "debounce":
        raise InvalidOption(f'cannot enqueue {call.task}: max_wait goes only with on_conflict="debounce".')


JOB_OPTIONS: Final[dict[str, OptionCheck]] = {
    "key": _check_key,
    "on_conflict": DependentCheck(_check_on_conflict, _check_together),
    "until": DependentCheck(_check_until, _check_together),
    "max_wait": DependentCheck(checks.duration, _check_together),
}


def new_note(call: Call[object]) -> UniqueNote:
    """Return the note of a job that has not taken its key yet."""
    _check_together(call)
    extra = call.options.extra
    note: UniqueNote = {"key": key_of(call)}
    if (until := extra.get("until", "finished")) != "finished":
        note["until"] = until
    if "max_wait" in extra:
        note["longest"] = round(extra["max_wait"] * SECOND)
    return note


def key_of(call: Call[object]) -> str:
    """Return a call's key: a digest of its task, its tenant, and its `key` option or else its arguments."""
    definition, options = call.definition, call.options
    if "key" in options.extra:
        source = options.extra["key"]
    elif definition is None or definition.version != options.version:
        source = canonical_arguments(codec.decode(call.body), {})
    else:
        source = canonical_arguments(definition.signature.load(call.body), definition.signature.parameters)
    return digest(call.task, options.tenant, source)

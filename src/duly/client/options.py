"""A job's options are those of its task, as changed by `.using(...)`."""

import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Final, Literal, TypeAlias, TypedDict

from msgspec import Raw, Struct
from msgspec.structs import replace

from duly.client import checks
from duly.client.checks import Duration
from duly.client.job_retry import check_retry
from duly.client.retry import Retry
from duly.client.serialization.codec import untyped_codec
from duly.model.clock import NOW, When, after
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.notes import NOTHING, Notes, StoredRetry, Trace, encode_notes
from duly.model.rows import MAX_PRIORITY

OptionCheck: TypeAlias = Callable[[str, Any], Any]
"""Takes an option's name and what the user wrote. Returns the clean value, or raises `InvalidOption`."""

_LARGEST_META: Final = 64 * 1024
_INHERITABLE: Final = frozenset({"priority", "label", "meta"})  # what a workflow's steps inherit


class JobOptions(TypedDict, total=False):
    """The options that `.using(...)` and `app.send` take."""

    queue: str
    priority: int
    timeout: Duration | None
    retry: int | Retry | None
    delay: Duration | None
    at: datetime | None
    label: str | None
    meta: Mapping[str, Any] | None
    tenant: str | None
    deadline: datetime | Duration | None
    key: str | None
    on_conflict: Literal["keep", "raise", "replace", "debounce"] | None
    until: Literal["finished", "started"] | Duration | None
    max_wait: Duration | None
    wait_for_room: Duration | None


class Options(Struct, frozen=True):
    """The checked options of a call. `extra` has those that features own, without any that are None."""

    queue: str = "default"
    priority: int = 0
    lifo: bool = False
    version: int = 1
    timeout: float | None = None
    due: When = NOW
    label: str = ""
    tenant: str = ""
    meta: Raw = NOTHING
    extra: dict[str, Any] = {}
    retry: StoredRetry | None = None
    trace: Trace | None = None  # None until a tracer has seen the call
    chosen: frozenset[str] = frozenset()  # the inheritable options that `using` was given
    notes: bytes = b""  # the encoded notes of a job that no hook edits

    def changed(self, **fields: Any) -> "Options":
        """Return a copy with these fields replaced, and with `notes` brought up to date."""
        options = replace(self, **fields)
        notes = encode_notes(options.first_notes())
        return replace(options, notes=b"" if notes == b"{}" else notes)

    def first_notes(self) -> Notes:
        """Return the notes of a new job, before any hook has edited them."""
        trace = self.trace or None
        return Notes(version=self.version, timeout=self.timeout, retry=self.retry, meta=self.meta, trace=trace)

    def using(self, given: Mapping[str, Any], extras: Mapping[str, OptionCheck], where: str = ".using()") -> "Options":
        """Return a copy with the options that a user has given. `extras` has the checks of features' options."""
        if given.get("delay") is not None and given.get("at") is not None:
            raise InvalidOption("give either delay or at, not both.")
        fields: dict[str, Any] = {}
        extra = self.extra.copy()
        for option, value in given.items():
            if option in _CORE:
                field, check, unset = _CORE[option]
                if value is not None or unset is None:
                    fields[field] = check(option, value)
                else:
                    fields.setdefault(field, unset)
            elif option not in extras:
                raise checks.unknown_option(option, where, [*_CORE, *extras])
            elif value is None:
                extra.pop(option, None)
            else:
                extra[option] = extras[option](option, value)
        if not _INHERITABLE.isdisjoint(fields):
            fields["chosen"] = self.chosen | _INHERITABLE.intersection(fields)
        return self.changed(**fields, extra=extra)


def check_priority(option: str, value: object) -> int:
    return checks.integer(option, value, -MAX_PRIORITY, MAX_PRIORITY)


def _check_meta(option: str, value: object) -> Raw:
    if not isinstance(value, Mapping):
        raise InvalidOption(f"{option} must be a dict; got a {type(value).__name__}.")
    try:
        stored = untyped_codec("meta").dump(dict(value), sys.maxsize)
    except InvalidValue as error:
        raise InvalidOption(f"{option} cannot be stored: {error}") from None
    if len(stored) > _LARGEST_META:
        raise InvalidOption(f"{option} takes {len(stored):,} bytes, over its limit of 64 KiB. Pass data as arguments.")
    return Raw(stored)


# For each option: the field that it sets, its check, and the value that None stands for, if it is allowed.
_CORE: Final[dict[str, tuple[str, OptionCheck, object]]] = {
    "queue": ("queue", checks.name, None),
    "priority": ("priority", check_priority, None),
    "timeout": ("timeout", lambda option, value: checks.duration(option, value, zero=False), -1.0),
    "retry": ("retry", lambda option, value: None if value is None else check_retry(option, value), None),
    "delay": ("due", lambda option, value: after(checks.duration(option, value)), NOW),
    "at": ("due", checks.instant, NOW),
    "label": ("label", checks.name, ""),
    "meta": ("meta", _check_meta, NOTHING),
    "tenant": ("tenant", checks.name, ""),
}

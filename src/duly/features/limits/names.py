"""The names of limits' gates. A name is stored, and describes its limit to a process that lacks the app's code.

Examples are "limit on concurrency by user of mail.send" and "limit on cost per 60s named llm".
"""

import re
from typing import Final, Literal, NamedTuple

from duly.features.gates import controls
from duly.features.gates.gate import gate_name
from duly.model.reads import Places, RecordsByPrefix
from duly.runtime.procedures import Procedure, read, together

KIND: Final = "limit"
PREFIX: Final = f"{KIND} on "

_NAME: Final = re.compile(
    rf"{PREFIX}(order|concurrency|concurrent cost|starts|cost)(?: per (\S+)s)? (?:by (\S+) )?(of|named) (.*)"
)
_PAST_ANY_KEY: Final = " [~"  # after a limit's name, this sorts behind all of its keys
_MOST_LIMITS: Final = 500


class LimitName(NamedTuple):
    """The parts of a gate's name. `str` joins them."""

    kind: Literal["concurrency", "rate", "order"]
    per: float | None
    by: str | None
    scope: str  # the task, or the limit's own name
    is_named: bool
    is_weighted: bool

    def __str__(self) -> str:
        if self.kind == "rate":
            what = f"{'cost' if self.is_weighted else 'starts'} per {self.per:.12g}s"
        else:
            what = "concurrent cost" if self.is_weighted else self.kind
        return f"{PREFIX}{what} {f'by {self.by} ' if self.by else ''}{'named' if self.is_named else 'of'} {self.scope}"


def parse_name(name: str) -> LimitName:
    match = _NAME.fullmatch(name)
    assert match is not None
    what, per, by, link, scope = match.groups()
    kind: Literal["concurrency", "rate", "order"] = "rate" if per else "order" if what == "order" else "concurrency"
    return LimitName(kind, float(per) if per else None, by, scope, link == "named", what.endswith("cost"))


def stored_names() -> Procedure[set[str]]:
    """Return the names of the limits that have a line, a permit in use, a pause or an override."""
    found = yield from together(names_under(prefix) for prefix in (None, "", controls.PAUSE, controls.OVERRIDE))
    return set().union(*found)


def names_under(prefix: str | None) -> Procedure[set[str]]:
    """Return the names in the records under `prefix`, or with None in the lines. It skips most of each one's keys."""
    names: set[str] = set()
    after = ""
    while len(names) < _MOST_LIMITS:
        if prefix is None:
            keys = yield from read(Places("held", PREFIX, 100, after))
        else:
            records = yield from read(RecordsByPrefix(prefix + PREFIX, 100, after and prefix + after))
            keys = [record.key.removeprefix(prefix) for record in records]
        if not (found := [gate_name(key) for key in keys]):
            break
        names.update(found)
        after = found[-1] + _PAST_ANY_KEY
    return names

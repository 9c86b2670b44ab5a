"""`app.limits`, with which an operator pauses, resumes and overrides limits at run time."""

from typing import Any, Final

from duly.client import checks
from duly.client.checks import Duration
from duly.client.jobs import queries
from duly.client.jobs.audit import audited
from duly.features.gates.controls import NOTIFICATION, OVERRIDE, PAUSE, pause_write, whole
from duly.features.gates.gate import gate_key
from duly.features.gates.routing import Gates
from duly.features.limits.keeper import recheck_message
from duly.features.limits.names import PREFIX, names_under, parse_name, stored_names
from duly.features.limits.options import Limit, Rate, seconds_of
from duly.features.limits.rules import LimitRules
from duly.model.clock import NEVER
from duly.model.errors import InvalidOption
from duly.model.reads import RecordsByKey
from duly.model.writes import Delete, Put, Write
from duly.runtime.procedures import Procedure, Request, read

_DELETED_AT_ONCE: Final = 1000
_MOST_SUGGESTED: Final = 10


class Limits:
    """`app.limits`, which changes limits on every worker, with no deploy. `app.inspect.limits()` lists them.

    Each method takes a `Limit`, a limit's name, a task's name for the task's unnamed limits, or a name from that list.
    A change is stored, so it outlasts restarts, and it applies to every key of a limit with `by`.
    """

    def __init__(self, gates: Gates, rules: LimitRules) -> None:
        self._core = gates.core
        self._gates = gates
        self._rules = rules

    def pause(self, limit: Limit | str, duration: Duration | None = None) -> None:
        """Start no job under this limit until it is resumed, or for `duration`. Jobs that are running go on."""
        seconds = checks.duration_or_none("a pause's duration", duration, zero=False)
        names = self._names(limit)
        self._commit("limit.paused", names, [pause_write(whole(name), seconds) for name in names], seconds=seconds)

    def resume(self, limit: Limit | str) -> bool:
        """End a limit's pauses, including those that jobs have asked for. Return False if it had none."""
        names, had_pauses = self._names(limit), False
        while keys := self._core.client.run(_pause_keys(names)):
            self._commit("limit.resumed" if not had_pauses else None, names, [Delete(key) for key in keys])
            had_pauses = True
            if len(keys) < _DELETED_AT_ONCE:
                break
        return had_pauses

    def paused(self) -> list[str]:
        """Return the limits that an operator has paused with no end, by their names in `app.inspect.limits()`."""
        return self._core.client.run(paused_limits())

    def override(self, limit: Limit | str, *, concurrency: int | None = None, rate: int | Rate | None = None) -> None:
        """Replace a limit's `concurrency`, or the count of its `rate`, until `clear_override`.

        Jobs that already have permits keep them. A job that costs more than the new number starts alone, once no other
        permit is out.
        """
        if concurrency is None and rate is None:
            raise InvalidOption("an override needs concurrency= or rate=. To remove one, use clear_override.")
        names, sizes = self._names(limit), {}
        if concurrency is not None:
            sizes[_only("concurrency", names)] = checks.integer("concurrency", concurrency, 1)
        count, per = (rate.count, seconds_of(rate)) if isinstance(rate, Rate) else (rate, None)
        if count is not None:
            sizes[_only("rate", names, per)] = checks.integer("rate, unless it is a Rate,", count, 1)
        writes = [Put(OVERRIDE + whole(name), b"%d" % size) for name, size in sizes.items()]
        self._commit("limit.overridden", list(sizes), writes, concurrency=concurrency, rate=count)

    def clear_override(self, limit: Limit | str) -> bool:
        """Go back to the numbers in the workers' code. Return False if the limit had no override."""
        names = {OVERRIDE + whole(name): name for name in self._names(limit)}
        keys = sorted(record.key for record in self._core.client.run(read(RecordsByKey(list(names)))))
        if keys:
            self._commit("limit.override_cleared", [names[key] for key in keys], [Delete(key) for key in keys])
        return bool(keys)

    def _commit(self, action: str | None, names: list[str], writes: list[Put] | list[Delete], **details: Any) -> None:
        """Commit a change to these gates, together with its audit entry and the messages for their keepers."""

        def commit() -> Procedure[None]:
            change: tuple[Write, ...] = (*writes, *map(recheck_message, names))
            yield Request([change], wake=[NOTIFICATION])
            yield from self._gates.controls.load()  # for a worker in this process that has no listener, as in a test

        details = {name: value for name, value in details.items() if value is not None}
        shown = ", ".join(name.removeprefix(PREFIX) for name in names)
        self._core.client.run(audited(self._core, commit(), action, limit=shown, **details) if action else commit())

    def _names(self, limit: object) -> list[str]:
        """Return the names of the gates that a user means, among those that this app declares or the store has."""
        if isinstance(limit, Limit) and limit.name is None:
            found = {rule.name for rules in self._rules.by_task.values() for rule in rules if rule.limit is limit}
            if not found:
                raise InvalidOption("no task of this app has that Limit. Pass the object that a task was given.")
            return sorted(found)
        wanted = limit.name if isinstance(limit, Limit) else limit
        if not isinstance(wanted, str):
            raise InvalidOption(f"a limit is given as a Limit or by its name; got {checks.kind_of(limit)}.")
        known = {name: parse_name(name) for name in {*self._gates.sizes, *self._core.client.run(stored_names())}}
        if PREFIX + wanted in known:
            return [PREFIX + wanted]
        for is_named in (True, False):
            if found := {name for name, parts in known.items() if (parts.scope, parts.is_named) == (wanted, is_named)}:
                return sorted(found)
        raise _no_such_limit(wanted, sorted({parts.scope for parts in known.values()}))


def paused_limits() -> Procedure[list[str]]:
    names = {PAUSE + whole(name): name.removeprefix(PREFIX) for name in (yield from names_under(PAUSE))}
    pauses = (yield from read(RecordsByKey(list(names)))) if names else []
    return sorted(names[pause.key] for pause in pauses if pause.expires == NEVER)


def _pause_keys(names: list[str]) -> Procedure[list[str]]:
    """Return the keys of some of these gates' pauses, or of all if there are few."""
    keys: list[str] = []
    for name in names:
        found = yield from queries.records(PAUSE + gate_key(name, "")[:-1], limit=_DELETED_AT_ONCE)
        keys += [record.key for record in found]
    return keys


def _only(kind: str, names: list[str], per: float | None = None) -> str:
    """Return the one gate among these that an override's `concurrency` or `rate` is for."""
    shown = "; ".join(repr(name.removeprefix(PREFIX)) for name in names)
    found = [name for name in names if parse_name(name).kind == kind]
    if not found:
        raise InvalidOption(f"this limit has no {kind} to override, only {shown}. Change the code to add one.")
    if per and not (found := [name for name in found if parse_name(name).per == float(f"{per:.12g}")]):
        raise InvalidOption(f"an override cannot change the period of {shown}. Give a count for that period.")
    if len(found) > 1:
        raise InvalidOption(f"more than one limit has a {kind} here. Name one of: {shown}.")
    return found[0]


def _no_such_limit(wanted: str, known: list[str]) -> InvalidOption:
    from difflib import get_close_matches

    if close := get_close_matches(wanted, known, n=1):
        return InvalidOption(f"there is no limit {wanted!r}. Did you mean {close[0]!r}?")
    listed = f"There are: {', '.join(known[:_MOST_SUGGESTED])}. " if known else ""
    return InvalidOption(f"there is no limit {wanted!r}. {listed}An idle limit is known only to the app that has it.")

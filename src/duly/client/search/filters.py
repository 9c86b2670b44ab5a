"""Filters say which jobs a search is for, and a cursor says how far it has come."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Final, Literal, Self, TypeAlias, TypedDict, TypeVar

from msgspec import Meta, Struct, json

from duly.client import checks
from duly.client.jobs.dead_groups import KEY_LENGTH
from duly.client.search.scans import ScanFilter
from duly.client.search.text_matcher import TextMatcher
from duly.model.clock import SECOND, Clock, system_clock
from duly.model.errors import InvalidOption
from duly.model.reads import SearchFilter
from duly.model.rows import STATES, Count, SearchHit, State

T = TypeVar("T")
Moment: TypeAlias = datetime | timedelta | str
"""A time with its zone, or how long ago. As text, that is "2030-01-31T09:00Z", or "30s", "15m", "2h" or "7d"."""

SCANNED: Final = ("search", "since", "until")
"""The filters that no index serves."""

_GROUP_KEY: Final = f"[0-9a-f]{{{KEY_LENGTH}}}"
_AGO: Final = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])")
_SECONDS_IN: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class JobFilters(TypedDict, total=False):
    """The filters of a search. A job must fit all that are not None. `error` is the key of a `DeadGroup`.

    `search` is text in a job's arguments, result, label or errors, or an end of its id. The job must have been created
    at or after `since`, and before `until`.
    """

    state: State | None
    queue: str | None
    task: str | None
    label: str | None
    tenant: str | None
    error: str | None
    search: str | None
    since: Moment | None
    until: Moment | None


class Filters(Struct, frozen=True):
    """Checked filters. `store_filter` has those that the store applies, and `scan_filter` those that it cannot."""

    state: State | None
    store_filter: SearchFilter
    error: str
    scan_filter: ScanFilter | None

    @classmethod
    def of(cls, given: Mapping[str, Any], clock: Clock = system_clock) -> Self:
        for name in given.keys() - JobFilters.__optional_keys__:
            raise checks.unknown_option(name, "a search for jobs", sorted(JobFilters.__optional_keys__))
        given = {option: value for option, value in given.items() if value is not None}
        names = {option: checks.name(option, value) for option, value in given.items() if option not in SCANNED}
        state = checks.choice("state", names.pop("state"), STATES) if "state" in names else None
        if (error := names.pop("error", "")) and not re.fullmatch(_GROUP_KEY, error):
            raise InvalidOption("error must be the key of a group of dead jobs, as app.inspect.dead_groups() gives.")
        return cls(
            state, SearchFilter(**names), error, _scan_filter(given, clock()) if given.keys() & SCANNED else None
        )

    @property
    def tag(self) -> tuple[Literal["label", "tenant"], str] | None:
        """The label or else the tenant to search by, since a label is likely to be the rarer."""
        if self.store_filter.label:
            return "label", self.store_filter.label
        return ("tenant", self.store_filter.tenant) if self.store_filter.tenant else None

    def allows(self, state: State) -> bool:
        return self.state in (None, state) and (not self.error or state == "dead")

    def may_fit(self, count: Count) -> bool:
        """Return whether any of the jobs in this count could fit."""
        if not self.allows(count.state):
            return False
        return self.store_filter.queue in ("", count.queue) and self.store_filter.task in ("", count.task)


def _scan_filter(given: Mapping[str, Any], now: int) -> ScanFilter:
    since = f"{instant_of('since', given['since'], now):013x}" if "since" in given else ""
    until = f"{instant_of('until', given['until'], now):013x}" if "until" in given else "~"
    if since > until:
        raise InvalidOption("since is later than until, so no job can match. Swap them.")
    return ScanFilter(TextMatcher(given["search"]) if "search" in given else None, since, until)


def instant_of(option: str, moment: object, now: int) -> int:
    """Return the instant that a `Moment` stands for."""
    if isinstance(moment, timedelta):
        return max(1, now - round(checks.duration(option, moment) * SECOND))
    if isinstance(moment, str):
        if ago := _AGO.fullmatch(moment.strip()):
            return max(1, now - round(float(ago[1]) * _SECONDS_IN[ago[2]] * SECOND))
        with suppress(ValueError):
            parsed = datetime.fromisoformat(moment.strip().removesuffix(" UTC"))
            if parsed.tzinfo or moment.strip().endswith(" UTC"):  # the latter is how the dashboard shows a time
                moment = parsed.replace(tzinfo=parsed.tzinfo or UTC)
    if not isinstance(moment, datetime):
        raise InvalidOption(
            f"{option} must be a time with its zone, as in 2030-01-31T09:00Z, or how long ago, as in 15m, 2h or 7d."
        )
    return checks.instant(option, moment)


Order = Literal["position", "place", "id"]


class Cursor(Struct, frozen=True, array_like=True):
    """The last job that a search has passed, and the order in which it goes through that state.

    A cursor with no `id` is at the start of its state.
    """

    state: State
    order: Order = "position"
    place: Annotated[str, Meta(pattern=r"^[^\x00-\x1f]*\Z")] = ""
    position: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = 0
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] = ""

    def key(self, at: "SearchHit | Cursor") -> tuple[str, int, str]:
        """Return the sort key of a hit in this cursor's order."""
        return at.place if self.order == "place" else "", 0 if self.order == "id" else at.position, at.id

    def moved_to(self, hit: SearchHit) -> "Cursor":
        return Cursor(self.state, self.order, *self.key(hit))


def cursor_text(cursor: Struct | Sequence[Cursor]) -> str:
    """Return the `next` of a page, given its cursor, or one for each state."""
    return urlsafe_b64encode(json.encode(cursor)).decode().rstrip("=")


def parse_cursor(text: str, kind: type[T]) -> T:
    try:
        return json.decode(urlsafe_b64decode(text + "=="), type=kind)
    except (ValueError, TypeError):
        raise InvalidOption("after must be the `next` of an earlier page. Leave it out to start again.") from None

"""Filters say which jobs a search is for, and a cursor says how far it has come."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal, Self, TypedDict

from msgspec import Meta, Struct, json

from duly.client import checks
from duly.client.jobs.dead_groups import KEY_LENGTH
from duly.model.errors import InvalidOption
from duly.model.reads import SearchFilter
from duly.model.rows import STATES, Count, SearchHit, State

_GROUP_KEY: Final = f"[0-9a-f]{{{KEY_LENGTH}}}"


class JobFilters(TypedDict, total=False):
    """The filters of a search. A job must fit all that are not None. `error` is the key of a `DeadGroup`."""

    state: State | None
    queue: str | None
    task: str | None
    label: str | None
    tenant: str | None
    error: str | None


class Filters(Struct, frozen=True):
    """Checked filters. `store_filter` has those that the store applies as it searches."""

    state: State | None
    store_filter: SearchFilter
    error: str

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        for name in given.keys() - JobFilters.__optional_keys__:
            raise checks.unknown_option(name, "a search for jobs", sorted(JobFilters.__optional_keys__))
        names = {option: checks.name(option, value) for option, value in given.items() if value is not None}
        state = checks.choice("state", names.pop("state"), STATES) if "state" in names else None
        if (error := names.pop("error", "")) and not re.fullmatch(_GROUP_KEY, error):
            raise InvalidOption("error must be the key of a group of dead jobs, as app.inspect.dead_groups() gives.")
        return cls(state, SearchFilter(**names), error)

    @property
    def tag(self) -> tuple[Literal["label", "tenant"], str] | None:
        """The label or else the tenant to search by, since a label is likely to be the rarer."""
        if self.store_filter.label:
            return "label", self.store_filter.label
        return ("tenant", self.store_filter.tenant) if self.store_filter.tenant else None

    def may_fit(self, count: Count) -> bool:
        """Return whether any of the jobs in this count could fit."""
        if self.state not in (None, count.state) or (self.error and count.state != "dead"):
            return False
        return self.store_filter.queue in ("", count.queue) and self.store_filter.task in ("", count.task)


Order = Literal["position", "place", "id"]


class Cursor(Struct, frozen=True, array_like=True):
    """The last job that a search has passed, and the order in which it goes through that state.

    A cursor with no `id` is at the start of its state. Its text is the `next` of a page.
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

    def __str__(self) -> str:
        return urlsafe_b64encode(json.encode(self)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        try:
            return json.decode(urlsafe_b64decode(text + "=="), type=cls)
        except (ValueError, TypeError):
            raise InvalidOption("after must be the `next` of an earlier page. Leave it out to start again.") from None

"""This module defines the context that each page's function is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Final

from starlette.requests import Request
from starlette.responses import Response

from duly.app import App
from duly.client.jobs.queries import by_state
from duly.features.inspection.queue_snapshot import QueueSnapshot, read_snapshot
from duly.model.clock import to_datetime
from duly.model.rows import State
from duly.runtime.procedures import Procedure, together
from duly.web.pages.receipts import outcome_of
from duly.web.renderer import render
from duly.web.urls import relative_url

PAGE_SIZE: Final = 50
_FILTERS: Final = ("state", "queue", "task", "tenant", "label", "error", "search", "since", "until")


@dataclass
class PageContext:
    """One request to the dashboard, with shortcuts to read its parameters, query the store and render a template."""

    app: App
    request: Request
    read_only: bool

    @cached_property
    def counts(self) -> dict[State, int]:
        return self.app.counts()

    def read(self, *procedures: Procedure[Any]) -> list[Any]:
        """Runs the procedures together, so that they share round trips, and returns their results."""
        return self.app.core.client.run(together(procedures))

    def read_with_snapshot(self, *procedures: Procedure[Any]) -> tuple[QueueSnapshot, list[Any]]:
        """Returns a snapshot and the results of `read`. The snapshot also supplies `counts`, which saves a read."""
        snapshot, *results = self.read(read_snapshot(), *procedures)
        self.counts = by_state(snapshot.counts)
        return snapshot, results

    @property
    def now(self) -> datetime:
        return to_datetime(self.app.core.client.clock())

    @cached_property
    def shown(self) -> str:
        """An id that this page's forms carry. It is unlike any other page's, and says when this one was made."""
        return self.app.core.client.ids.next()[0]

    def text(self, name: str) -> str:
        """Returns a query parameter, or ""."""
        return self.request.query_params.get(name, "")

    def number(self, name: str) -> int:
        """Returns a query parameter as a whole number, or 0 if it is not one."""
        text = self.text(name)
        return int(text) if text.isdecimal() and len(text) < 16 else 0

    def url(self, page: str, /, **query: object) -> str:
        return relative_url(self.request, page, **query)

    def render(self, template: str, status: int = 200, /, **context: Any) -> Response:
        client = self.app.core.client
        outcome = outcome_of(client, self.text("did"))
        notice = outcome and outcome.notice
        if outcome and outcome.changed and notice and self.text("again"):
            notice += " The form was sent again, which changed nothing more."
        return render(
            self.request,
            f"{template}.html",
            status,
            totals=self.counts,
            now=self.now,
            read_only=self.read_only,
            store=f"{client.namespace} at {client.store.description}",
            notice=notice,
            is_refusal=outcome is not None and not outcome.changed,
            shown=self.shown,
            size=PAGE_SIZE,
            **context,
        )


def filters_in(values: Mapping[str, str]) -> dict[str, Any]:
    return {name: values[name] for name in _FILTERS if values.get(name)}

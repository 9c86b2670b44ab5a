"""This module has the page of the audit log."""

from typing import Any, Final

from starlette.responses import Response

from duly.features.audit.reading import AuditPage, exact_time
from duly.model.errors import InvalidOption
from duly.web.pages.context import PAGE_SIZE, PageContext

_FILTERS: Final = ("job", "actor", "action", "since", "until")
_SEARCH_SECONDS: Final = 0.06
_CONTINUED_SEARCH_SECONDS: Final = 1.0
_SUGGESTED_ACTORS: Final = ("web:", "cli:")
_SUGGESTED_ACTIONS: Final = (
    *("job.cancelled", "job.removed", "job.revived", "job.dead"),
    *("jobs", "queue", "schedule", "limit", "breaker", "worker", "tenant"),
)


def audit(context: PageContext) -> Response:
    """Shows a page of entries. A bad filter is explained beside the form, which keeps what was typed."""
    filters: dict[str, Any] = {name: text for name in _FILTERS if (text := context.text(name).strip())}
    after = context.text("after") or None
    patience = _CONTINUED_SEARCH_SECONDS if context.text("further") else _SEARCH_SECONDS
    try:
        page, problem = context.app.audit.entries(PAGE_SIZE, after, patience=patience, **filters), None
    except InvalidOption as error:
        page, problem = AuditPage([], None), str(error)
    return context.render(
        "audit",
        400 if problem else 200,
        page=page,
        problem=problem,
        filters=filters,
        after=after,
        actors=dict.fromkeys([*_SUGGESTED_ACTORS, *(entry.actor for entry in page.entries)]),
        actions=dict.fromkeys([*_SUGGESTED_ACTIONS, *(entry.action for entry in page.entries)]),
        exact_time=exact_time,
    )

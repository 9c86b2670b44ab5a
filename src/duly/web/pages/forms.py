"""This module defines what an action is given and what it returns. An action does only what the operator saw.

To add a button:

1. In the template, call `ui.act(action, text, name=..., seen=...)`. Its fields name the thing, and say what the page
   showed of it. A form that has inputs of its own includes `ui.form_fields(...)` instead.
2. Write a function from a `PageContext` and a `Form` to an `Outcome`. It compares the fields with the store. Then it
   either acts and says what it did, or returns `unchanged(why)`.
3. List it in `actions.ACTIONS`. If it is hard to undo, give it a `confirm` function, which ends in `confirmation`.

`actions.perform` sees to repeats, to the audit log's actor and to the notice.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client.jobs.job import Job
from duly.web.pages.context import PageContext
from duly.web.pages.receipts import Outcome
from duly.web.urls import back_url

__all__ = ["Action", "Form", "Outcome", "confirmation", "damaged_form", "unchanged"]

Form: TypeAlias = QueryParams
"""A form's fields. Each has `back`, the page that it was on, and `shown`, an id made when that page was rendered."""

EXAMPLES: Final = 5
"""How many jobs a confirmation lists."""


class Action(NamedTuple):
    """What a button does.

    `confirm` runs first, and changes nothing. It returns a page that asks, or an outcome if there is nothing to do, or
    None if there is no need to ask.
    """

    act: Callable[[PageContext, Form], Outcome]
    confirm: Callable[[PageContext, Form], Response | Outcome | None] | None = None


def unchanged(why: str, page: str | None = None) -> Outcome:
    """Returns the outcome of an action that did nothing. `why` is a clause, such as "the queue is not paused"."""
    return Outcome(f"Nothing was changed: {why}.", False, page)


def damaged_form() -> HTTPException:
    """Returns the error for a form whose hidden fields are not as a page writes them."""
    return HTTPException(400, "This form is damaged. Reload its page, and try again.")


def confirmation(
    context: PageContext,
    form: Form,
    question: str,
    consequence: str,
    answer: str,
    *,
    about: Mapping[str, object] | None = None,
    jobs: Sequence[Job] = (),
    total: int | None = 0,
    fields: Mapping[str, Sequence[object]] | None = None,
    is_dangerous: bool = True,
) -> Response:
    """Returns a page that asks `question`. Its button says `answer`, and sends the form again.

    It shows `about`, such as the filters, and the first few `jobs` of `total`, which is None if it is not known.
    `fields` gives some of the form's fields a new list of values, to say what this page showed.
    """
    fields = fields or {}
    kept = [(name, value) for name, value in form.multi_items() if name not in {*fields, "back", "shown"}]
    return context.render(
        "confirm",
        question=question,
        consequence=consequence,
        answer=answer,
        about=about,
        jobs=jobs[:EXAMPLES],
        total=total,
        fields=[*kept, *((name, value) for name, values in fields.items() for value in values)],
        is_dangerous=is_dangerous,
        back=form.get("back", ""),
        back_url=back_url(context.request, form.get("back", "")),
    )

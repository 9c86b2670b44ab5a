"""This module has the list of groups, the page of one group, and its button that cancels it."""

from typing import Final

from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client.jobs.job import job_of
from duly.features.groups.group import Group, clean_group_id
from duly.features.groups.info import GroupInfo, count_group, dead_members, group_ids
from duly.model.ids import is_id
from duly.model.reads import JobsById
from duly.runtime.procedures import read
from duly.web.pages.context import PAGE_SIZE, PageContext
from duly.web.pages.forms import Form, Outcome, confirmation, unchanged

_BYTES_PER_PAGE: Final = 512 * 1024  # of the messages that keepers have yet to count


def groups(context: PageContext) -> Response:
    [ids] = context.read(group_ids(PAGE_SIZE + 1, _after(context)))
    shown = ids[:PAGE_SIZE]
    found = context.read(*(count_group(id, _BYTES_PER_PAGE // len(shown)) for id in shown))
    return context.render("groups", groups=list(filter(None, found)), after=ids[PAGE_SIZE:] and shown[-1])


def group(context: PageContext) -> Response:
    id = clean_group_id(context.request.path_params["id"])
    [found] = context.read(count_group(id, _BYTES_PER_PAGE))
    if found is None:
        raise HTTPException(404, "No group has this id. It has outlived `keep`, or was never stored.")
    info, is_exact = found
    callbacks = JobsById(list(filter(None, {info.then_job, info.on_dead_job})), notes=False)
    (dead, after), stored = context.read(dead_members(id, PAGE_SIZE, _after(context)), read(callbacks))
    return context.render(
        "group",
        group=info,
        is_exact=is_exact,
        dead=[job_of(row) for row in dead],
        after=after,
        callback_states={row.id: row.state for row in stored},
    )


def confirm_cancel(context: PageContext, form: Form) -> Response | Outcome:
    if isinstance(info := _cancellable(context, form), Outcome):
        return info
    consequence = "Members that have not finished are cancelled, and so are any that are added later."
    if info.then:
        consequence += f" Then {info.then} is enqueued."
    about = {"group": info.id, "counts": info.summary}
    return confirmation(context, form, "Cancel this group?", consequence, "Cancel the group", about=about)


def cancel(context: PageContext, form: Form) -> Outcome:
    if isinstance(info := _cancellable(context, form), Outcome):
        return info
    if not Group(context.app.core, info.id, info).cancel():
        return unchanged("the group has finished")
    return Outcome("Cancelled the group. Workers now cancel its members.")


def _cancellable(context: PageContext, form: Form) -> GroupInfo | Outcome:
    """Returns the form's group, or else the outcome that says why there is nothing to cancel."""
    found = context.app.core.client.run(count_group(form.get("id", ""), _BYTES_PER_PAGE))
    if found is None:
        return unchanged("the group is gone", "groups")
    info = found[0]
    if info.state in ("open", "running"):
        return info
    return unchanged("the group has finished" if info.state == "done" else "the group was already cancelled")


def _after(context: PageContext) -> str:
    if (after := context.text("after")) and not is_id(after):
        raise HTTPException(400, "`after` must be an id from an earlier page. Leave it out to start again.")
    return after

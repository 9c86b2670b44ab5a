"""This module retries, cancels and removes jobs: those that an operator chose, or those that matched some filters."""

from collections import Counter
from typing import Any, Final

from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client.jobs import control
from duly.client.jobs.job import Job, job_of
from duly.features.inspection.bulk import BY_VERB, preview
from duly.features.inspection.selection import Selection
from duly.model.ids import is_id
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.rows import Row
from duly.model.wording import counted
from duly.runtime.procedures import read
from duly.web.pages import bulk
from duly.web.pages.context import PageContext, filters_in
from duly.web.pages.forms import EXAMPLES, Form, Outcome, confirmation, unchanged

MOST_LISTED = 1000
"""A confirmation carries the ids of up to this many jobs. For more, it carries only their number and its time."""

_WAITING: Final = ("scheduled", "held", "ready")
_CONSEQUENCES: Final = {
    "retry": "They become ready at once.",
    "cancel": "Waiting jobs will not run, and running ones are told to stop. A cancelled job can be retried.",
    "remove": "Arguments, results and errors are deleted too. This cannot be undone.",
}


class _Chosen:
    """The jobs that a form names. Each has an `id` field, and a `seen` field that reads "ID STATE ATTEMPTS"."""

    def __init__(self, form: Form) -> None:
        self.ids = list(dict.fromkeys(form.getlist("id")))
        self._seen = {words[0]: words[1:] for words in map(str.split, form.getlist("seen")) if len(words) == 3}
        if not all(map(is_id, self.ids)):
            raise HTTPException(400, "That is not the id of a job.")

    def difference(self, row: Row) -> str | None:
        """Returns how a job differs from what the page showed, if it does. All kinds of waiting count as one."""
        if row.id not in self._seen:
            return None
        job, (state, attempts) = job_of(row), self._seen[row.id]
        if state != job.state and not (state in _WAITING and job.state in _WAITING):
            return f"now {job.state}"
        return None if attempts == str(job.attempts) else f"{job.state} after another attempt"


def confirm_removal(context: PageContext, form: Form) -> Response | Outcome:
    chosen = _Chosen(form)
    rows = _read(context, chosen.ids)
    jobs = [job_of(row) for row in rows.values() if not chosen.difference(row)]
    if not jobs:
        left = Counter(chosen.difference(rows[id]) or "" if id in rows else "gone" for id in chosen.ids)
        return _outcome("remove", 0, 0, left, _page_after(context, form))
    return _ask(context, form, "remove", jobs, len(jobs), {"id": [job.id for job in jobs]})


def act_on_chosen(verb: str, context: PageContext, form: Form) -> Outcome:
    """Acts on each job of the form that is still as the page showed it."""
    core, chosen = context.app.core, _Chosen(form)
    changed = running = 0
    left = Counter[str]()

    def is_wanted(row: Row) -> bool:
        last_read[:] = [row]
        return not chosen.difference(row) and not _is_already_asked(verb, row)

    for id in chosen.ids:
        last_read: list[Row] = []
        if verb == "retry":
            is_done = core.client.run(control.revive(core, id, only_if=is_wanted))
        else:
            is_done = core.client.run(control.cancel(core, id, verb == "remove", only_if=is_wanted))
        if is_done and last_read[0].state == "running":
            running += 1
        elif is_done:
            changed += 1
        else:
            row = _read(context, [id]).get(id)
            left[chosen.difference(row) or _why_not(verb, row) if row else "gone"] += 1
    return _outcome(verb, changed, running, left, _page_after(context, form))


def confirm_matching(verb: str, context: PageContext, form: Form) -> Response | Outcome | None:
    filters, core = _filters(form), context.app.core
    if (verb, filters.get("state")) == ("retry", "dead") and form.get("count"):
        return None  # retrying dead jobs is routine, and the page has shown how many there are
    found = core.client.run(preview(core, BY_VERB[verb], filters, MOST_LISTED, EXAMPLES))
    if found.total == 0:
        return unchanged("no job matches any longer")
    count = [] if found.total is None else [str(found.total)]
    fields = {"count": count, "ids": [" ".join(found.ids)] if found.ids else []}
    return _ask(context, form, verb, [job_of(row) for row in found.examples], found.total, fields)


def act_on_matching(verb: str, context: PageContext, form: Form) -> Outcome:
    """Acts on the jobs that matched the form's filters when it was shown, and still do."""
    count, ids = form.get("count"), form.get("ids", "").split()
    if not all(map(is_id, ids)) or not (count is None or (count.isdecimal() and len(count) < 16)):
        raise HTTPException(400, "This form is damaged. Reload its page, and try again.")
    selection = Selection(form.get("shown", context.shown), None if count is None else int(count), ids or None)
    action = bulk.BulkAction(context.app, verb, _filters(form), selection, form.get("back", ""))
    if (changed := action.start(context.request.scope["duly.actor"])) is None:
        return Outcome("", page=f"bulk/{action.id}")
    if not changed:
        return unchanged("the jobs that you saw have changed or gone since")
    notice = _did(verb, changed)
    if verb != "retry" and form.get("state") in (None, "running") and "error" not in form:
        notice += " Any that is running ends once its handler stops."
    if rest := (selection.count or changed) - changed:
        notice += f" The other {rest:,} had changed or gone since."
    return Outcome(notice)


def _ask(
    context: PageContext, form: Form, verb: str, jobs: list[Job], total: int | None, fields: dict[str, list[str]]
) -> Response:
    filters, consequence = filters_in(form), _CONSEQUENCES[verb]
    if filters:
        consequence += " Jobs that are made from now on are left alone."
    question = f"{verb.title()} {'all matching jobs' if total is None else counted(total, 'job')}?"
    return confirmation(
        context,
        form,
        question,
        consequence,
        f"Yes, {verb}",
        about=filters,
        jobs=jobs,
        total=total,
        fields=fields,
        is_dangerous=verb != "retry",
    )


def _filters(form: Form) -> dict[str, Any]:
    if not (filters := filters_in(form)):
        raise HTTPException(400, "Narrow the jobs by a state or another filter first.")
    return filters


def _read(context: PageContext, ids: list[str]) -> dict[str, Row]:
    return {row.id: row for row in context.read(read(JobsById(ids)))[0]} if ids else {}


def _is_already_asked(verb: str, row: Row) -> bool:
    """Returns whether a running job has already been told to do what `verb` would tell it."""
    asked = decode_notes(row.notes).cancel if row.state == "running" else None
    return asked == "remove" or (asked == "keep" and verb == "cancel")


def _why_not(verb: str, row: Row) -> str:
    """Returns why an action did not apply to a job that is as the page showed it."""
    return "already asked to stop" if _is_already_asked(verb, row) else f"already {row.state}"


def _page_after(context: PageContext, form: Form) -> str | None:
    """Returns the list of jobs if the form was on the page of a job that is now gone."""
    id = form.get("back", "").partition("?")[0].rpartition("/")[2]
    return "jobs" if id in form.getlist("id") and not _read(context, [id]) else None


def _did(verb: str, jobs: int) -> str:
    return {"retry": "Sent {} to run.", "cancel": "Cancelled {}.", "remove": "Removed {}."}[verb].format(
        counted(jobs, "job")
    )


def _outcome(verb: str, changed: int, running: int, left: Counter[str], page: str | None) -> Outcome:
    """Says how many jobs were changed, how many were only told to stop, and why the others were left alone."""
    reasons = ", ".join(f"{jobs:,} {'is' if jobs == 1 else 'are'} {why}" for why, jobs in left.most_common())
    if not (changed or running):
        if not left:
            return unchanged("tick some jobs first")
        return unchanged(f"the job is {next(iter(left))}" if left.total() == 1 else f"of these jobs, {reasons}", page)
    sentences = [_did(verb, changed)] if changed else []
    if running:
        end = "removed" if verb == "remove" else "cancelled"
        sentences.append(f"Asked {counted(running, 'running job')} to stop. A job is {end} once its handler stops.")
    if left:
        sentences.append(f"Left {counted(left.total(), 'job')} alone: {reasons}.")
    return Outcome(" ".join(sentences), page=page)

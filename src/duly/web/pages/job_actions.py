"""This module retries, cancels and removes jobs: those that an operator chose, or those that matched some filters."""

from collections import Counter
from typing import Any, Final

from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client.jobs import control
from duly.client.jobs.job import Job, job_of
from duly.features.inspection.bulk import BY_VERB, preview
from duly.features.inspection.selection import Seen, Selection
from duly.model.ids import is_id
from duly.model.notes import decode_notes
from duly.model.reads import JobsById
from duly.model.rows import Row
from duly.model.wording import counted
from duly.runtime.procedures import Procedure, read
from duly.web.pages import bulk
from duly.web.pages.context import PageContext, filters_in
from duly.web.pages.forms import EXAMPLES, Form, Outcome, confirmation, damaged_form, unchanged

MOST_LISTED = 1000
"""A confirmation carries the ids of up to this many jobs. For more, it carries only their number and its time."""

_DID: Final = {"retry": "Sent {} to run.", "cancel": "Cancelled {}.", "remove": "Removed {}."}
_CONSEQUENCES: Final = {
    "retry": "They become ready at once.",
    "cancel": "Waiting jobs will not run, and running ones are told to stop. A cancelled job can be retried.",
    "remove": "Arguments, results and errors are deleted too. This cannot be undone.",
}


class _Chosen:
    """The jobs that a form names. Each has an `id` field, and a `seen` field that reads "ID STATE ATTEMPTS"."""

    def __init__(self, form: Form) -> None:
        self.ids = list(dict.fromkeys(form.getlist("id")))
        self._seen = _seen_in(form)
        if not all(map(is_id, self.ids)):
            raise HTTPException(400, "That is not the id of a job.")

    def difference(self, row: Row) -> str | None:
        """Returns how a job differs from what the page showed, if it does."""
        return self._seen[row.id].difference(row) if row.id in self._seen else None


def _seen_in(form: Form) -> dict[str, Seen]:
    """Returns what a form's `seen` fields say, by the job's id."""
    fields = [field.split() for field in form.getlist("seen")]
    if not all(len(words) == 3 and is_id(words[0]) for words in fields):
        raise damaged_form()
    return {id: Seen(state, attempts) for id, state, attempts in fields}


def confirm_removal(context: PageContext, form: Form) -> Response | Outcome:
    chosen = _Chosen(form)
    rows = _read(context, chosen.ids)
    jobs = [job_of(row) for row in rows.values() if not chosen.difference(row)]
    if not jobs:
        return _outcome([], _reasons("remove", chosen, chosen.ids, rows), _page_after(context, form))
    return _ask(context, form, "remove", jobs, len(jobs), {"id": [job.id for job in jobs]})


def act_on_chosen(verb: str, context: PageContext, form: Form) -> Outcome:
    """Acts on each job of the form that is still as the page showed it."""
    core, chosen = context.app.core, _Chosen(form)
    last_read: dict[str, Row] = {}

    def is_wanted(row: Row) -> bool:
        last_read[row.id] = row
        return not chosen.difference(row) and not _is_already_asked(verb, row)

    def act(id: str) -> Procedure[bool]:
        if verb == "retry":
            return control.revive(core, id, only_if=is_wanted)
        return control.cancel(core, id, verb == "remove", only_if=is_wanted)

    done = [id for id in chosen.ids if core.client.run(act(id))]
    running = sum(id in last_read and last_read[id].state == "running" for id in done)
    others = [id for id in chosen.ids if id not in done]
    sentences, left = _did(verb, len(done), running), _reasons(verb, chosen, others, _read(context, others))
    return _outcome(sentences, left, _page_after(context, form))


def confirm_matching(verb: str, context: PageContext, form: Form) -> Response | Outcome | None:
    filters, core = _filters(form), context.app.core
    if (verb, filters.get("state")) == ("retry", "dead") and form.get("count"):
        return None  # retrying dead jobs is routine, and the page has shown how many there are
    found = core.client.run(preview(core, BY_VERB[verb], filters, MOST_LISTED, EXAMPLES))
    if found.total == 0:
        return unchanged(f"none of the jobs that match now can be {BY_VERB[verb].participle}")
    count = [] if found.total is None else [str(found.total)]
    fields = {"count": count, "seen": [" ".join([id, *seen]) for id, seen in (found.seen or {}).items()]}
    return _ask(context, form, verb, [job_of(row) for row in found.examples], found.total, fields, found.found)


def act_on_matching(verb: str, context: PageContext, form: Form) -> Outcome:
    """Acts on the jobs that matched the form's filters when it was shown, and still do."""
    count, seen = form.get("count"), _seen_in(form)
    if not (count is None or (count.isdecimal() and len(count) < 16)):
        raise damaged_form()
    selection = Selection(form.get("shown", context.shown), None if count is None else int(count), seen or None)
    action = bulk.BulkAction(context.app, verb, _filters(form), selection, form.get("back", ""))
    if (report := action.start(context.request.scope["duly.actor"])) is None:
        return Outcome("", page=f"bulk/{action.id}")
    if not report.done:
        return unchanged("the jobs that you saw have changed or gone since")
    sentences = _did(verb, report.done, report.running)
    if rest := (selection.count or report.done) - report.done:
        sentences.append(f"The other {rest:,} had changed or gone since.")
    return Outcome(" ".join(sentences))


def _ask(
    context: PageContext,
    form: Form,
    verb: str,
    jobs: list[Job],
    total: int | None,
    fields: dict[str, list[str]],
    at_least: int = 0,
) -> Response:
    filters, consequence = filters_in(form), _CONSEQUENCES[verb]
    if filters:
        spared = "Jobs that change, or come to match later," if fields.get("seen") else "Newer jobs"
        consequence += f" {spared} are left alone."
    uncounted = f"at least {counted(at_least, 'job')}" if at_least else "all matching jobs"
    question = f"{verb.title()} {uncounted if total is None else counted(total, 'job')}?"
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


def _reasons(verb: str, chosen: _Chosen, ids: list[str], rows: dict[str, Row]) -> Counter[str]:
    """Counts why these jobs were left alone. Each reason completes "the job is"."""

    def reason(row: Row) -> str:
        return chosen.difference(row) or f"already {'asked to stop' if _is_already_asked(verb, row) else row.state}"

    return Counter(reason(rows[id]) if id in rows else "gone" for id in ids)


def _page_after(context: PageContext, form: Form) -> str | None:
    """Returns the list of jobs if the form was on the page of a job that is now gone."""
    id = form.get("back", "").partition("?")[0].rpartition("/")[2]
    return "jobs" if id in form.getlist("id") and not _read(context, [id]) else None


def _did(verb: str, jobs: int, running: int) -> list[str]:
    """Returns the sentences that say what was done to `jobs` jobs, of which `running` were only told to stop."""
    sentences = [_DID[verb].format(counted(jobs - running, "job"))] if jobs > running else []
    if running:
        end = "removed" if verb == "remove" else "cancelled"
        sentences.append(f"Asked {counted(running, 'running job')} to stop. A job is {end} once its handler stops.")
    return sentences


def _outcome(sentences: list[str], left: Counter[str], page: str | None) -> Outcome:
    """Says what was done to the chosen jobs, and why any were left alone."""
    reasons = ", ".join(f"{jobs:,} {'is' if jobs == 1 else 'are'} {why}" for why, jobs in left.most_common())
    if sentences:
        rest = [f"Left {counted(left.total(), 'job')} alone: {reasons}."] if left else []
        return Outcome(" ".join(sentences + rest), page=page)
    if not left:
        return unchanged("tick some jobs first")
    return unchanged(f"the job is {next(iter(left))}" if left.total() == 1 else f"of these jobs, {reasons}", page)

"""This module has the list of workflows' runs, the page of one run, and its form that sends a signal."""

from types import NoneType
from typing import Any, Final

from msgspec import DecodeError, Raw, json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from duly.client import checks
from duly.client.jobs.control import clean_id
from duly.client.serialization.codec import DECODE_ERRORS, masked_json
from duly.client.serialization.hints import NO_HINT, pack
from duly.features.inspection.outlines import Outline, outline_of
from duly.features.inspection.run_details import run_details, run_summary
from duly.features.inspection.workflow_runs import (
    STANDINGS,
    count_runs,
    has_begun,
    list_runs,
    standing_of,
    workflow_names,
)
from duly.features.inspection.workflow_waits import why_no_open_step
from duly.features.workflow.answers import answer
from duly.features.workflow.signals import Signal
from duly.model.errors import InvalidValue
from duly.model.ids import is_id
from duly.web.pages.context import PAGE_SIZE, PageContext
from duly.web.pages.forms import Form, Outcome, damaged_form, unchanged
from duly.web.pages.timeline import Timeline
from duly.web.urls import redirect

_STEPS_PER_PAGE: Final = 100
_MOST_WORKFLOWS: Final = 20


def workflows(context: PageContext) -> Response:
    core, name = context.app.core, context.text("workflow")
    standing = checks.choice("state", context.text("state"), STANDINGS) if context.text("state") else None
    [names] = context.read(workflow_names(core))
    [counted] = context.read(count_runs(names & {name} if name else names))
    [(jobs, after)] = context.read(list_runs(counted, standing, PAGE_SIZE, context.text("after")))
    ranked = sorted(counted, key=lambda each: [-each.count(standing) for standing in STANDINGS])
    return context.render(
        "workflows",
        name=name,
        standing=standing,
        standings={each: sum(workflow.count(each) for workflow in counted) for each in STANDINGS},
        workflows=ranked if context.text("all") else ranked[:_MOST_WORKFLOWS],
        workflow_count=len(ranked),
        runs=context.read(*(run_summary(job, core.client.clock()) for job in jobs)),
        after=after,
        standing_of=standing_of,
        has_begun=has_begun,
    )


def run(context: PageContext) -> Response:
    """Shows a run with a page of its steps: those past step `after`, or else the page that has step `step`."""
    id, chosen = clean_id(context.request.path_params["id"]), context.number("step")
    start = context.number("after") or max(chosen - 1, 0) // _STEPS_PER_PAGE * _STEPS_PER_PAGE
    [details] = context.read(run_details(context.app.core, id, start, _STEPS_PER_PAGE, chosen))
    if details is None:
        if context.app.get(id):
            return redirect(context.request, f"jobs/{id}")
        return step_in_place_of(context, "run")
    if details.next_step < chosen <= min(start + _STEPS_PER_PAGE, details.state.steps):  # large results came first
        return redirect(context.request, f"workflows/{id}", after=chosen - 1, step=chosen)
    return context.render(
        "run",
        run=details,
        job=details.job,
        standing=standing_of(details.job),
        has_begun=has_begun(details.job),
        timeline=Timeline(details.steps, context.now) if details.steps else None,
        start=start,
        chosen=chosen,
        page_size=_STEPS_PER_PAGE,
        signal_types={name: _type_of(signal) for name, signal in context.app.signals.items()},
        readable=_readable,
        why_no_open_step=why_no_open_step,
    )


def step_in_place_of(context: PageContext, missing: str) -> Response:
    """Answers for a job or run that is gone. A link from a step names that step, which outlives its job."""
    if is_id(run := context.text("run")):
        return redirect(context.request, f"workflows/{run}", step=context.number("number"))
    gone = f"No {missing} has this id. It was removed, has outlived `keep`, or was never stored."
    raise HTTPException(404, f"{gone} If it was a step of a workflow, the page of that run still shows it.")


def send_signal(context: PageContext, form: Form) -> Outcome:
    """Sends the form's `value` to the step that the page showed waiting: number `step` of the run `id`, in `epoch`."""
    core, id, numbers = context.app.core, form.get("id", ""), [form.get("step", ""), form.get("epoch", "")]
    if not (is_id(id) and all(each.isdecimal() and len(each) < 10 for each in numbers) and int(numbers[0])):
        raise damaged_form()
    if (signal := context.app.signals.get(form.get("name", ""))) is None:
        raise HTTPException(400, "This server's app declares no such signal, so it cannot check the value.")
    step, epoch = map(int, numbers)
    try:
        value = _value_for(signal, form.get("value", ""))
    except InvalidValue as error:
        return Outcome(f"The signal {signal.name} was not sent: {error}", changed=False)
    if not core.client.run(answer(core, id, step - 1, epoch, signal, value)):
        return unchanged(f"step {step:,} no longer waits for the signal, or has been sent it already")
    return Outcome(f"Sent the signal {signal.name} to step {step:,}.")


def _value_for(signal: Signal[Any], typed: str) -> Any:
    """Returns what an operator typed as a value of the signal's type. It is JSON, but plain text needs no quotes."""
    text, problems = typed.strip(), []
    readings = [text.encode() or b"null"]
    if text and not text.startswith(("{", "[", '"')):
        readings.append(json.encode(text))
    for reading in readings:
        try:
            json.decode(reading)
        except (DecodeError, RecursionError):
            continue
        try:
            return signal.codec.decode(pack(reading, NO_HINT))
        except DECODE_ERRORS as error:
            problems.append(str(signal.codec.mismatch(error)))
    raise InvalidValue(problems[0] if problems else "the value is not JSON.")


def _type_of(signal: Signal[Any]) -> str:
    """Returns the name of the type of a signal's values, or "" if it carries none."""
    annotation = signal.codec.serializer.annotation
    if annotation in (None, NoneType):
        return ""
    return annotation.__name__ if isinstance(annotation, type) else str(annotation).replace("typing.", "")


def _readable(stored: bytes | Raw) -> tuple[Any, Outline | None, bool]:
    """Returns a stored value with its secrets masked, as the arguments of the macro `value` in job_parts.html."""
    masked = masked_json(stored)
    if outline := outline_of(masked):
        return None, outline, False
    try:
        return json.decode(masked), None, False
    except (ValueError, RecursionError):  # a damaged value is shown as text
        return bytes(masked).decode(errors="replace"), None, True

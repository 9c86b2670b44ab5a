"""This module has `duly show`."""

from datetime import datetime
from textwrap import indent
from typing import TYPE_CHECKING, Final

import click

from duly.cli.exits import CommandError
from duly.cli.jobs import styled_state
from duly.cli.options import job_id
from duly.cli.output import escape, escape_lines, format_table, json_option, print_json, print_table
from duly.cli.target import AppCommand
from duly.model.wording import relative

if TYPE_CHECKING:
    from duly.app import App
    from duly.client.jobs.job import Attempt
    from duly.features.groups import GroupInfo
    from duly.features.inspection import JobDetails
    from duly.features.inspection.outlines import Outline
    from duly.features.workflow import StepInfo

_LONGEST_FOLD: Final = 2000  # characters; more would scroll the other values out of sight


@click.command(cls=AppCommand)
@click.argument("id", type=job_id)
@json_option
def show(app: "App", id: str, as_json: bool) -> None:
    """Show a job: its arguments, result, stream and errors, and why it waits. Or show a group and its counts."""
    from msgspec.structs import asdict

    if (details := app.inspect.job(id)) is None:
        if group := app.groups.get(id):
            return print_json({"group": group.info()}) if as_json else _print_group(group.info())
        raise CommandError(f"there is no job {id}. It was never stored here, was removed, or has outlived `keep`.")
    job, steps = details.job, app.steps(id) if details.is_workflow else []
    if as_json:
        return print_json(asdict(details) | {"steps": steps})
    print_table([], [(name, value) for name, value in _facts(details).items() if value])
    _print_values(details)
    if steps:
        _print_steps(steps, details.restarts)
    if details.stream:
        items = (
            [item.number, f"{item.attempt}{' (restarted)' * item.restarted}", item.text] for item in details.stream
        )
        title = f"Stream (last {len(details.stream)} of {details.stream[-1].number:,})"
        _print_section(title, format_table(["ITEM", "ATTEMPT", "VALUE"], items))
    for attempt in job.history:
        _print_attempt(attempt)
    return None


def _print_group(group: "GroupInfo") -> None:
    facts = {
        "group": group.id,
        "state": group.state,
        "counts": group.summary,
        "then": group.then,
        "then job": group.then_job,
        "on dead": group.on_dead,
        "on dead job": group.on_dead_job,
        "created": _format_time(group.created_at),
        "finished": _format_time(group.finished_at),
    }
    print_table([], [(name, value) for name, value in facts.items() if value])


def _print_steps(steps: "list[StepInfo]", restarts: int) -> None:
    headings = ["STEP", "KIND", "NAME", "STATE", "BEGAN", "JOB", "BRANCH"]
    rows = ([step.number, step.kind, step.name, step.state, step.began_at, step.job, step.branch] for step in steps)
    columns = len(headings) - (not any(step.branch for step in steps))
    table = format_table(headings[:columns], (row[:columns] for row in rows))
    _print_section("Steps since the last restart" if restarts else "Steps", table)


def _print_values(details: "JobDetails") -> None:
    from msgspec import json

    from duly.client.serialization.codec import to_json

    job = details.job
    values = {
        "arguments": details.arguments,
        "meta": job.meta or None,
        "saved": details.saved,
        "result": details.result,
    }
    for name, value in values.items():
        if outline := details.outlines.get(name):
            _print_outline(name.capitalize(), outline)
        elif value is not None or (name, job.state) == ("result", "done"):
            text = value if name in details.cut else json.format(to_json(value), indent=2).decode()
            _print_section(name.capitalize() + (" (cut short)" if name in details.cut else ""), escape_lines(text))


def _print_outline(title: str, outline: "Outline") -> None:
    if outline.text:
        _print_section(title, escape_lines(outline.text))
    for fold in outline.folds:
        text = fold.text[:_LONGEST_FOLD] if outline.text else fold.text
        note = " (cut short)" if fold.is_cut or text != fold.text else ""
        _print_section(f"{title}: {fold.path}{note}" if fold.path else title + note, escape_lines(text))


def _print_attempt(attempt: "Attempt") -> None:
    about = filter(None, [attempt.reason, _format_time(attempt.ended_at), attempt.worker and f"on {attempt.worker}"])
    text = attempt.error.traceback.rstrip()
    if not text or attempt.error.message.strip() not in text:
        text = f"{text}\n{attempt.error}".lstrip()
    _print_section(f"Attempt {attempt.number}: {', '.join(about)}", escape_lines(text))


def _facts(details: "JobDetails") -> dict[str, str | None]:
    job, wait, group = details.job, details.waiting, details.group
    request = job.cancel_request
    return {
        "id": job.id,
        "task": job.task if job.version == 1 else f"{job.task}, version {job.version}",
        "state": styled_state(job),
        "reason": job.reason,
        "removal asked" if request and request.removes else "cancel asked": (
            f"by {request.by}, at {_format_time(request.at)}" if request else None
        ),
        "waiting": wait.text if wait else None,
        "waits for": ", ".join(wait.jobs) if wait else None,
        "until": _format_time(wait.until) if wait else None,
        "progress": f"{job.progress.fraction:.0%} {job.progress.message}" if job.progress else None,
        "worker": job.worker,
        "queue": job.queue,
        "priority": str(job.priority),
        "attempts": str(job.attempts),
        "own retries": None if details.retries is None else str(details.retries),
        "label": job.label,
        "tenant": job.tenant,
        "workflow": details.parent,
        "restarts": f"{details.restarts:,}" if details.restarts else None,
        "group": f"{group.id}, {group.state}: {group.summary}" if group else None,
        "merged into": job.merged_into,
        "firing": _format_time(job.scheduled_for),
        "created": _format_time(job.created_at),
        "started": _format_time(job.started_at),
        "finished": _format_time(job.finished_at),
    }


def _format_time(moment: datetime | None) -> str | None:
    return f"{moment.astimezone():%F %T %Z} ({relative(moment)})" if moment else None


def _print_section(title: str, body: str) -> None:
    click.echo(f"\n{click.style(escape(title), bold=True)}\n{indent(body, '  ')}")

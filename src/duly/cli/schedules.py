"""This module has `duly schedules` and its subcommands."""

from typing import TYPE_CHECKING

import click

from duly.cli.exits import CommandError
from duly.cli.output import json_option, print_json, print_line, print_result, print_table, suggestion
from duly.cli.target import AppCommand, ListsByDefault
from duly.model.wording import UNITS

if TYPE_CHECKING:
    from duly.app import App
    from duly.features.cron.listing import Schedule


@click.group(cls=ListsByDefault)
def schedules() -> None:
    """List, pause, resume or run schedules."""


@schedules.command("list", cls=AppCommand)
@json_option
def list_(app: "App", as_json: bool) -> None:
    """List schedules, with their last and next runs. This is the default."""
    found = app.schedules.list()
    if as_json:
        return print_json(found)
    if not found:
        return print_line("There are no schedules.")
    rows = ([s.name, s.task, _timing(s), s.last_run, s.next_run or "paused", s.last_job] for s in found)
    return print_table(["SCHEDULE", "TASK", "WHEN", "LAST", "NEXT", "LAST JOB"], rows)


@schedules.command(cls=AppCommand)
@click.argument("name")
@json_option
def pause(app: "App", name: str, as_json: bool) -> None:
    """Keep a schedule from firing."""
    if not app.schedules.pause(name):
        raise _missing(app, name)
    print_result(as_json, {"name": name, "paused": True}, f"Paused {name}.")


@schedules.command(cls=AppCommand)
@click.argument("name")
@json_option
def resume(app: "App", name: str, as_json: bool) -> None:
    """Let a schedule fire again. Runs that it missed are skipped."""
    if not app.schedules.resume(name):
        raise _missing(app, name)
    print_result(as_json, {"name": name, "paused": False}, f"Resumed {name}.")


@schedules.command(cls=AppCommand)
@click.argument("name")
@json_option
def run(app: "App", name: str, as_json: bool) -> None:
    """Enqueue a schedule's job now, and print the job's id."""
    if name not in {each.name for each in app.schedules.list()}:
        raise _missing(app, name)
    id = app.schedules.run_now(name).id
    print_result(as_json, {"id": id}, id)


def _timing(schedule: "Schedule") -> str:
    if schedule.every is None:
        return f"{schedule.cron} ({schedule.tz})"
    seconds = schedule.every.total_seconds()
    whole = [(seconds / size, unit) for unit, size in UNITS if seconds % size == 0]
    return "every {:g} {}".format(*(whole[0] if whole else (seconds, "s")))


def _missing(app: "App", name: str) -> CommandError:
    names = [each.name for each in app.schedules.list()]
    return CommandError(f"there is no schedule {name!r}. {suggestion(name, names)}")

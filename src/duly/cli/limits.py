"""This module has `duly limits` and its subcommands."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from duly.cli.output import json_option, print_json, print_line, print_result, print_table
from duly.cli.target import AppCommand, ListsByDefault
from duly.model.wording import counted, span

if TYPE_CHECKING:
    from duly.app import App
    from duly.features.inspection import LimitInfo


@click.group(cls=ListsByDefault)
def limits() -> None:
    """List, pause, resume or override limits.

    LIMIT is a limit's name, a task's name for the task's unnamed limits, or a name from the list.
    """


@limits.command("list", cls=AppCommand)
@json_option
def list_(app: "App", as_json: bool) -> None:
    """List limits, with their use and their pauses. This is the default."""
    found = app.inspect.limits()
    if as_json:
        return print_json(found)
    if not found:
        return print_line("There are no limits.")
    rows = ([each.name, _allowance(each), each.in_use, each.waiting, _state(each)] for each in found)
    return print_table(["LIMIT", "ALLOWS", "IN USE", "WAITING", "STATE"], rows)


@limits.command(cls=AppCommand)
@click.argument("limit")
@click.option("--for", "seconds", type=float, metavar="SECONDS", help="Resume by itself after this long.")
@json_option
def pause(app: "App", limit: str, seconds: float | None, as_json: bool) -> None:
    """Start no job under a limit, on any worker."""
    app.limits.pause(limit, seconds)
    length = f" for {span(seconds)}" if seconds else ""
    print_result(as_json, {"limit": limit, "paused": True}, f"Paused {limit}{length}. Jobs that are running go on.")


@limits.command(cls=AppCommand)
@click.argument("limit")
@json_option
def resume(app: "App", limit: str, as_json: bool) -> None:
    """End a limit's pauses, including those that jobs have asked for."""
    text = f"Resumed {limit}." if app.limits.resume(limit) else f"{limit} was not paused."
    print_result(as_json, {"limit": limit, "paused": False}, text)


@limits.command(cls=AppCommand)
@click.argument("limit")
@click.option("--concurrency", type=int, help="The most jobs, or the most cost, at once.")
@click.option("--rate", type=int, metavar="COUNT", help="The most starts, or the most cost, in the limit's own period.")
@click.option("--clear", is_flag=True, help="Go back to the numbers in the code.")
@json_option
def override(app: "App", limit: str, concurrency: int | None, rate: int | None, clear: bool, as_json: bool) -> None:
    """Change a limit's numbers, with no deploy."""
    if clear == (concurrency is not None or rate is not None):
        raise click.UsageError("give --concurrency or --rate, or else --clear.")
    if clear:
        text = f"Cleared the override of {limit}." if app.limits.clear_override(limit) else f"{limit} had no override."
    else:
        app.limits.override(limit, concurrency=concurrency, rate=rate)
        text = f"Overrode {limit}. That lasts until it is cleared with --clear."
    print_result(as_json, {"limit": limit, "overridden": not clear}, text)


def _allowance(limit: "LimitInfo") -> str:
    size = f"{limit.size:,}" if limit.size else "?"  # only the app's code knows the size of an idle limit
    return f"{size} per {limit.per:g} s" if limit.per else f"{size} at once"


def _state(limit: "LimitInfo") -> str | None:
    parts = []
    if limit.paused_until:
        parts.append(f"paused for {span((limit.paused_until - datetime.now(UTC)).total_seconds())}")
    elif limit.paused:
        parts.append("paused")
    if limit.paused_keys:
        parts.append(f"{counted(limit.paused_keys, 'key')} paused")
    if limit.overridden:
        parts.append(f"overridden from {limit.declared:,}" if limit.declared else "overridden")
    return ", ".join(parts) or None

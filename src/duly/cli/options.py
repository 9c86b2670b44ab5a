"""This module has the options and argument types that several commands share."""

import io
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, TypeVar

import click

if TYPE_CHECKING:
    from duly.model.rows import State

F = TypeVar("F", bound=Callable[..., None])

# A copy of the states in model/rows.py, which is too slow to import for --help.
STATES: "Final[tuple[State, ...]]" = ("scheduled", "held", "ready", "running", "done", "dead", "cancelled")


def _text_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError(f"{name!r} is no text encoding. Write one such as cp1252 or latin-1.") from None
    return name


encoding_option: Final = click.option(
    "--encoding", type=_text_encoding, metavar="NAME", help="The file's encoding, if not UTF-8, UTF-16 or UTF-32."
)


def _not_empty(ctx: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value == "":  # an unset shell variable must not come to mean "every job"
        raise click.BadParameter("it is empty.")
    return value


def filter_options(command: F) -> F:
    """Adds the filters of `app.inspect` as options. Each is None unless it is given."""
    helps = {
        "until": "Only jobs created before this, written as for --since.",
        "since": "Only jobs created since this: 15m, 2h or 7d ago, or 2030-01-31T09:00Z.",
        "search": "Only jobs with this in their arguments, result, label or errors, or at an end of their id.",
        "error": "Only the dead jobs of this group, from `duly dead`.",
        "label": "Only jobs with this label.",
        "tenant": "Only this tenant's jobs.",
        "task": "Only this task's jobs.",
        "queue": "Only this queue's jobs.",
    }
    for name, text in helps.items():
        metavar = {"error": "GROUP", "search": "TEXT", "since": "TIME", "until": "TIME"}.get(name, "NAME")
        command = click.option(f"--{name}", metavar=metavar, callback=_not_empty, help=text)(command)
    return click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only in this state.")(command)


def job_id(argument: str) -> str:
    if not re.fullmatch("[0-9a-f]{24}", id := argument.strip().lower()):
        raise ValueError(f"{argument!r} is not a job's id, which is 24 hex digits. An app is written module:name.")
    return id

"""This module has `duly jobs` and `duly dead`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

import click

from duly.cli.options import filter_options
from duly.cli.output import Styled, as_json_text, json_option, print_json, print_line, print_note, print_table, progress
from duly.cli.target import AppCommand
from duly.model.wording import relative

if TYPE_CHECKING:
    from duly.app import App
    from duly.client.jobs.job import Job

_PAGE: Final = 500
_SEARCH_SECONDS: Final = 0.5
_COLOURS: Final = {"running": "cyan", "done": "green", "dead": "red", "held": "yellow"}


def styled_state(job: "Job") -> str:
    return Styled(job.state, _COLOURS[job.state]) if job.state in _COLOURS else job.state


@click.command(cls=AppCommand)
@filter_options
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", default=50, help="List at most this many.")
@click.option("--all", "every", is_flag=True, help="List them all, however many.")
@click.option("--ids", is_flag=True, help="Print only their ids, one to a line.")
@json_option
def jobs(app: "App", limit: int, every: bool, ids: bool, as_json: bool, **filters: Any) -> None:
    """List jobs.

    With --search, --since or --until, the newest come first, and each is printed as it is found. Ctrl-C stops.
    """
    if ids and as_json:
        raise click.UsageError("give --ids or --json, not both.")
    listed, has_more = 0, False
    for page in _pages(app, None if every else limit + 1, filters):
        if not every and listed + len(page) > limit:
            page, has_more = page[:-1], True
        if not page:
            break
        if ids:
            click.echo("\n".join(job.id for job in page))
        elif as_json:
            click.echo(("," if listed else "[") + as_json_text(page)[1:-1], nl=False)
        else:
            headers = [] if listed else ["ID", "STATE", "TASK", "QUEUE", "ATTEMPTS", "CREATED", "NOTE"]
            rows = ([j.id, styled_state(j), j.task, j.queue, j.attempts, j.created_at, _note(j)] for j in page)
            print_table(headers, rows, cut=True)
        listed += len(page)
    if as_json:
        click.echo("]" if listed else "[]")
    elif not listed and not ids:
        print_line("No job matches.")
    if has_more:
        print_note(f"These are the first {limit:,}. For more, give --limit or --all.")


def _pages(app: "App", limit: int | None, filters: dict[str, Any]) -> "Iterator[list[Job]]":
    """Yields up to `limit` jobs, a page at a time."""
    left, after = limit or sys.maxsize, None
    while left:
        found, after = _full_page(app, min(left, _PAGE), after, filters)
        yield found
        left = left - len(found) if after else 0


def _full_page(app: "App", size: int, after: str | None, filters: dict[str, Any]) -> "tuple[list[Job], str | None]":
    """Returns `size` jobs, or all that are left, and the cursor to the rest. A slow search takes several calls.

    A scan may take long, so it returns as soon as it has found any job.
    """
    from duly.client.search.filters import SCANNED

    enough = 1 if any(filters[name] for name in SCANNED) else size
    page = app.inspect.page(size, after, patience=_SEARCH_SECONDS if after else None, **filters)
    found = page.jobs
    if page.next and len(found) < enough:
        with progress("Searching", page.total and min(page.total, size)) as advance:
            advance(len(found))
            while page.next and len(found) < enough:
                page = app.inspect.page(size - len(found), page.next, patience=_SEARCH_SECONDS, **filters)
                found = found + page.jobs
                advance(len(page.jobs))
                if after is None and len(found) == page.total:
                    return found, None
    return found, page.next


def _note(job: "Job") -> str:
    if job.state == "running" and job.progress:
        return f"{job.progress.fraction:.0%} {job.progress.message}"
    due = f"due {relative(job.due_at)}" if job.state == "scheduled" and job.due_at else None
    return "; ".join(filter(None, [due, _headline(job.error) if job.error else None]))


def _headline(error: object) -> str:
    return str(error).partition("\n")[0][:200]


@click.command(cls=AppCommand)
@click.option(
    "--limit", "-n", type=click.IntRange(min=1), metavar="N", default=50, help="List at most this many groups."
)
@json_option
def dead(app: "App", limit: int, as_json: bool) -> None:
    """Group the dead jobs by error."""
    groups = app.inspect.dead_groups(limit=limit)
    if as_json:
        return print_json(groups)
    if not groups:
        return print_line("No job is dead.")
    rows = ([g.key, g.jobs, g.task, g.example, _headline(g.error)] for g in groups)
    print_table(["GROUP", "JOBS", "TASK", "EXAMPLE", "ERROR"], rows, cut=True)
    click.echo(err=True)
    return print_note("Give --error GROUP to `duly jobs`, `duly retry` or `duly remove`.")

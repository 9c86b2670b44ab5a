"""This module has `duly audit`, which lists and verifies the audit log."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

import click

from duly.cli.exits import NOT_DONE
from duly.cli.options import job_id
from duly.cli.output import as_json_text, json_option, print_json, print_line, print_note, print_table, progress
from duly.cli.target import AppCommand

if TYPE_CHECKING:
    from duly.app import App
    from duly.features.audit.reading import AuditEntry

_PAGE: Final = 1000
_NO_LOG: Final = "This store has no audit log. Turn it on with duly.App(audit=True)."


@click.group()
def audit() -> None:
    """Read the audit log, or check that nobody has changed it."""


@audit.command("list", cls=AppCommand)
@click.option("--job", type=job_id, metavar="ID", help="Only this job's entries.")
@click.option("--actor", metavar="NAME", help="Only what this person did: ada, web:ada, or web: for all of a kind.")
@click.option("--action", metavar="NAME", help="Only this action, such as job.cancelled, or those of a kind: queue.")
@click.option("--since", metavar="TIME", help="Only entries since this: 15m, 2h or 7d ago, or 2030-01-31T09:00Z.")
@click.option("--until", metavar="TIME", help="Only entries before this, written as for --since.")
@click.option("--limit", type=click.IntRange(1), default=50, help="The most entries to show.")
@click.option("--all", "everything", is_flag=True, help="Show every entry.")
@click.option("--before", type=click.IntRange(1, 2**50), metavar="NUMBER", help="Start below this entry.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each entry.")
def list_(app: "App", limit: int, everything: bool, before: int | None, as_json: bool, **options: Any) -> None:
    """Show what has happened, and who did it, newest first."""
    filters = {name: value for name, value in options.items() if value is not None}
    entries = _entries(app, filters, _PAGE if everything else min(limit + 1, _PAGE), before)
    wanted, last = entries if everything else islice(entries, limit), None
    while batch := list(islice(wanted, _PAGE)):
        if as_json:
            click.echo("\n".join(map(as_json_text, batch)))
        else:
            print_table(["ENTRY", "TIME", "ACTION", "ACTOR", "JOB", "DETAILS"], map(_row, batch))
        last = batch[-1]
    if last is None:
        print_note("No entries match." if filters or before else _NO_LOG)
    elif next(entries, None):
        print_note(f"There are more. Add --before {last.number}, or --all.")


@audit.command(cls=AppCommand)
@click.option("--head", metavar="NUMBER:HASH", help="A head that this command printed earlier, and you kept elsewhere.")
@json_option
def verify(app: "App", head: str | None, as_json: bool) -> None:
    """Check that no entry has been edited, removed or moved. Exits with 1 if one has, or if there is no log."""
    with progress("Verifying") as advance:
        report = app.audit.verify(head, progress=advance)
    absent = report.ok and not (report.last or report.waiting)
    if as_json:
        print_json(report)
    elif not absent:
        for problem in report.problems:
            print_line(f"{problem.kind.upper()}: {problem.text}.")
        if report.ok:
            intact = f"Entries {report.first} to {report.last} are intact."
            print_line(intact if report.last else "Nothing is chained yet.")
            print_line(f"Head: {report.head}")
        print_line(f"Entries waiting to be chained: {report.waiting:,}")
    if absent:
        print_note(_NO_LOG)
    if absent or not report.ok:
        click.get_current_context().exit(NOT_DONE)


def _entries(app: "App", filters: dict[str, Any], size: int, before: int | None) -> Iterator["AuditEntry"]:
    page = app.audit.entries(size, None if before is None else str(before), **filters)
    yield from page.entries
    while page.next:
        page = app.audit.entries(size, page.next, **filters)
        yield from page.entries


def _row(entry: "AuditEntry") -> list[object]:
    from duly.features.audit.reading import exact_time

    details = [f"{name}={value}" for name, value in entry.details.items() if value not in (None, {})]
    about = " ".join([entry.task, *details] if entry.task else details)
    return [str(entry.number), exact_time(entry), entry.action, entry.actor, entry.job, about]

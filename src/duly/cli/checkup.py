"""This module has `duly migrate`, `duly health` and `duly doctor`."""

import shutil
import textwrap
from typing import TYPE_CHECKING, Final

import click

from duly.cli.exits import NOT_DONE, CommandError
from duly.cli.output import escape, json_option, print_json, print_line, print_result
from duly.cli.target import AppCommand, require_store, store_address
from duly.model.errors import StoreError
from duly.model.wording import counted

if TYPE_CHECKING:
    from duly.app import App
    from duly.store.caretaker import Finding

_LEVEL_WIDTH: Final = 9
_COLOURS: Final = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(cls=AppCommand, creates=True)
@click.option("--sql", is_flag=True, help="Change nothing, and print the SQL for an administrator to run.")
@click.option("--since", type=click.IntRange(min=0), help="Start the SQL from this format (0: none), not the store's.")
@click.option("--grant", metavar="ROLE", multiple=True, help="Let this role use the schema.  [default: the URL's]")
@json_option
def migrate(app: "App", sql: bool, since: int | None, grant: tuple[str, ...], as_json: bool) -> None:
    """Make the store, or bring it up to date."""
    if sql:
        script = app.checkup.migration_sql(since, grant=grant or None)
        return print_json({"sql": script}) if as_json else click.echo(script, nl=False)
    if since is not None or grant:
        raise click.UsageError("--since and --grant go with --sql.")
    before, after = app.checkup.migrate()
    if before == after:
        text = f"{store_address(app)} is up to date, in format {after}."
    else:
        text = f"{'Migrated' if before else 'Made'} {store_address(app)}. It is in format {after}."
    return print_result(as_json, {"before": before, "after": after}, text)


@click.command(cls=AppCommand, creates=True)  # it checks for the store itself, to exit with 1 and not 3
@click.option("--worker", is_flag=True, help="Also require a live worker on this host, and none that is stuck.")
@json_option
def health(app: "App", worker: bool, as_json: bool) -> None:
    """Exit with 0 if the store answers, or else 1. For probes."""
    try:
        require_store(app)
        app.checkup.health()
        problem = _worker_problem(app) if worker else None
    except StoreError as error:
        problem = str(error)
    if as_json:
        print_json({"healthy": problem is None, "error": problem})
    elif problem is None:
        print_line("ok")
    if problem is not None:
        raise CommandError(problem)


def _worker_problem(app: "App") -> str | None:
    import socket

    host = socket.gethostname()
    if not (local_ids := {each.id for each in app.workers() if each.host == host}):
        return f"no worker on {host} has a lease in {store_address(app)}."
    stuck = [f"worker {id} is stuck: {cause}." for id, cause in app.checkup.stuck_workers().items() if id in local_ids]
    return " ".join(stuck) or None


@click.command(cls=AppCommand)
@click.option("--strict", is_flag=True, help="Exit with 1 for a warning too, and not only for a problem.")
@json_option
def doctor(app: "App", strict: bool, as_json: bool) -> None:
    """Find what could lose or stall jobs, and say how to mend it."""
    findings = app.checkup.doctor()
    problems, warnings = (sum(each.level == level for each in findings) for level in ("problem", "warning"))
    if as_json:
        print_json(findings)
    else:
        print_line(store_address(app))
        click.echo()
        _print_findings(findings)
        click.echo(f"\n{counted(problems, 'problem')}, {counted(warnings, 'warning')}.")
    if problems or (strict and warnings):
        raise click.exceptions.Exit(NOT_DONE)


def _print_findings(findings: "list[Finding]") -> None:
    """Prints three columns: the level, the check, and the text with its fix, wrapped to fit the terminal."""
    check_width = max(len(each.check) for each in findings) + 2
    indent = _LEVEL_WIDTH + check_width
    text_width = max(shutil.get_terminal_size((10_000, 0)).columns - indent, 30)
    wrapper = textwrap.TextWrapper(text_width, break_long_words=False, break_on_hyphens=False)
    for each in findings:
        lines = wrapper.wrap(escape(each.text))
        if each.fix:
            lines += wrapper.wrap(escape(f"Fix: {each.fix}"))
        level = click.style(each.level.ljust(_LEVEL_WIDTH), fg=_COLOURS[each.level])
        click.echo(level + each.check.ljust(check_width) + f"\n{' ' * indent}".join(lines))

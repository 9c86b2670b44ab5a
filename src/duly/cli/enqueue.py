"""This module has `duly enqueue`."""

import sys
from typing import IO, TYPE_CHECKING, Any, Final

import click

from duly.cli.exits import NOT_DONE, CommandError, job_progress
from duly.cli.options import encoding_option
from duly.cli.output import json_option, print_json, print_note
from duly.cli.target import AppCommand, require_store
from duly.model.wording import counted

if TYPE_CHECKING:
    from duly.app import App
    from duly.client.jobs.handle import Handle
    from duly.client.tasks.call import Call

_CALLS_AT_ONCE: Final = 1000


@click.command(cls=AppCommand, creates=True)  # only for an app with tasks, since a URL may be mistyped
@click.argument("task", required=False)
@click.argument("arguments", nargs=-1)
@click.option(
    "--file", "-f", type=click.File("rb"), help="JSON or JSON Lines, with an object for each job. - is stdin."
)
@encoding_option
@click.option("--queue", metavar="NAME", help="[default: the task's]")
@click.option("--priority", type=int, help="Higher runs first.  [default: the task's]")
@click.option("--delay", type=float, metavar="SECONDS", help="Run no sooner than this from now.")
@click.option("--at", metavar="TIME", help="Run no sooner than this, as in 2030-01-31T09:00+01:00.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Time limit of each attempt.  [default: the task's]")
@click.option("--retry", type=int, metavar="N", help="Retries after the first attempt.  [default: the task's]")
@click.option("--label", metavar="NAME", help="A label to find the job by.")
@click.option("--tenant", metavar="NAME", help="The tenant that the job belongs to.")
@click.option("--key", help="Make no new job while one with this key is unfinished.")
@click.option("--version", type=int, help="The task's version. Required if the app's is above 1.  [default: 1]")
@click.option("--dry-run", is_flag=True, help="Store nothing, and print the jobs as JSON Lines.")
@json_option
def enqueue(
    app: "App",
    task: str | None,
    arguments: tuple[str, ...],
    file: IO[bytes] | None,
    encoding: str | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Store jobs, and print their ids.

    \b
      duly enqueue mail.send to=ada@example.com copies:=2
      duly enqueue mail.send '{"to": "ada@example.com"}'
      duly enqueue mail.send --file arguments.jsonl
      duly enqueue --file jobs.jsonl

    With no TASK, each object in the file has "task", "arguments" and any options. If any job is wrong, none is stored.
    """
    from duly.cli.call_parser import CallParser

    if task == "-" and not arguments:
        task, file = None, sys.stdin.buffer
    elif arguments == ("-",):
        arguments, file = (), sys.stdin.buffer
    if file is not None and arguments:
        raise click.UsageError("give the arguments in the command or in --file, not both.")
    parser = CallParser(app.core, task, {name: value for name, value in options.items() if value is not None})
    if file is not None:
        calls = parser.from_file(file, encoding)
    elif task is not None:
        calls = [parser.from_arguments(arguments)]
    else:
        raise click.UsageError("name a task, or give --file.")
    if not calls:
        print_note("The file holds no jobs.")
    if dry_run:
        return _print_calls(calls)
    if not app.core.tasks:
        require_store(app)
    handles = _store(app, calls)  # store all before printing any, so that a closed pipe loses no job
    if as_json:
        print_json([{"id": each.id, "created": each.created, "vetoed": each.vetoed} for each in handles])
    else:
        click.echo("".join(f"{each.id}\n" for each in handles if not each.vetoed), nl=False)
    vetoed, created = sum(each.vetoed for each in handles), sum(each.created for each in handles)
    if calls and not as_json and (file is not None or not created):
        taken = len(handles) - created - vetoed
        print_note(f"Enqueued {counted(created, 'job')}." + (f" The keys of {taken:,} were taken." if taken else ""))
    if vetoed:
        raise CommandError(f"the app's plugins turned away {counted(vetoed, 'job')}.", NOT_DONE)
    return None


def _store(app: "App", calls: "list[Call[Any]]") -> "list[Handle[Any]]":
    handles: list[Handle[Any]] = []
    with job_progress("Enqueueing", len(calls), "enqueued") as advance:
        for start in range(0, len(calls), _CALLS_AT_ONCE):
            handles += (stored := app.enqueue_many(calls[start : start + _CALLS_AT_ONCE]))
            advance(len(stored))
    return handles


def _print_calls(calls: "list[Call[Any]]") -> None:
    from duly.client.serialization import codec

    for call in calls:
        options = call.options
        placement = {"version": options.version, "queue": options.queue, "priority": options.priority}
        print_json({"task": call.task, "arguments": codec.masked_json(call.body)} | placement)

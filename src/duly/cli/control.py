"""This module has the commands that change jobs, queues and workers: retry, cancel, remove, pause, resume, dismiss."""

import sys
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

import click

from duly.cli.exits import BAD_INPUT, NOT_DONE, CommandError, job_progress
from duly.cli.options import F, filter_options, job_id
from duly.cli.output import json_option, print_json, print_line, print_note, print_result, suggestion
from duly.cli.target import AppCommand, is_url, store_address
from duly.model.wording import counted

if TYPE_CHECKING:
    from duly.app import App

_Verb: TypeAlias = Literal["retry", "cancel", "remove"]

_DONE: Final = {"retry": "retried", "cancel": "cancelled", "remove": "removed"}
_DOING: Final = {"retry": "Retrying", "cancel": "Cancelling", "remove": "Removing"}


def _job_selection_options(command: F) -> F:
    every = click.option("--all", "every", is_flag=True, help="Every job that this applies to, with no filter.")
    return click.argument("ids", nargs=-1, type=job_id)(filter_options(every(json_option(command))))


@click.command(cls=AppCommand)
@_job_selection_options
def retry(app: "App", **selection: Any) -> None:
    """Run dead or cancelled jobs again, or scheduled ones now.

    Give their ids, or filters. Filters choose among the dead jobs, unless --state says otherwise.
    """
    _act_on_jobs(app, "retry", **selection)


@click.command(cls=AppCommand)
@_job_selection_options
def cancel(app: "App", **selection: Any) -> None:
    """Cancel jobs that have not finished.

    Give their ids, a group's id, or filters. A running job ends once its handler stops.
    """
    _act_on_jobs(app, "cancel", **selection)


@click.command(cls=AppCommand)
@_job_selection_options
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def remove(app: "App", yes: bool, **selection: Any) -> None:
    """Delete jobs for good.

    Give their ids, or filters. With filters it asks first, and so needs a terminal or --yes.
    """
    _act_on_jobs(app, "remove", ask=not yes, **selection)


def _act_on_jobs(
    app: "App", verb: _Verb, ids: tuple[str, ...], every: bool, as_json: bool, ask: bool = False, **filters: Any
) -> None:
    """Calls `app.retry` for each id, or `app.inspect.retry_all` with the filters; likewise for the other verbs."""
    one, many = getattr(app, verb), getattr(app.inspect, f"{verb}_all")
    filters = {name: value for name, value in filters.items() if value is not None}
    if bool(ids) == bool(filters or every):
        raise click.UsageError(f"give either the ids of jobs to {verb}, or filters such as --queue, or --all.")
    refused: dict[str, str] = {}
    groups: list[str] = []
    if ids:
        ids = tuple(dict.fromkeys(ids))
        with job_progress(_DOING[verb], len(ids), _DONE[verb]) as advance:
            for id in ids:
                if one(id):
                    advance(1)
                elif (group := app.groups.get(id) if verb == "cancel" else None) and group.cancel():
                    groups.append(id)
                else:
                    refused[id] = f"it is {found.state}" if (found := group or app.get(id)) else "there is no such job"
        done = len(ids) - len(refused) - len(groups)
    else:
        total = app.inspect.count_for(verb, **filters)
        if ask:
            _confirm(app, total, filters)
        with job_progress(_DOING[verb], total, _DONE[verb]) as advance:
            done = many(progress=advance, **filters)
    if as_json:
        print_json({_DONE[verb]: done, "refused": refused} | ({"groups": groups} if groups else {}))
    else:
        for id, why in refused.items():
            print_note(f"Cannot {verb} {id}: {why}.")
        for id in groups:
            print_line(f"Cancelled group {id}. Workers will cancel its members.")
        if done or not groups:
            print_line(f"{_DONE[verb].capitalize()} {counted(done, 'job')}.")
    if refused:
        raise click.exceptions.Exit(NOT_DONE)


def _confirm(app: "App", total: int | None, filters: dict[str, str]) -> None:
    which = "every job" if total is None else counted(total, "job")
    which += "".join(f"{' and' if n else ' with'} {name} {value}" for n, (name, value) in enumerate(filters.items()))
    if "state" not in filters and "error" not in filters:
        which += ", finished or not,"
    if sys.stdin is None or not sys.stdin.isatty():
        raise CommandError(f"this would remove {which} and there is no terminal to ask on. Add --yes.", BAD_INPUT)
    print_note(f"This removes {which} from {store_address(app)}.")
    if not click.confirm("It cannot be undone. Go on?", err=True):
        raise CommandError("nothing was removed.")


@click.command(cls=AppCommand)
@click.argument("queues", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Pause a queue even if it is not known yet.")
@json_option
def pause(app: "App", queues: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Keep workers from taking the jobs of these queues."""
    from duly.client import checks

    if any(map(is_url, queues)):
        raise click.UsageError("a store's URL goes before the queues.")
    queues = tuple(checks.name("a queue's name", queue) for queue in queues)
    if not force:
        _require_known(app, queues, " To pause it all the same, add --force.")
    for queue in queues:
        app.pause(queue)
        if not as_json:
            print_line(f"Paused {queue}. Jobs that are running go on.")
    if as_json:
        print_json({"paused": app.paused()})


@click.command(cls=AppCommand)
@click.argument("queues", nargs=-1, required=True)
@json_option
def resume(app: "App", queues: tuple[str, ...], as_json: bool) -> None:
    """Let workers take the jobs of these queues again."""
    _require_known(app, queues)
    paused = app.paused()
    for queue in queues:
        app.resume(queue)
        if not as_json:
            print_line(f"Resumed {queue}." if queue in paused else f"{queue} was not paused.")
    if as_json:
        print_json({"paused": app.paused()})


@click.command(cls=AppCommand)
@click.argument("worker")
@json_option
def dismiss(app: "App", worker: str, as_json: bool) -> None:
    """Take back the jobs of a worker that you know has ended.

    With lease=None, this is the only way to get them back. If the worker is still running, its jobs run twice.
    """
    if worker not in (known := [each.id for each in app.workers()]):
        raise CommandError(f"no worker {worker!r} has a lease. {suggestion(worker, known)}")
    app.dismiss(worker)
    print_result(as_json, {"dismissed": worker}, f"Dismissed {worker}.")


def _require_known(app: "App", queues: tuple[str, ...], advice: str = "") -> None:
    """Refuses unknown queues. Otherwise a mistyped name would report success, and leave the real queue as it was."""
    known = {queue.name for queue in app.inspect.queues()} | {task.options.queue for task in app.core.tasks.values()}
    for queue in queues:
        if queue not in known:
            raise CommandError(f"there is no queue {queue!r}. {suggestion(queue, known)}{advice}")

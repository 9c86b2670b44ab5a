"""This module has `duly status` and `duly workers`."""

import shutil
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from duly.cli.options import STATES
from duly.cli.output import escape, format_table, json_option, print_json, print_line, print_table
from duly.cli.target import AppCommand, store_address
from duly.model.errors import StoreUnavailable
from duly.model.wording import counted, span

if TYPE_CHECKING:
    from duly.app import App
    from duly.features.inspection import QueueInfo


@click.command(cls=AppCommand)
@click.option("--watch", "-w", is_flag=True, help="Keep refreshing until Ctrl-C.")
@click.option("--interval", type=float, default=2, help="Seconds between refreshes, with --watch.")
@json_option
def status(app: "App", watch: bool, interval: float, as_json: bool) -> None:
    """Show each queue's jobs and workers."""
    if not 0 < interval <= 86400:
        raise click.UsageError("--interval must be above 0 seconds, and at most a day.")
    if watch:
        _watch(app, interval, as_json)
    elif as_json:
        print_json(_status_json(app))
    else:
        click.echo(_status_text(app))


def _watch(app: "App", interval: float, as_json: bool) -> None:
    try:
        while True:
            now = datetime.now().astimezone()
            try:
                shown = _status_json(app) if as_json else _status_text(app)
            except StoreUnavailable as error:  # watching matters most during an outage
                shown = {"error": str(error)} if as_json else escape(f"Error: {error}")
            if isinstance(shown, dict):
                print_json({"at": now.astimezone(UTC)} | shown)
            elif sys.stdout.isatty():
                _redraw(f"{now:%X}, every {interval:g} s. Ctrl-C ends it.\n{shown}")
            else:
                click.echo(f"{now:%F %X %z}\n{shown}\n")
            time.sleep(interval)
    except KeyboardInterrupt:
        click.echo(err=True)


def _redraw(text: str) -> None:
    lines, room = text.split("\n"), max(shutil.get_terminal_size().lines - 2, 5)
    if len(lines) > room:
        lines[room:] = [f"... and {counted(len(lines) - room, 'more line')}"]
    home, clear_line, clear_below = "\x1b[H", "\x1b[K", "\x1b[J"  # clearing it all first would flicker
    click.echo(home + "".join(f"{line}{clear_line}\n" for line in lines) + clear_below, nl=False)


def _status_json(app: "App") -> dict[str, object]:
    queues, client = app.inspect.queues(), app.core.client
    about = {"store": client.store.description, "namespace": client.namespace}
    return about | {"workers": len(app.workers()), "counts": _totals(queues), "queues": queues}


def _totals(queues: "list[QueueInfo]") -> dict[str, int]:
    return {state: sum(queue.counts[state] for queue in queues) for state in STATES}


def _status_text(app: "App") -> str:
    queues, workers = app.inspect.queues(), app.workers()
    head = escape(f"{store_address(app)}: {counted(len(workers), 'worker')}")
    if not queues:
        return f"{head}\n\nIt has no jobs."
    now, totals = datetime.now(UTC), _totals(queues)
    states = [state for state in STATES if totals[state] or state not in ("held", "cancelled")]
    rows: list[list[object]] = [
        [
            f"{queue.name} (paused)" if queue.paused else queue.name,
            *([queue.waiting] if totals["held"] else []),
            *(queue.counts[state] for state in states),
            queue.oldest_due and span((now - queue.oldest_due).total_seconds()),
            queue.workers,
        ]
        for queue in queues
    ]
    if len(queues) > 1:
        waiting = [totals["ready"] + totals["held"]] if totals["held"] else []
        rows.append(["(all)", *waiting, *(totals[state] for state in states), "", len(workers)])
    hints = []
    if unserved := [queue.name for queue in queues if queue.waiting and not queue.workers]:
        hints.append(escape(f"No worker serves {', '.join(unserved)}. Start one with `duly worker`."))
    if totals["dead"]:
        hints.append("`duly dead` shows the dead jobs by error.")
    headers = ["QUEUE", *(["WAITING"] if totals["held"] else []), *map(str.upper, states), "OLDEST", "WORKERS"]
    return "\n\n".join(filter(None, [head, format_table(headers, rows), "\n".join(hints)]))


@click.command(cls=AppCommand)
@json_option
def workers(app: "App", as_json: bool) -> None:
    """List the live workers, and what each is running."""
    from collections import Counter

    from msgspec.structs import asdict

    found = [(each, app.inspect.running(each.id, limit=1000)) for each in app.workers()]
    if as_json:
        return print_json([asdict(each) | {"running": running} for each, running in found])
    if not found:
        return print_line("No worker is up.")
    rows = []
    for each, running in found:
        tasks = ", ".join(f"{jobs} {task}" for task, jobs in Counter(job.task for job in running).most_common())
        rows.append([each.id, each.started_at, ",".join(each.queues or ["(all)"]), each.concurrency, tasks or None])
    return print_table(["WORKER", "STARTED", "QUEUES", "SLOTS", "RUNNING"], rows, cut=True)

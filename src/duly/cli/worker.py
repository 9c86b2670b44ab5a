"""This module has `duly worker`."""

import signal
import threading
from contextlib import closing, suppress
from typing import Any

import click

from duly.cli.exits import NOT_DONE
from duly.cli.target import refuse_url
from duly.model.errors import InvalidOption, StoreFull, StoreUnavailable

_LEVELS = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
_LIMITS = ("processes", "max_memory")


@click.command()
@click.argument("app", envvar="DULY_APP")
@click.option("--queues", "-q", help="Serve only these, separated by commas.  [default: all that hold its tasks' jobs]")
@click.option("--concurrency", "-c", type=click.IntRange(min=1), help="Jobs at once, in each process.  [default: 32]")
@click.option(
    "--processes",
    "-p",
    metavar="auto|N|LEAST:MOST",
    help="Worker processes. auto is one, and up to one for each core while jobs that compute are waiting. With 1:8, "
    "they follow any backlog while there is spare CPU.  [default: auto, or 1 with --reload]",
)
@click.option("--retire-after", type=float, default=30, help="Seconds that a process must be spare before it stops.")
@click.option("--max-memory", metavar="SIZE", help="Replace a process that grows past this, such as 500M or 1.5G.")
@click.option("--max-jobs", metavar="N", type=click.IntRange(min=1), help="Replace a process after this many jobs.")
@click.option(
    "--grace", type=click.FloatRange(min=0), help="Seconds to finish jobs after SIGTERM or Ctrl-C.  [default: 25]"
)
@click.option("--burst", is_flag=True, help="Exit once nothing is due or running.")
@click.option("--log-level", type=_LEVELS, default="info", help="debug also has a line for each job that succeeds.")
@click.option(
    "--reload", is_flag=True, help="Start again whenever a Python file in this folder changes. For development."
)
def worker(app: str, burst: bool, reload: bool, **options: Any) -> None:
    """Run an app's jobs.

    APP is a module and a name in it, such as shop.jobs:app. It defaults to $DULY_APP. The settings of a Celery app
    replace the defaults below.
    """
    import logging

    from msgspec.structs import replace

    from duly.client.extend.ports import WorkerDefaults
    from duly.client.jobs.queries import counts
    from duly.worker.launch.environment import LaunchEnvironment
    from duly.worker.launch.exiting import exit_soon
    from duly.worker.launch.loading import load_app
    from duly.worker.launch.logs import log_to_stderr
    from duly.worker.launch.signals import SignalHandlers, run_until_signalled
    from duly.worker.launch.streams import flush_each_line, open_missing_streams
    from duly.worker.settings import checked_settings
    from duly.worker.supervisor.process_limits import ProcessLimits, parse_limits
    from duly.worker.supervisor.supervisor import Supervisor

    def limits(defaults: WorkerDefaults) -> ProcessLimits:
        processes, memory = (getattr(defaults, name) if options[name] is None else options[name] for name in _LIMITS)
        return parse_limits(processes, options["retire_after"], memory)

    if reload and options["processes"] is None:
        options["processes"] = "1"
    limits(WorkerDefaults())  # a mistake in them should not wait for the app's import
    refuse_url(app)
    open_missing_streams()
    flush_each_line()
    level = logging.getLevelNamesMapping()[options["log_level"].upper()]
    if reload:
        from duly.cli.reloader import Reloader

        if burst:
            raise click.UsageError("give --reload or --burst, not both.")
        log_to_stderr(level)
        return run_until_signalled(Reloader(app, options))
    environment, code = LaunchEnvironment(), NOT_DONE
    try:
        core = load_app(app).core
        if not core.tasks and not core.ports.find_task:
            raise InvalidOption(f"{app} has no tasks. Import the modules that declare them from the app's own module.")
        core.check_tasks()
        log_to_stderr(level)
        with closing(core.client), core.ports.around_supervisor():
            defaults = core.ports.worker_defaults()
            settings = checked_settings(core, options["queues"], options["concurrency"], options["grace"], burst)
            settings = replace(settings, max_jobs=options["max_jobs"] or defaults.max_jobs)
            with suppress(StoreUnavailable, StoreFull):  # workers wait these out; other errors end the command
                core.client.run(counts(None, None))
            supervisor = Supervisor(core, app, environment, settings, limits(defaults))
            with closing(SignalHandlers(lambda _: supervisor.suspend(), signal.SIGTSTP)):
                run_until_signalled(supervisor)
        code = 0
    finally:
        if sum(not thread.daemon for thread in threading.enumerate()) > 1:  # the app started one as it was imported
            exit_soon(code)
    return None

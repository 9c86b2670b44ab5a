"""This package is the `duly` command. Read `target.py` first: nearly every command is an `AppCommand`.

`_COMMANDS` says where each command is. Modules import the rest of duly only when a command runs, so that `--help`
starts at once.
"""

from importlib import import_module
from typing import Final

import click

from duly.cli.exits import ErrorHandlingGroup
from duly.cli.output import suggestion

_COMMANDS: Final = {
    "worker": "worker:worker",
    "web": "web:web",
    "status": "status:status",
    "jobs": "jobs:jobs",
    "dead": "jobs:dead",
    "show": "show:show",
    "workers": "status:workers",
    "schedules": "schedules:schedules",
    "enqueue": "enqueue:enqueue",
    "retry": "control:retry",
    "cancel": "control:cancel",
    "remove": "control:remove",
    "pause": "control:pause",
    "resume": "control:resume",
    "dismiss": "control:dismiss",
    "health": "checkup:health",
    "doctor": "checkup:doctor",
    "migrate": "checkup:migrate",
    "export": "transfer:export",
    "import": "transfer:import_",
    "unseal": "transfer:unseal",
    "audit": "audit:audit",
}


class _LazyGroup(ErrorHandlingGroup):
    """A command group that imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:  # shell completion
                return None
            raise click.UsageError(f"there is no command {cmd_name!r}. {suggestion(cmd_name, _COMMANDS)}", ctx)
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"duly.cli.{module}"), name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="duly")
def main() -> None:
    """A background job queue on SQLite, Redis or PostgreSQL.

    Name your app after the command, as in `duly status shop.jobs:app`, or set $DULY_APP. Every command except `worker`
    also takes a store's URL instead.
    """

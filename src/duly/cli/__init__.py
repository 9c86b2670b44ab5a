"""This package is the `duly` command. Read `target.py` first: nearly every command is an `AppCommand`.

`_MODULES` says where each command is. Modules import the rest of duly only when a command runs, so that `--help`
starts at once.
"""

from importlib import import_module
from typing import Final

import click

from duly.cli.exits import ErrorHandlingGroup
from duly.cli.output import suggestion

_MODULES: Final = {
    "worker": ["worker"],
    "web": ["web"],
    "status": ["status", "workers"],
    "jobs": ["jobs", "dead"],
    "show": ["show"],
    "schedules": ["schedules"],
    "limits": ["limits"],
    "enqueue": ["enqueue"],
    "control": ["retry", "cancel", "remove", "pause", "resume", "dismiss"],
    "checkup": ["health", "doctor", "migrate"],
    "transfer": ["export", "import", "unseal"],
    "audit": ["audit"],
}
_COMMANDS: Final = {command: module for module, commands in _MODULES.items() for command in commands}


class _LazyGroup(ErrorHandlingGroup):
    """A command group that imports only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:  # shell completion
                return None
            raise click.UsageError(f"there is no command {cmd_name!r}. {suggestion(cmd_name, _COMMANDS)}", ctx)
        names = vars(import_module(f"duly.cli.{_COMMANDS[cmd_name]}"))
        return next(each for each in names.values() if isinstance(each, click.Command) and each.name == cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="duly")
def main() -> None:
    """A background job queue on SQLite, Redis or PostgreSQL.

    Name your app after the command, as in `duly status shop.jobs:app`, or set $DULY_APP. Every command except `worker`
    also takes a store's URL instead.
    """

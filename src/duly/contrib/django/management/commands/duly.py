"""This module has `manage.py duly`. It forwards to the `duly` command, so that no option is declared twice."""

import os
from importlib.metadata import distribution
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import connections

from duly.contrib.django.project_app import TARGET


class _Parser(CommandParser):
    """A parser that takes the few options that are Django's, and leaves the rest as they were typed."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, rest = self.parse_known_args(args, namespace)
        options.args = rest
        return options


class Command(BaseCommand):
    """A management command that runs `duly` on the project's app."""

    help = "Run any `duly` command on this project's jobs."
    leading_arguments: tuple[str, ...] = ()
    """The arguments to put before the user's own."""

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        parser = _Parser(add_help=False, allow_abbrev=False, called_from_command_line=True)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        for flag in ("--traceback", "--skip-checks", "--no-color", "--force-color"):
            parser.add_argument(flag, action="store_true")
        return parser

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.handle("--help")

    def handle(self, *arguments: str, **options: Any) -> None:
        connections.close_all()  # those that the checks opened would idle for as long as a worker runs
        os.environ["DULY_APP"] = TARGET
        # `cli` is a higher layer, which this one may not import.
        script = distribution("duly").entry_points.select(group="console_scripts")["duly"].load()
        try:
            script([*self.leading_arguments, *arguments], prog_name="manage.py duly")
        except SystemExit as end:
            if end.code:
                raise

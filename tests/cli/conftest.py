"""Fixtures that run the `duly` command in this process, on a small app."""

import json

import pytest
from click.testing import CliRunner

from duly.cli import main

SHOP = """
    from decimal import Decimal

    @app.task(name="add")
    def add(a: int, b: int = 0) -> int:
        return a + b

    @app.task(name="send", queue="mail", retry=0)
    def send(to: str, price: Decimal | None = None, extra=None):
        raise ValueError(f"no mailbox {to}")

    app.cron("0 2 * * *", add.bind(1), name="nightly")
"""


class Command:
    """A runner of `duly` in this process. Calling it checks the exit code, and returns the result."""

    def __call__(self, *arguments, code=0, input=None, env=None):
        __tracebackhide__ = True
        env = {"DULY_APP": None, "DULY_URL": None} | self.env | (env or {})
        result = CliRunner().invoke(main, [*map(str, arguments)], input, env, catch_exceptions=False, color=False)
        assert result.exit_code == code, result.output
        return result

    def __init__(self):
        self.env = {}

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return Command()


@pytest.fixture
def shop(project, cli):
    """A module with an app, whose store exists and which $DULY_APP names."""
    shop = project.module(SHOP)
    shop.app.checkup.migrate()
    cli.env["DULY_APP"] = "shop:app"
    return shop

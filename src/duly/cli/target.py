"""This module finds the app or the store that a command works on, from its arguments and the environment."""

import getpass
import os
import re
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, Final

import click

from duly.model.errors import InvalidOption, StoreError

if TYPE_CHECKING:
    from duly.app import App

_APP: Final = re.compile(r"[\w./~-]+:[^\W\d]\w*|[\w./~-]+\.py")
_TARGET_ARGUMENT: Final = "duly.target"


class AppCommand(click.Command):
    """A command whose function gets an open `App` as its first argument. Use `@click.command(cls=AppCommand)`.

    The app or a URL may come before the command's own arguments. Unless the command `creates` a store, a missing store
    is an error, since a mistyped name would otherwise look like an empty queue.
    """

    def __init__(self, *arguments: Any, creates: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.creates = creates
        self.params += [
            click.Option(["--app", "-A", "_app"], metavar="MODULE:NAME", help="The app.  [default: $DULY_APP]"),
            click.Option(
                ["--url", "_url"], metavar="URL", help="A store, with no app.  [default: $DULY_URL, ./duly.db]"
            ),
            click.Option(
                ["--namespace", "_namespace"], metavar="NAME", help="The namespace, with a URL.  [default: duly]"
            ),
        ]

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        options, *arguments = super().collect_usage_pieces(ctx)
        return [options, "[APP]", *arguments]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options: list[click.Parameter] = [each for each in self.params if isinstance(each, click.Option)]
        given, positionals, _ = click.Command(None, params=options).make_parser(ctx).parse_args(list(args))
        named = any(isinstance(given.get(option), str) for option in ("_app", "_url"))
        has_arguments = len(options) < len(self.params)
        if positionals and not named and (not has_arguments or names_target(positionals[0])):
            ctx.meta[_TARGET_ARGUMENT] = positionals[0]
            args.remove(positionals[0])
        try:
            return super().parse_args(ctx, args)
        except click.MissingParameter as error:
            if _TARGET_ARGUMENT in ctx.meta and not is_url(positionals[0]):
                hint = f"{positionals[0]} was taken for the app. If it is not, name the app first."
                raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
            raise

    def invoke(self, ctx: click.Context) -> Any:
        target, url, namespace = (ctx.params.pop(name) for name in ("_app", "_url", "_namespace"))
        if (argument := ctx.meta.get(_TARGET_ARGUMENT)) is not None:
            target, url = (None, argument) if is_url(argument) else (argument, None)
        assert self.callback is not None
        with open_app(target, url, namespace) as app, app.audit.acting_as(f"cli:{_user()}"):
            ctx.meta["duly.store"] = app.core.client.store.description
            if not self.creates:
                require_store(app)
            return ctx.invoke(self.callback, app, **ctx.params)


class ListsByDefault(click.Group):
    """A command group that runs `list` if no subcommand is given, and accepts the app before the subcommand."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if len(args) > 1 and names_target(args[0]) and args[1] in self.commands:
            args = [args[1], args[0], *args[2:]]
        elif not args or names_target(args[0]) or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def is_url(argument: str) -> bool:
    from duly.store import urls  # `--help` loads nothing heavy

    return urls.is_url(argument)


def names_target(argument: str) -> bool:
    """Returns whether an argument looks like a store's URL or an app."""
    return is_url(argument) or _APP.fullmatch(argument) is not None


def open_app(target: str | None, url: str | None, namespace: str | None = None) -> "App":
    """Returns the app to work on, without connecting. Arguments override $DULY_APP, which overrides $DULY_URL."""
    from duly.app import App

    if target is not None and url is not None:
        raise InvalidOption("give an app or --url, not both: an app knows its own store.")
    if target is None and url is None:
        target = os.environ.get("DULY_APP", "").strip() or None
    app = App(url, namespace="duly" if namespace is None else namespace) if target is None else _load(target, namespace)
    app.audit.follow_store()
    return app


def _load(target: str, namespace: str | None) -> "App":
    from duly.app import App
    from duly.worker.launch.loading import load_app

    refuse_url(target)
    if target.endswith((".db", ".sqlite", ".sqlite3")) and os.path.isfile(target):
        raise InvalidOption(f"{target} is a file, not an app. For a SQLite store, write sqlite:///{target}.")
    with redirect_stdout(sys.stderr):  # what a module prints on import must not mix with the result
        app = load_app(target)
    assert isinstance(app, App)
    if namespace not in (None, app.core.client.namespace):
        raise InvalidOption(f"--namespace goes with a URL. {target} has its own: {app.core.client.namespace}.")
    return app


def refuse_url(target: str) -> None:
    if is_url(target):
        raise InvalidOption("that is a store's URL, where an app is needed. Write module:name, as in shop.jobs:app.")


def require_store(app: "App") -> None:
    if not app.checkup.format():
        raise StoreError(
            f"there is no store at {store_address(app)}. Name your app (as in shop.jobs:app, or with $DULY_APP), or "
            "check the URL and --namespace. A new store is made by its first job, its first worker, or `duly migrate`."
        )


def store_address(app: "App") -> str:
    """Returns the store's address and namespace, with no password."""
    return str(app.core.client)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user that has no name
        return f"uid {os.getuid()}"

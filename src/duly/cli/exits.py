"""This module decides how a command fails: with one message, no traceback, and an exit code that says why."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

import click

from duly.cli.output import escape_lines, progress
from duly.model.errors import DulyError, InvalidOption, InvalidValue, StoreError
from duly.model.wording import counted

NOT_DONE: Final = 1
BAD_INPUT: Final = 2
STORE_FAILED: Final = 3
INTERRUPTED: Final = 130
PIPE_CLOSED: Final = 141


class CommandError(click.ClickException):
    """A failure that ends the command with a message and an exit code."""

    def __init__(self, message: str, code: int = NOT_DONE) -> None:
        super().__init__(message)
        self.exit_code = code  # type: ignore[misc,unused-ignore]


@contextmanager
def job_progress(doing: str, total: int | None, done: str) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar for work on jobs, and yields the function that advances it.

    If the work is cut short, the error gains a note that says how many jobs were `done`, such as "removed".
    """
    so_far = 0

    def advance(jobs: int) -> None:
        nonlocal so_far
        so_far += jobs
        advance_bar(jobs)

    try:
        with progress(doing, total) as advance_bar:
            yield advance
    except (DulyError, KeyboardInterrupt) as error:
        if so_far:
            error.add_note(f"By then, the first {counted(so_far, 'job')} had been {done}, and perhaps some more.")
        raise


class ErrorHandlingGroup(click.Group):
    """A command group that turns the exceptions of its commands into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except DulyError as error:
            message = " ".join([str(error), *getattr(error, "__notes__", ())])
            raise CommandError(_redact(message, ctx), _code_of(error)) from None
        except click.UsageError as error:
            raise click.UsageError(_redact(error.format_message(), ctx), error.ctx) from None
        except click.ClickException as error:
            raise CommandError(_redact(error.format_message(), ctx), error.exit_code) from None
        except KeyboardInterrupt as interrupt:
            click.echo("\n".join(["\nInterrupted.", *getattr(interrupt, "__notes__", ())]), err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
            ctx.exit(PIPE_CLOSED)
        except OSError as error:
            raise CommandError(_redact(str(error), ctx)) from None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["duly.urls"] = [
            argument.split("://", 1)[-1] for argument in args if "://" in argument or "password=" in argument
        ]
        return super().parse_args(ctx, args)


def _code_of(error: DulyError) -> int:
    if isinstance(error, InvalidOption | InvalidValue):
        return BAD_INPUT
    return STORE_FAILED if isinstance(error, StoreError) else NOT_DONE


def _redact(message: str, ctx: click.Context) -> str:
    """Escapes a message, and removes the passwords of URLs: one typed in the wrong place may be quoted in an error."""
    store = ctx.meta.get("duly.store", "")
    for rest in ctx.meta["duly.urls"]:
        if ("@" in rest or "password" in rest) and not store.endswith(f"://{rest}"):
            for form in (rest, rest.lower(), repr(rest)[1:-1], rest.replace("//", "/")):
                message = message.replace(form, "...")
    return escape_lines(message)

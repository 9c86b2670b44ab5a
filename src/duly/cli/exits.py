"""How a command ends: with one message and no traceback, and a code that says what went wrong."""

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
    def __init__(self, message: str, code: int = NOT_DONE) -> None:
        super().__init__(message)
        self.exit_code = code  # type: ignore[misc,unused-ignore]


@contextmanager
def job_progress(doing: str, total: int | None, done: str) -> Iterator[Callable[[int], None]]:
    """A progress bar for work on jobs. If that is cut short, its error says how many were `done`."""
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
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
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
    """A URL that was typed in the wrong place is quoted back like any other word, so its password has to go."""
    store = ctx.meta.get("duly.store", "")
    for rest in ctx.meta["duly.urls"]:
        if ("@" in rest or "password" in rest) and not store.endswith(f"://{rest}"):
            for form in (rest, rest.lower(), repr(rest)[1:-1], rest.replace("//", "/")):
                message = message.replace(form, "...")
    return escape_lines(message)

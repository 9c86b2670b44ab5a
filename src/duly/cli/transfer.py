"""This module has `duly export`, `duly import` and `duly unseal`, which move jobs from one store to another."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Final

import click

from duly.cli.options import encoding_option
from duly.cli.output import json_option, print_line, print_note, print_result, progress
from duly.cli.target import AppCommand, is_url
from duly.model.wording import counted

if TYPE_CHECKING:
    from duly.app import App
    from duly.features.transfer import Moved

_replace_option: Final = click.option(
    "--replace", is_flag=True, help="First delete every job that the target has, and its schedules and other state."
)


@click.command(cls=AppCommand)
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--to", metavar="URL", help="Move to this store, and then empty this one.")
@click.option("--to-namespace", "namespace", metavar="NAME", help="With --to, the namespace.  [default: the same]")
@click.option("--copy", is_flag=True, help="With --to, keep the jobs here too. They could then run twice.")
@_replace_option
@click.option("--finished", is_flag=True, help="Take every done and cancelled job too, with its result.")
@click.option("--force", is_flag=True, help="Overwrite FILE.")
@json_option
def export(
    app: "App", file: str | None, to: str | None, finished: bool, force: bool, as_json: bool, **move_options: Any
) -> None:
    """Move all that is unfinished to another store, or to a file.

    With no FILE and no --to, it is written to standard output.
    Stop workers and producers first. If a move is cut short, run the same command again.
    """
    if to is not None:
        if file is not None or not is_url(to):
            raise click.UsageError("give either a file, as in `duly export jobs.jsonl`, or --to and a store's URL.")
        moved = app.transfer.move(to, finished=finished, progress=progress, **move_options)
        print_result(as_json, moved, _summary("Copied" if move_options["copy"] else "Moved", moved))
        if moved.left:
            print_note(f"Meanwhile the old store got {counted(moved.left, 'job')} more. Run those with a worker on it.")
        return
    if any(value not in (None, False) for value in move_options.values()):
        raise click.UsageError("--to-namespace, --copy and --replace go with --to URL.")
    if file is not None and is_url(file):
        raise click.UsageError("to move to another store, put --to before its URL.")
    if file not in (None, "-"):
        with _new_file(Path(file or "").expanduser(), force) as output:
            moved = app.transfer.dump(output, finished=finished, progress=progress)
        print_result(as_json, moved, _summary("Exported", moved))
    elif as_json or (file is None and sys.stdout.isatty()):
        raise click.UsageError("name a file to write, as in `duly export jobs.jsonl`, or a store with --to URL.")
    else:
        print_note(_summary("Exported", app.transfer.dump(sys.stdout.buffer, finished=finished, progress=progress)))
    print_note("The jobs are still here too. If they are imported, start workers on only one of the two stores.")


@click.command("import", cls=AppCommand, creates=True)
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@_replace_option
@encoding_option
@json_option
def import_(app: "App", file: str | None, replace: bool, encoding: str | None, as_json: bool) -> None:
    """Fill an empty store from what `duly export` wrote.

    With no FILE, it reads standard input.
    A file that is damaged, or was imported before, changes nothing. If this is cut short, run it again.
    """
    if file is None and sys.stdin.isatty():
        raise click.UsageError("name a file to read, as in `duly import jobs.jsonl`.")
    name = "standard input" if file in (None, "-") else str(file)
    with click.open_file(file or "-", "rb") as source:
        moved = app.transfer.load(source, name, encoding=encoding, replace=replace, progress=progress)
    if moved.already and not as_json:
        print_line("This export has been imported here before, so nothing was done. To go back to it, add --replace.")
    else:
        print_result(as_json, moved, _summary("Imported", moved))


@click.command(cls=AppCommand)
def unseal(app: "App") -> None:
    """Give up an import or a move that was cut short.

    What it had imported is deleted, and workers can start again.
    """
    print_line("Unsealed." if app.transfer.unseal() else "This store is not sealed.")


def _summary(verb: str, moved: "Moved") -> str:
    state = f"{counted(moved.records, 'record')} and {counted(moved.messages, 'message')}"
    return f"{verb} {counted(moved.jobs, 'job')}, {state}."


@contextmanager
def _new_file(path: Path, force: bool) -> Iterator[IO[bytes]]:
    """Opens a file that appears at `path` only once it is complete and on disk.

    It holds jobs' arguments, so only its owner can read it. A pipe or a device is written directly.
    """
    from tempfile import NamedTemporaryFile

    if path.is_fifo() or path.is_char_device():
        with path.open("wb") as stream:
            yield stream
        return
    if path.exists() and not force:
        raise click.UsageError(f"{path} exists. Choose another name, or add --force.")
    if not (path := path.resolve()).parent.is_dir():
        raise click.UsageError(f"there is no folder {path.parent}.")
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as temporary:
        try:
            yield temporary
            os.fsync(temporary.fileno())
            os.replace(temporary.name, path)
        finally:
            Path(temporary.name).unlink(missing_ok=True)

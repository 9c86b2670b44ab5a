"""This module prints what commands say. Results go to standard output, and everything else to standard error."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Final

import click

from duly.model.wording import relative

json_option: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

# Control characters, line separators, text direction overrides and lone surrogates.
_UNSAFE: Final = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NARROWEST: Final = 20


class Styled(str):
    """A string that a table shows in colour."""

    colour: str

    def __new__(cls, text: str, colour: str) -> "Styled":
        styled = super().__new__(cls, text)
        styled.colour = colour
        return styled


def escape(text: str) -> str:
    """Returns one line that cannot control a terminal: each unsafe character becomes an escape, such as \\x1b."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def escape_lines(text: str) -> str:
    return "\n".join(escape(line.expandtabs(4)) for line in text.split("\n"))


def print_line(text: str) -> None:
    """Prints one line of the result, on standard output."""
    click.echo(escape(text))


def print_note(text: str) -> None:
    """Prints one line that is not part of the result, on standard error."""
    click.echo(escape(text), err=True)


def print_json(value: object) -> None:
    click.echo(as_json_text(value))


def print_result(as_json: bool, value: object, text: str) -> None:
    """Prints `value` for a script, or else `text` for a person."""
    click.echo(as_json_text(value) if as_json else escape(text))


def as_json_text(value: object) -> str:
    """Returns JSON as one line of ASCII, which no terminal or locale can misread."""
    import msgspec

    from duly.client.serialization.codec import to_json

    line = msgspec.json.format(to_json(value), indent=0).decode()
    return re.sub(r"[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1], line)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, cut: bool = False) -> None:
    click.echo(format_table(headers, rows, cut=cut))


def format_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, cut: bool = False) -> str:
    """Returns a line for each row, with numbers aligned right.

    With `cut`, the last column is cut to fit the terminal. No other is ever cut, so that ids and names can be copied.
    """
    from rich.cells import cell_len, set_cell_size

    given = [list(row) for row in rows]
    if any(headers):
        given.insert(0, list(headers))
    texts = [[_cell(value) for value in row] for row in given]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    numeric = [any(type(value) is int for value in column) for column in zip(*given, strict=True)]
    if cut and widths and sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST))
    lines = []
    for values, row in zip(given, texts, strict=True):
        cells = []
        for value, text, width, right in zip(values, row, widths, numeric, strict=True):
            if cell_len(text) > width:
                text = set_cell_size(text, width - 3) + "..."
            padding = " " * (width - cell_len(text))
            if isinstance(value, Styled):
                text = click.style(text, fg=value.colour)
            cells.append(padding + text if right else text + padding)
        lines.append("  ".join(cells).rstrip())
    if any(headers):
        lines[0] = click.style(lines[0], bold=True)
    return "\n".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return relative(value)
    return "-" if value is None else f"{value:,}" if type(value) is int else escape(str(value))


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a sentence to follow "there is no such name": the closest known name, or a list of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if close := get_close_matches(name, names, n=1) or [each for each in names if each.endswith(f".{name}")]:
        return f"Did you mean {close[0]}?"
    return f"There are: {', '.join(names[:20])}{', ...' if names[20:] else '.'}" if names else "There are none."


@contextmanager
def progress(doing: str, total: int | None = None, *, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar on a terminal while the block runs. Yields a function to call with the number just done."""
    if hidden or not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
    console = Console(stderr=True)
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(escape(doing), total=total)
        yield lambda done: bar.advance(task, done)

"""Reads the JSON and JSON Lines files that people give to duly, with errors that say what to mend."""

import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any, Final

from duly.client.serialization.json_text import parse_float
from duly.model.errors import InvalidValue

_GAP: Final = re.compile("[ \t\r\n\ufeff]*")  # files that were joined have a byte-order mark between them


def read_values(file: IO[bytes], name: str, encoding: str | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each value, with the number of the line on which it starts. A list at the top yields its items.

    Values may have a line each, or be spread over many. JSON Lines are read a line at a time, and anything else is read
    whole. Unless `encoding` says otherwise, the text is UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.
    Raises `InvalidValue`, which names the place in the file `name` and never quotes a value.
    """
    buffered: Any = file if hasattr(file, "peek") else io.BufferedReader(file)
    text = io.TextIOWrapper(buffered, encoding or json.detect_encoding(buffered.peek(4)[:4]))
    try:
        for number, line in enumerate(text, 1):
            try:
                found = list(parse_values(line, name, number))
            except InvalidValue:  # a value may go on in the next line
                yield from parse_values(line + text.read(), name, number)
            else:
                yield from found
    except UnicodeError:
        raise InvalidValue(
            f"{name} is not {text.encoding.upper().removesuffix('-SIG')} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252."
        ) from None
    finally:
        if not buffered.closed:
            text.detach()  # the file is the caller's to close


def parse_values(text: str, name: str, first_line: int = 1) -> Iterator[tuple[int, Any]]:
    """Yield the values in a string, as `read_values` does for a file."""
    line, counted = first_line, 0
    at, in_list = _past_gap(text, 0), False
    try:
        while at < len(text) or in_list:
            if not in_list and text[at] == "[":
                at, in_list = _past_gap(text, at + 1), True
                if text.startswith("]", at):
                    at, in_list = _past_gap(text, at + 1), False
                    continue
            line, counted = line + text.count("\n", counted, at), at
            value, end = _DECODER.raw_decode(text, at)
            yield line, value
            at = _past_gap(text, end)
            if in_list:
                if not text.startswith((",", "]"), at):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at, in_list = _past_gap(text, at + 1), text[at] == ","
    except json.JSONDecodeError as error:
        cause = _cause(error)
        place = f"column {error.colno}"
        if (wrong := first_line + error.lineno - 1) != line:
            place = f"line {wrong}, {place}"
        raise InvalidValue(f"{name}, line {line}: not valid JSON at {place}: {cause}.") from None
    except RecursionError:
        raise InvalidValue(f"{name}, line {line}: it nests too deeply. Flatten it.") from None
    except ValueError as error:
        raise InvalidValue(f"{name}, line {line}: {error}") from None


def parse_value(text: str) -> Any:
    """Parse a single value by the same rules. Raises `ValueError`."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise InvalidValue("it nests too deeply") from None


def _past_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    assert gap is not None
    return gap.end()


def _cause(error: json.JSONDecodeError) -> str:
    """Explain a syntax error. The usual mistakes of hand-written JSON get their own advice."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not rest:
        return "it ends too soon"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove it"
    if rest.startswith(tuple("'\u2018\u2019\u201c\u201d")):
        return 'JSON takes only straight double quotes (")'
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "remove the comma before the closing bracket"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise InvalidValue("an object has the same key twice. Remove one of them.")
    return found


_DECODER: Final = json.JSONDecoder(object_pairs_hook=_object, parse_float=parse_float, parse_constant=parse_float)

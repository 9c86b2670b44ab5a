"""Writes and reads an export file: JSON Lines, with a header, an entry for each item, and an end with their checksum.

The checksum is of the items as duly would write them, so it survives whatever an editor does to line ends, spacing or
the encoding.
"""

import re
from collections.abc import Callable, Iterator
from hashlib import sha256
from json import dumps
from typing import IO, Final

from msgspec import json

from duly.client.enqueue.jsonfile import read_values
from duly.features.transfer.export_entries import FORMAT, AnyEntry, End, Header, ItemEntry, JobEntry, entry_of, item_of
from duly.features.transfer.outcome import Item, Moved
from duly.model.errors import InvalidValue

_BEYOND_ASCII: Final = re.compile(rb"[\x80-\xff]+")
_BYTES_PER_READ: Final = 2**18
_LINES_PER_REPORT: Final = 1000
_encoder: Final = json.Encoder()
_decode_entry: Final = json.Decoder(AnyEntry).decode
_decode_items: Final = json.Decoder(ItemEntry).decode_lines


class Writer:
    """Writes an export file. `moved` counts what it has written."""

    def __init__(self, file: IO[bytes], header: Header) -> None:
        self.moved = Moved()
        self._file = file
        self._checksum = sha256()
        file.write(_in_ascii(_encoder.encode_lines([header])))

    def write(self, items: list[Item]) -> int:
        """Write these items, and return how many are jobs."""
        text = _encoder.encode_lines(map(entry_of, items))
        self._checksum.update(text)
        self._file.write(_in_ascii(text))
        return self.moved.count(items)

    def end(self) -> None:
        """Write the last entry, without which no import accepts the file."""
        self._file.write(_encoder.encode_lines([End(self.moved.items, self._checksum.hexdigest())]))
        self._file.flush()


class Reader:
    """Reads an export file. It first checks the whole and copies it to `scratch`, so a damaged one stores nothing."""

    def __init__(self, file: IO[bytes], name: str, encoding: str | None, scratch: IO[bytes]) -> None:
        self._name = name
        self._scratch = scratch
        self._values = read_values(file, name, encoding)
        self.checksum = ""
        self.header = self._header()

    def check(self, advance: Callable[[int], object]) -> None:
        """Check the whole file. Now and then, `advance` is called with the number of jobs just checked."""
        checksum, items, jobs, entry, number = sha256(), 0, 0, None, 1
        for number, value in self._values:
            if isinstance(entry := self._entry(number, value), End | Header):
                break
            text = _encoder.encode(entry) + b"\n"
            checksum.update(text)
            self._scratch.write(text)
            items, jobs = items + 1, jobs + (type(entry) is JobEntry)
            if jobs == _LINES_PER_REPORT:
                advance(jobs)
                jobs = 0
        advance(jobs)
        if not isinstance(entry, End):
            raise self._damaged(f"the export breaks off at line {number}, with no end")
        if extra := next(self._values, None):
            raise self._damaged(f"line {extra[0]} comes after the export's end")
        if items != entry.items:
            raise self._damaged(f"it has {items:,} items, where {entry.items:,} were written")
        if checksum.hexdigest() != entry.sha256:
            raise self._damaged("its checksum is wrong, so a line has been changed or moved")
        self.checksum = entry.sha256

    def items(self) -> Iterator[list[Item]]:
        """Yield the checked items, a page at a time. Call this after `check`."""
        self._scratch.seek(0)
        while texts := self._scratch.readlines(_BYTES_PER_READ):
            yield list(map(item_of, _decode_items(b"".join(texts))))

    def _header(self) -> Header:
        number, value = next(self._values, (0, None))
        if not number:
            raise InvalidValue(f"{self._name} is empty. If it comes from `duly export`, that has failed.")
        if not isinstance(value, dict) or value.get("type") != Header.__struct_config__.tag:
            raise InvalidValue(
                f"{self._name} does not start as a file from `duly export` does. To make jobs from a file of "
                "arguments, use `duly enqueue`."
            )
        if type(stated := value.get("format")) is int and stated != FORMAT:
            raise InvalidValue(f"{self._name} is in a format that this duly does not know. Upgrade duly.")
        header = self._entry(number, value)
        assert isinstance(header, Header)
        return header

    def _entry(self, number: int, value: object) -> AnyEntry:
        try:
            entry: AnyEntry = _decode_entry(_encoder.encode(value))  # `convert` would study the union each time
        except (ValueError, RecursionError):
            raise self._damaged(f"line {number} is not as duly wrote it") from None
        return entry

    def _damaged(self, how: str) -> InvalidValue:
        return InvalidValue(f"{self._name} is damaged: {how}. Nothing was imported. Copy it again, or export again.")


def _in_ascii(text: bytes) -> bytes:
    """Escape all that is not ASCII, so that no shell or editor can recode or normalise a job's text."""
    return text if text.isascii() else _BEYOND_ASCII.sub(lambda run: dumps(run[0].decode())[1:-1].encode(), text)

"""Makes the copy of a step's arguments that its record keeps, so that people can read them once its job is pruned."""

from itertools import islice
from typing import Final

from msgspec import Raw, json

from duly.client.serialization.codec import masked_json
from duly.client.serialization.json_text import read_object

_LARGEST_WHOLE: Final = 1024
_LONGEST_ARGUMENT: Final = 200
_MOST_ARGUMENTS: Final = 20


def readable_copy(body: bytes | Raw) -> Raw:
    """Return a call's arguments as JSON, with secrets masked. If they are large, each long one is cut short."""
    masked = masked_json(body)
    if len(masked) <= _LARGEST_WHOLE:
        return masked
    arguments = read_object(masked)
    copy = {name[:_LONGEST_ARGUMENT]: _cut(value) for name, value in islice(arguments.items(), _MOST_ARGUMENTS)}
    if len(arguments) > _MOST_ARGUMENTS:
        copy["\N{HORIZONTAL ELLIPSIS}"] = f"and {len(arguments) - _MOST_ARGUMENTS:,} more"
    return Raw(json.encode(copy))


def _cut(value: Raw) -> Raw | str:
    if len(value) <= _LONGEST_ARGUMENT:
        return value
    start = bytes(memoryview(value)[:_LONGEST_ARGUMENT]).decode(errors="ignore").removeprefix('"')
    return f"{start}\N{HORIZONTAL ELLIPSIS} ({len(value):,} bytes)"

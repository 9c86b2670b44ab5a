"""This module lays out a large value so that all its small parts can be read: each large part is folded away."""

from contextlib import suppress
from typing import Final

from msgspec import Raw, Struct, json

_LARGE: Final = 1000  # bytes of JSON
_MOST_TEXT: Final = 50_000  # characters, shared by all the folds of a value
_MOST_MEMBERS: Final = 200
_MOST_FOLDS_IN_A_PART: Final = 3
_DEEPEST: Final = 4
_LONGEST_PATH: Final = 80
_MEMBERS: Final = json.Decoder(dict[str, Raw] | list[Raw])


class Fold(Struct, frozen=True):
    """A large part of a value. `path` is like `order.items[0]`, or empty for the whole value.

    `size` is the bytes of its JSON. `text` is that JSON, indented, or only its start if it `is_cut`.
    """

    path: str
    size: int
    text: str
    is_cut: bool


class Outline(Struct, frozen=True):
    """A value with large parts. `text` is its indented JSON, with a short note in place of each of the `folds`.

    `text` is empty if the whole value is one fold.
    """

    text: str
    folds: list[Fold]


def outline_of(value: Raw) -> Outline | None:
    """Returns the outline of a value's JSON, or None if it has no large part."""
    large: list[tuple[str, Raw]] = []
    small = _without_large_parts(value, "", 0, large)
    if not large:
        return None
    folds = [_fold(path, part, _MOST_TEXT // len(large)) for path, part in large]
    return Outline(_indented(small) if large[0][1] is not value else "", folds)


def _without_large_parts(value: Raw, path: str, depth: int, large: list[tuple[str, Raw]]) -> Raw:
    """Returns the JSON of a value with a note in place of each large part, and adds those parts to `large`.

    A part is opened only if that leaves it small. An object at the top may stay larger: it has the arguments.
    """
    if len(value) <= _LARGE:
        return value
    if depth < _DEEPEST and (members := _members(value)):
        is_object, sizes = isinstance(members, dict), [len(each) for _, each in _by_path(members, path)]
        small = [size for size in sizes if size <= _LARGE]
        is_worth_opening = 0 < len(sizes) - len(small) <= _MOST_FOLDS_IN_A_PART and sum(small) <= 2 * _LARGE
        if is_worth_opening or (is_object and not depth and sum(small) <= _MOST_TEXT):
            parts = [_without_large_parts(each, where, depth + 1, large) for where, each in _by_path(members, path)]
            return Raw(json.encode(dict(zip(members, parts, strict=True)) if is_object else parts))
    large.append((path[:_LONGEST_PATH], value))
    return Raw(json.encode(f"({len(value):,} bytes, shown below)"))


def _members(value: Raw) -> dict[str, Raw] | list[Raw] | None:
    """Returns the members of an object or a list, unless it has too many to show, or their names are too long."""
    with suppress(ValueError, RecursionError):
        members: dict[str, Raw] | list[Raw] = _MEMBERS.decode(value)
        if len(members) <= _MOST_MEMBERS and (isinstance(members, list) or sum(map(len, members)) < _MOST_TEXT):
            return members
    return None


def _by_path(members: dict[str, Raw] | list[Raw], path: str) -> list[tuple[str, Raw]]:
    if isinstance(members, list):
        return [(f"{path}[{index}]", each) for index, each in enumerate(members)]
    return [(f"{path}.{name}" if path else name, each) for name, each in members.items()]


def _fold(path: str, value: Raw, most: int) -> Fold:
    text = _indented(value) if len(value) <= most else bytes(value)[:most].decode(errors="ignore")
    return Fold(path, len(value), text, len(value) > most)


def _indented(value: Raw) -> str:
    """Returns JSON with indentation, unless it is damaged or so deep that the indentation would dwarf it."""
    text = bytes(value)
    with suppress(ValueError, RecursionError):
        if len(indented := json.format(text, indent=2)) <= 10 * len(text):
            text = indented
    return text.decode(errors="replace")

"""Carries hints across a migration step, which sees annotated values only as plain JSON data.

The step's output is compared with its input. A part that the step left alone keeps its hint and its digits, even if it
has moved. A part that the step changed is read as if a program in another language had sent it.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import json
from msgspec.structs import asdict, replace

from duly.client.serialization.hints import NO_HINT, Hint, Written
from duly.client.serialization.json_text import WrittenFloat


class _Node(NamedTuple):
    """One part of a parsed JSON value, with its hint."""

    data: Any
    hint: Hint

    def keys(self) -> list[Any]:
        data = self.data
        return list(data) if isinstance(data, dict) else list(range(len(data))) if isinstance(data, list) else []

    def at(self, key: Any) -> "_Node":
        return _Node(self.data[key], self.hint.part(key))

    def equals(self, other: "_Node") -> bool:
        return bool(self.data == other.data) and isinstance(self.data, bool) == isinstance(other.data, bool)


def carry_hints(before: Written, after: Written) -> Written:
    """Return `after`, with the hints of `before` that still apply. Both hold parsed JSON."""
    old = _Node(*before)
    return _HintMatcher(old).carry(old, _Node(*after))


def has_types(hint: Hint) -> bool:
    """Whether any part was stored without an annotation and is not plain JSON data."""
    return bool(hint.type) or any(map(has_types, [*hint.parts.values(), *filter(None, (hint.each, hint.key))]))


def as_if_annotated(hint: Hint) -> Hint:
    """Return the hint that the value would have under an annotation, so that the next step gets it as JSON data."""
    if hint.open or not has_types(hint):
        return hint
    return replace(
        hint,
        type="",
        subclass="" if hint.type else hint.subclass,
        member=hint.member or hint.type,
        parts={key: as_if_annotated(part) for key, part in hint.parts.items()},
        each=hint.each and as_if_annotated(hint.each),
        key=hint.key and as_if_annotated(hint.key),
    )


class _HintMatcher:
    """Matches each part of a step's output with the part of its input that it came from."""

    def __init__(self, before: _Node) -> None:
        self._before = before

    @cached_property
    def _by_content(self) -> dict[bytes, _Node | None]:
        """The input's parts by their JSON, to find a value that has moved. None if equal parts have different hints."""
        found: dict[bytes, _Node | None] = {}
        for node in _nodes(self._before):
            if isinstance(node.data, str | dict | list | WrittenFloat):
                node = node._replace(hint=replace(node.hint, unset=False, key=None))
                if node.hint.zone:  # a model restores a value with a zone in any case
                    node = node._replace(hint=replace(node.hint, restore=False))
                earlier = found.setdefault(content := _content(node), node)
                found[content] = node if earlier and earlier.hint == node.hint else None
        return found

    def carry(self, old: _Node | None, new: _Node) -> Written:
        """Return `new` with the hints that it inherits. `old` is the part of the input that stood in the same place."""
        if new.hint.member:  # the step returned an instance, whose own hint is complete
            return new
        if old is None or not old.equals(new):
            old = self._by_content.get(_content(new)) or old
        is_same = old is not None and old.equals(new)
        if old and old.hint.root:
            data, root = self.carry(_Node(old.data, old.hint.root), new)
            return data, replace(old.hint, root=root)
        if not isinstance(new.data, dict | list):
            if old and is_same:
                return old.data if type(old.data) is WrittenFloat else new.data, _merged(old.hint, new.hint)
            return new.data, replace(new.hint, restore=True) if old and old.hint.restore and new.hint.type else new.hint
        if old and type(old.data) is not type(new.data):
            old = None
        carried = {key: self.carry(source, new.at(key)) for key, source in _sources(old, new)}
        parts = {str(key): hint for key, (_, hint) in carried.items() if hint != NO_HINT}
        own = new.hint
        if old:
            own = _merged(old.hint if is_same else replace(old.hint, unset=False), own)
            if isinstance(old.data, dict):  # fields that were never assigned have a hint and no JSON
                parts = {k: h for k, h in old.hint.parts.items() if k not in old.data and k not in new.data} | parts
        data = {key: part for key, (part, _) in carried.items()}
        return data if isinstance(new.data, dict) else list(data.values()), replace(own, parts=parts, each=None)


def _sources(old: _Node | None, new: _Node) -> Iterator[tuple[Any, _Node | None]]:
    """Yield each key of `new`, with the part of `old` that had that key or that seems to have been renamed to it."""
    before = dict.fromkeys(old.keys() if old else ())
    gone = [old.at(key) for key in before if key not in new.data] if old and isinstance(new.data, dict) else []
    for key in new.keys():  # noqa: SIM118 - it is no dict
        if old and key in before:
            yield key, old.at(key)
        else:
            part = new.at(key)
            source = next((each for each in gone if each.equals(part)), None)
            source = source or next((each for each in gone if _is_alike(each.data, part.data)), None)
            gone = [each for each in gone if each is not source]
            yield key, source


def _is_alike(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) > 0 and _is_alike(old[0], new[0])
    return isinstance(old, dict) and isinstance(new, dict) and 2 * len(old.keys() & new.keys()) >= len(old) > 0


def _merged(old: Hint, new: Hint) -> Hint:
    if old.type:  # the step was given the real value, so the new hint describes all of it
        old = Hint(open=old.open, restore=old.restore, unset=old.unset, key=old.key)
    if old.key and old.key.type:
        old = replace(old, key=None)
    return replace(old, **{name: value for name, value in asdict(new).items() if value != getattr(NO_HINT, name)})


def _nodes(node: _Node) -> Iterator[_Node]:
    yield node
    for key in node.keys():  # noqa: SIM118 - it is no dict
        yield from _nodes(node.at(key))


def _content(node: _Node) -> bytes:
    return json.encode(node.data, enc_hook=float)

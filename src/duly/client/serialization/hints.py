"""The stored form of a value: its plain JSON, with hints beside it for whatever that JSON leaves out.

Most values need no hint, and are stored as their JSON alone. Any other is stored as `[ "duly:hints",HINT,JSON]`. The
space is what marks that form. All stored JSON comes from duly's own encoder, which writes no spaces, so no data can be
mistaken for it, whoever sent the data and whichever release stored it.
"""

from typing import Any, Final, TypeAlias

from msgspec import Raw, Struct, json

Json: TypeAlias = Any
"""What the encoder takes: plain data, any part of which may be `Raw`."""
Text: TypeAlias = bytes | Raw

MARK: Final = b'[ "duly:hints",'


class Hint(Struct, frozen=True, omit_defaults=True):
    """What the JSON of one value leaves out. Hints nest as the JSON does."""

    type: str = ""  # of a value that has no annotation to name it
    subclass: str = ""  # as `module:name`
    member: str = ""  # of a union
    open: bool = False  # the annotation is to be ignored
    secret: bool = False  # people are shown a mask in its place

    zone: str = ""  # an IANA key
    offset: float | None = None  # in seconds, of a zone that has a name of its own or is no whole number of minutes
    offset_name: str = ""
    fold: int = 0

    container: str = ""  # where the annotation allows several, as `Mapping` does
    maxlen: int | None = None  # of a deque
    factory: str = ""  # of a defaultdict

    parts: "dict[str, Hint]" = {}  # by key or by index
    each: "Hint | None" = None  # in place of `parts` that are all the same
    root: "Hint | None" = None  # of the one field of a root model, which has no JSON of its own
    key: "Hint | None" = None  # of the key under which the value stands in a dict
    quoted: bool = False  # the key is no string, so its JSON is put in quotes

    unset: bool = False  # the field was never assigned
    restore: bool = False  # validators would change the field, so it is assigned again after them
    unvalidated: bool = False  # the model does not accept its own fields as input
    attributes: "dict[str, tuple[Raw, Hint]]" = {}  # those of an instance that are not fields

    positional: tuple[int, int] | None = None  # of a call: the first parameter that was given by position, and how many

    def part(self, key: str | int) -> "Hint":
        return self.each or self.parts.get(str(key), NO_HINT)


NO_HINT: Final = Hint()
Written: TypeAlias = tuple[Json, Hint]

_MASK: Final = Raw(b'"**********"')
_encode: Final = json.Encoder().encode
_decode: Final = json.Decoder(tuple[str, Hint, Raw]).decode
split: Final = json.Decoder(dict[str, Raw] | list[Raw]).decode
"""The parts of a JSON object or array, each still as JSON."""


def hint_of_parts(parts: dict[str, Hint], count: int) -> Hint:
    """The hint of a collection of `count` items, given those of its items that have one."""
    if not parts:
        return NO_HINT
    first = next(iter(parts.values()))
    return (
        Hint(each=first) if len(parts) == count and all(each == first for each in parts.values()) else Hint(parts=parts)
    )


def has_hints(stored: Text) -> bool:
    return bytes(stored).startswith(MARK)


def pack(text: bytes, hint: Hint) -> bytes:
    if (hint is NO_HINT or hint == NO_HINT) and not text.startswith(MARK):
        return text
    return b"%b%b,%b]" % (MARK, _encode(hint), text)


def unpack(stored: Text) -> tuple[Text, Hint]:
    if not has_hints(stored):
        return stored, NO_HINT
    _, hint, text = _decode(stored)
    return text, hint


def masked(text: Text, hint: Hint) -> Json:
    """The JSON with a mask in place of each secret."""
    if hint.secret:
        return _MASK
    if hint.root:
        return masked(text, hint.root)
    if not (hint.parts or hint.each) or bytes(text)[:1] not in (b"[", b"{"):
        return Raw(text)
    parts = split(text)
    if isinstance(parts, list):
        return [masked(part, hint.part(index)) for index, part in enumerate(parts)]
    return {key: masked(part, hint.part(key)) for key, part in parts.items()}

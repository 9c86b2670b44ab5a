"""Defines how a value is stored: as its plain JSON, with a *hint* beside it for whatever that JSON leaves out.

Most values need no hint, and are stored as their JSON alone. Any other is stored as `[ "duly:hints",HINT,JSON]`. The
space after the bracket marks that format. All stored JSON comes from duly's own encoder, which writes no spaces, so no
data can be mistaken for it, whoever sent the data and whichever release stored it.
"""

from typing import Any, Final, TypeAlias

from msgspec import Raw, Struct, json

from duly.client.serialization.json_text import split

Json: TypeAlias = Any
"""What the encoder takes: plain data, any part of which may be `Raw`."""
Text: TypeAlias = bytes | Raw
"""Encoded JSON."""

MARK: Final = b'[ "duly:hints",'


class Hint(Struct, frozen=True, omit_defaults=True):
    """The facts about one value that its JSON leaves out. Hints nest as the JSON does. The field names are stored."""

    type: str = ""  # the type of a value that has no annotation
    subclass: str = ""  # as `module:name`
    member: str = ""  # which member of a union the value is
    open: bool = False  # the reader must ignore the annotation
    secret: bool = False  # people are shown a mask in its place

    zone: str = ""  # an IANA key
    offset: float | None = None  # in seconds, if the offset has a name or is not a whole number of minutes
    offset_name: str = ""
    fold: int = 0

    container: str = ""  # the container's class, where the annotation allows several, as `Mapping` does
    maxlen: int | None = None  # of a deque
    factory: str = ""  # of a defaultdict

    parts: "dict[str, Hint]" = {}  # by key or by index
    each: "Hint | None" = None  # in place of `parts` that are all the same
    root: "Hint | None" = None  # the hint of a root model's one field
    key: "Hint | None" = None  # the hint of this value's key in a dict
    quoted: bool = False  # the key is not a string, so its JSON is put in quotes

    unset: bool = False  # the field was never assigned
    restore: bool = False  # validators would change the field, so it is assigned again after them
    unvalidated: bool = False  # the model does not accept its own fields as input
    attributes: "dict[str, tuple[Raw, Hint]]" = {}  # an instance's attributes that are not fields

    positional: tuple[int, int] | None = None  # a call's first parameter that was given by position, and how many were

    def part(self, key: str | int) -> "Hint":
        return self.each or self.parts.get(str(key), NO_HINT)


NO_HINT: Final = Hint()
Written: TypeAlias = tuple[Json, Hint]
"""What a serializer makes of a value."""

_MASK: Final = Raw(b'"**********"')
_encode: Final = json.Encoder().encode
_decode: Final = json.Decoder(tuple[str, Hint, Raw]).decode


def hint_of_parts(parts: dict[str, Hint], count: int) -> Hint:
    """Return the hint for a collection of `count` items, given the hints of the items that have one."""
    if not parts:
        return NO_HINT
    first = next(iter(parts.values()))
    is_uniform = len(parts) == count and all(each == first for each in parts.values())
    return Hint(each=first) if is_uniform else Hint(parts=parts)


def has_hints(stored: Text) -> bool:
    return bytes(stored).startswith(MARK)


def pack(text: bytes, hint: Hint) -> bytes:
    """Join JSON and its hint into the bytes to store."""
    if (hint is NO_HINT or hint == NO_HINT) and not text.startswith(MARK):
        return text
    return b"%b%b,%b]" % (MARK, _encode(hint), text)


def unpack(stored: Text) -> tuple[Text, Hint]:
    """Split stored bytes into the JSON and its hint."""
    if not has_hints(stored):
        return stored, NO_HINT
    _, hint, text = _decode(stored)
    return text, hint


def masked(text: Text, hint: Hint) -> Json:
    """Return the JSON with a mask in place of each secret."""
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

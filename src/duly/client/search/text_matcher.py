"""Decides whether a job has some text in its id, label, arguments, result or errors.

Only what people are shown can match: never a JSON escape, a key of the notes, a hint, or a secret.
"""

import json as standard_json
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Final, NamedTuple
from unicodedata import normalize

from msgspec import json

from duly.client.checks import kind_of
from duly.client.serialization.codec import masked_json
from duly.client.serialization.hints import Hint, Text, has_hints, masked
from duly.model.errors import InvalidOption
from duly.model.notes import NOTHING, decode_notes

LONGEST_TEXT: Final = 1000
_SHORT_ID: Final = 13  # as many characters of an id as the dashboard shows
_PART_OF_ID: Final = re.compile("[0-9a-f]{4,24}")
_SURROGATE: Final = re.compile("[\ud800-\udfff]")
_STORED_OTHERWISE: Final = re.compile(r'["\\/\x00-\x1f]|[:,] ?')  # what JSON may escape, or people see spaced out
_ESCAPES: Final = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_SECRET_HINT: Final = json.encode(Hint(secret=True))[1:-1]
_MASK: Final = bytes(masked(b"", Hint(secret=True)))
_ASCII: Final = bytes(range(128))
_NOT_ASCII: Final = bytes(range(128, 256))
_CONTEXT: Final = 40


class Excerpt(NamedTuple):
    """The first match in a job, with a little of the text on each side. `source` is "arguments", for example."""

    source: str
    before: str
    match: str
    after: str


class TextMatcher:
    """The text of a search. `may_match` rules out most jobs quickly, and `matches` decides on the rest."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise InvalidOption(f"search must be a string; got {kind_of(text)}.")
        if not 0 < len(text := text.strip()) <= LONGEST_TEXT or _SURROGATE.search(text):
            raise InvalidOption(f"search must be 1 to {LONGEST_TEXT:,} characters of text, not counting outer spaces.")
        self._text = _folded(text)
        self._pieces = sorted(set(_STORED_OTHERWISE.split(self._text)) - {""}, key=len, reverse=True)
        self._is_part_of_id = _PART_OF_ID.fullmatch(self._text) is not None
        self._is_spaced = ": " in text or ", " in text

    def may_match(self, ids: list[str], labels: list[str], stored: bytes) -> bool:
        """Return whether any of some jobs could match, given their notes and bodies end to end."""
        # A job with a secret passes whatever the text, or the time that a search takes would give the secret away.
        if _SECRET_HINT in stored or (b"\\" in stored and b"\\u" in stored):
            return True
        if self._is_part_of_id and self._text in " ".join(ids):
            return True
        stored = b" ".join([" ".join(labels).encode(), stored])
        if self._text.isascii() and not stored.isascii() and not _folds_to_any_ascii(stored):
            stored = stored.translate(None, _NOT_ASCII)  # ASCII folds many times as fast as other text
        return all(map(_folded(stored.decode(errors="replace")).__contains__, self._pieces))

    def matches(self, id: str, label: str, notes: bytes, body: bytes) -> bool:
        text = self._text
        if self._is_part_of_id and (id.startswith(text) or id.endswith(text) or id.endswith(text, 0, _SHORT_ID)):
            return True
        return any(text in _folded(shown) for _, shown in self._shown(label, notes, body))

    def excerpt(self, notes: bytes, body: bytes) -> Excerpt | None:
        """Return where the text is in a job's arguments, result or errors, or None if it is in none of them."""
        for source, shown in self._shown("", notes, body):
            if (at := _folded(shown).find(self._text)) >= 0:
                start, end = _unfolded_offset(shown, at), _unfolded_offset(shown, at + len(self._text))
                before = ("…" if start > _CONTEXT else "") + shown[max(start - _CONTEXT, 0) : start]
                after = shown[end : end + _CONTEXT] + ("…" if end + _CONTEXT < len(shown) else "")
                return Excerpt(source, before, shown[start:end], after)
        return None

    def _shown(self, label: str, stored_notes: bytes, body: bytes) -> Iterator[tuple[str, str]]:
        yield "label", label
        yield "arguments", self._shown_value(body)
        notes = decode_notes(stored_notes)
        if notes.result != NOTHING:
            yield "result", self._shown_value(notes.result)
        yield "result", notes.result_error
        for failure in reversed(notes.failures):
            yield "error", str(failure.error)
            yield "traceback", failure.error.traceback

    def _shown_value(self, stored: Text) -> str:
        """Return a stored value's JSON without its hints, secrets and escapes."""
        if has_hints(value := bytes(stored)):
            value = bytes(masked_json(value)).replace(_MASK, b'""')
            if has_hints(value):  # it is damaged, so its secrets are still there
                return ""
        if self._is_spaced:
            with suppress(ValueError, RecursionError):
                value = json.format(value, indent=0)
        text = value.decode(errors="replace")
        return _ESCAPES.sub(lambda found: standard_json.loads(f'"{found[0]}"'), text) if "\\" in text else text


def _folded(text: str) -> str:
    """Return text in one letter case and one Unicode form. The dotted and dotless i of Turkish both become an i."""
    if text.isascii():
        return text.lower()
    text = text.casefold().replace("i\N{COMBINING DOT ABOVE}", "i").replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    return normalize("NFC", text)


def _folds_to_any_ascii(stored: bytes) -> bool:
    """Return whether folding would make ASCII of any other character, as it makes "ss" of a sharp s."""
    others = stored.translate(None, _ASCII).decode(errors="replace")
    return bool(_folded(others).encode("ascii", "ignore"))


def _unfolded_offset(text: str, offset: int) -> int:
    """Return the offset in `text` that corresponds to one in its folded form, which may have another length."""
    if len(_folded(text[:offset])) == offset:
        return offset
    return bisect_left(range(len(text)), offset, key=lambda end: len(_folded(text[:end])))

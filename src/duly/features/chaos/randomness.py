"""Repeatable chance: a draw depends on the seed and the job, and not on which thread or process comes first."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Final

from duly.client.serialization.codec import DECODE_ERRORS
from duly.client.serialization.fingerprint import canonical, digest
from duly.client.tasks.definition import Definition

_MOST_REMEMBERED: Final = 200_000


class Identities:
    """Gives each job an identity that is the same each time a program runs, which its id is not.

    An identity is made of the task, the arguments, and how many such calls came before.
    """

    def __init__(self) -> None:
        self._seen: dict[str, Iterator[int]] = {}

    def next(self, task: str, body: bytes, definition: Definition | None) -> str:
        arguments: object = body
        with suppress(*DECODE_ERRORS):  # it may be of another version
            if definition:
                arguments = canonical(definition.signature.load(body))  # a set's stored order differs by process
        call = digest(task, arguments)
        if call not in self._seen and len(self._seen) >= _MOST_REMEMBERED:
            self._seen = {}
        return f"{call}.{next(self._seen.setdefault(call, count()))}"


def draw(*parts: object) -> tuple[float, float]:
    """Return two independent numbers from 0 up to 1, which depend only on `parts`."""
    digits = digest(*parts)
    return int(digits[:13], 16) / 16**13, int(digits[13:26], 16) / 16**13

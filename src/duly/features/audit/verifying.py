"""Checks the chain, from its head back to its first entry."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Final, Literal

from msgspec import Struct

from duly.client.store_client import StoreClient
from duly.features.audit import blocks
from duly.features.audit.blocks import PRUNED, Head
from duly.features.audit.reading import newest_blocks
from duly.model.errors import InvalidOption
from duly.model.rows import Record

_MESSAGES_PER_READ: Final = 1000
_MOST_PROBLEMS: Final = 100

Kind = Literal["edited", "removed", "reordered", "truncated", "differs"]


class AuditProblem(Struct, frozen=True):
    """`number` is the first entry that is wrong in this way."""

    number: int
    kind: Kind
    text: str


class AuditReport(Struct, frozen=True):
    """Keep `head` elsewhere, to check a later log against. `waiting` entries are stored but not yet chained."""

    ok: bool
    first: int
    last: int
    head: str
    waiting: int
    problems: list[AuditProblem]


def verify(client: StoreClient, kept: str | None, progress: Callable[[int], object]) -> AuditReport:
    anchor = None if kept is None else _anchor(kept)
    newest = next(
        newest_blocks(client), None
    )  # before the head, so that a block past the head cannot just be a new one
    head = _head(client)
    walk = _Walk(head, anchor)
    if newest and blocks.first_of(newest.key) > head.last:
        walk.note(head.last + 1, "truncated", f"the head ends at entry {head.last}, but later entries are stored")
    for block in newest_blocks(client, head.last + 1):
        progress(walk.check(block))
    walk.finish(_head(client).first)
    problems = sorted(walk.problems, key=lambda problem: problem.number)
    return AuditReport(not problems, head.first, head.last, f"{head.last}:{head.hash}", sum(_waiting(client)), problems)


class _Walk:
    def __init__(self, head: Head, anchor: tuple[int, str] | None) -> None:
        self.problems: list[AuditProblem] = []
        self._head = head
        self._anchor = anchor
        self._number, self._hash = head.last, head.hash  # where the next block should end
        self._start = 0  # according to the last pruning
        self._anchored = ""  # the hash of the block that ends where the anchor does

    def note(self, number: int, kind: Kind, text: str) -> None:
        self.problems = [*self.problems[1 - _MOST_PROBLEMS :], AuditProblem(number, kind, text)]

    def check(self, block: Record) -> int:
        """Gives the number of entries. Only a block's first fault is noted."""
        first, (opening, *lines) = blocks.first_of(block.key), block.value.split(b"\n")
        last, digest = first + len(lines) - 1, sha256(block.value).hexdigest()
        right = blocks.numbered(first, list(map(blocks.event_of, lines)))
        if lines != right:
            wrong = next(index for index, line in enumerate(lines) if line != right[index])
            self._explain(first + wrong, lines[wrong:])
        elif last < self._number:
            self._missing(last + 1, self._number)
        elif (last, digest) != (self._number, self._hash):
            self.note(first, "edited", f"entries {first} to {last} do not have the hash that what follows them expects")
        if self._anchor and self._anchor[0] == last:
            self._anchored = digest
        if not self._start and PRUNED.encode() in block.value:
            self._start = max(map(_pruned_before, lines))
        self._number, self._hash = first - 1, opening.decode(errors="replace")
        return len(lines)

    def finish(self, first_now: int) -> None:
        """`first_now` is later than the head's if the log was pruned during the walk."""
        start = first_now if first_now > self._head.first else self._start or 1
        if self._number >= start:
            self._missing(start, self._number)
        if self._anchor:
            number, kept = self._anchor
            found = self._hash if number == self._number else self._anchored
            if number > self._head.last:
                self.note(
                    self._head.last + 1, "truncated", f"the log ends before entry {number}, which was once its head"
                )
            elif number < start - 1:
                self.note(number, "differs", f"entry {number} has been pruned, so that head can no longer be checked")
            elif found != kept:
                self.note(number, "differs", f"the log up to entry {number} is not the one whose head was kept")

    def _explain(self, number: int, lines: list[bytes]) -> None:
        stated = [int(word) if (word := line.partition(b" ")[0][:18]).isdigit() else 0 for line in lines]
        if number in stated[1:] and stated[0] != number:
            self.note(number, "reordered", f"entry {number} is out of its place")
        elif number < stated[0] <= self._number:
            self._missing(number, stated[0] - 1)
        else:
            self.note(number, "edited", f"entry {number} has been changed")

    def _missing(self, first: int, last: int) -> None:
        text = f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
        if last == self._head.last:
            self.note(first, "truncated", f"{text} from the end")
        else:
            self.note(first, "removed", text)


def _pruned_before(line: bytes) -> int:
    with suppress(ValueError, TypeError, KeyError):
        if (event := blocks.decode_event(blocks.event_of(line))).action == PRUNED and event.details:
            return int(event.details["before"])
    return 0


def _anchor(kept: object) -> tuple[int, str]:
    if not isinstance(kept, str) or not (found := re.fullmatch(r"(\d{1,18}):([0-9a-f]{64})", kept.strip().lower())):
        raise InvalidOption("a head is an entry's number, a colon and 64 hex digits, as an earlier verify gave it.")
    return int(found[1]), found[2]


def _head(client: StoreClient) -> Head:
    records = client.run(blocks.head_record())
    return blocks.head_in(records[0].value if records else b"")


def _waiting(client: StoreClient) -> Iterator[int]:
    after = None
    while True:
        messages = client.run(blocks.waiting(_MESSAGES_PER_READ, after))
        yield sum(len(message.body.splitlines()) for message in messages)
        if len(messages) < _MESSAGES_PER_READ:
            return
        after = messages[-1]

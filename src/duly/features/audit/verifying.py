"""Checks the audit log's chain, from its head back to its first entry."""

import re
from collections.abc import Callable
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
    """One fault in the log. `number` is the first entry that is wrong in this way."""

    number: int
    kind: Kind
    text: str


class AuditReport(Struct, frozen=True):
    """The result of a check. Keep `head` elsewhere, to check a later log against.

    `waiting` entries are stored but not yet chained.
    """

    ok: bool
    first: int
    last: int
    head: str
    waiting: int
    problems: list[AuditProblem]


def verify(client: StoreClient, kept: str | None, progress: Callable[[int], object]) -> AuditReport:
    """Check the whole log, and that it leads through the head `kept`, if one is given."""
    kept_head = None if kept is None else _parse_head(kept)
    # This is read before the head, so that a block past the head cannot simply be a new one.
    newest = next(newest_blocks(client), None)
    head = client.run(blocks.current_head())
    chain = _ChainCheck(head, kept_head)
    if newest and blocks.first_number(newest.key) > head.last:
        chain.report(head.last + 1, "truncated", f"the head ends at entry {head.last}, but later entries are stored")
    for block in newest_blocks(client, head.last + 1):
        progress(chain.check(block))
    chain.finish(client.run(blocks.current_head()).first)
    problems = sorted(chain.problems, key=lambda problem: problem.number)
    waiting = _count_waiting(client)
    return AuditReport(not problems, head.first, head.last, f"{head.last}:{head.hash}", waiting, problems)


class _ChainCheck:
    """The state of one check. Give it each block, newest first, and then call `finish`."""

    def __init__(self, head: Head, kept_head: tuple[int, str] | None) -> None:
        self.problems: list[AuditProblem] = []
        self._head = head
        self._kept_head = kept_head
        self._number, self._hash = head.last, head.hash  # where the next block should end
        self._start = 0  # the first entry, according to the last pruning
        self._hash_at_kept_head = ""

    def report(self, number: int, kind: Kind, text: str) -> None:
        self.problems = [*self.problems[1 - _MOST_PROBLEMS :], AuditProblem(number, kind, text)]

    def check(self, block: Record) -> int:
        """Check one block, and return its number of entries. Only its first fault is reported."""
        first, (opening, *lines) = blocks.first_number(block.key), block.value.split(b"\n")
        last, digest = first + len(lines) - 1, sha256(block.value).hexdigest()
        right = blocks.numbered(first, list(map(blocks.event_of, lines)))
        if lines != right:
            wrong = next(index for index, line in enumerate(lines) if line != right[index])
            self._explain(first + wrong, lines[wrong:])
        elif last < self._number:
            self._missing(last + 1, self._number)
        elif (last, digest) != (self._number, self._hash):
            text = f"entries {first} to {last} do not have the hash that what follows them expects"
            self.report(first, "edited", text)
        if self._kept_head and self._kept_head[0] == last:
            self._hash_at_kept_head = digest
        if not self._start and PRUNED.encode() in block.value:
            self._start = max(map(_pruned_before, lines))
        self._number, self._hash = first - 1, opening.decode(errors="replace")
        return len(lines)

    def finish(self, first_now: int) -> None:
        """Check the log's start, and the kept head. `first_now` allows for pruning during the check."""
        start = first_now if first_now > self._head.first else self._start or 1
        if self._number >= start:
            self._missing(start, self._number)
        if self._kept_head:
            number, kept = self._kept_head
            found = self._hash if number == self._number else self._hash_at_kept_head
            if number > self._head.last:
                text = f"the log ends before entry {number}, which was once its head"
                self.report(self._head.last + 1, "truncated", text)
            elif number < start - 1:
                self.report(number, "differs", f"entry {number} has been pruned, so that head can no longer be checked")
            elif found != kept:
                self.report(number, "differs", f"the log up to entry {number} is not the one whose head was kept")

    def _explain(self, number: int, lines: list[bytes]) -> None:
        """Report why the first of these lines is not entry `number`."""
        stated = [int(digits) if (digits := line.partition(b" ")[0][:18]).isdigit() else 0 for line in lines]
        if number in stated[1:] and stated[0] != number:
            self.report(number, "reordered", f"entry {number} is out of its place")
        elif number < stated[0] <= self._number:
            self._missing(number, stated[0] - 1)
        else:
            self.report(number, "edited", f"entry {number} has been changed")

    def _missing(self, first: int, last: int) -> None:
        text = f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
        if last == self._head.last:
            self.report(first, "truncated", f"{text} from the end")
        else:
            self.report(first, "removed", text)


def _pruned_before(line: bytes) -> int:
    """Return where the log starts according to this entry, or 0 if it records no pruning."""
    with suppress(ValueError, TypeError, KeyError):
        if (event := blocks.decode_event(blocks.event_of(line))).action == PRUNED and event.details:
            return int(event.details["before"])
    return 0


def _parse_head(kept: object) -> tuple[int, str]:
    if not isinstance(kept, str) or not (found := re.fullmatch(r"(\d{1,18}):([0-9a-f]{64})", kept.strip().lower())):
        raise InvalidOption("a head is an entry's number, a colon and 64 hex digits, as an earlier verify gave it.")
    return int(found[1]), found[2]


def _count_waiting(client: StoreClient) -> int:
    """Count the events that are not yet chained. A message may hold many."""
    events, after = 0, None
    while True:
        messages = client.run(blocks.waiting_messages(_MESSAGES_PER_READ, after))
        events += sum(len(message.body.splitlines()) for message in messages)
        if len(messages) < _MESSAGES_PER_READ:
            return events
        after = messages[-1]

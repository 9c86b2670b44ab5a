"""Adds up the messages that the scheduler gets in one turn."""

from collections import Counter
from typing import Final

from duly.features.gates.gate import LEFT
from duly.features.tenants.lines import CHECK_ALL, CHECK_TENANT, COUNT_SLOTS, JOINED, split_line
from duly.model.rows import Message

_HAS_RUN: Final = (b"done", b"retry", b"dead", b"snooze", b"start")


class InboxSummary:
    """What one turn's messages say. A line is named by a pair of its tenant and its pool.

    The dicts of None serve as sets that keep the order of the messages.
    """

    def __init__(self, messages: list[Message]) -> None:
        self.joined: dict[tuple[str, str], None] = {}
        self.tenants_to_check: dict[str, None] = {}
        self.check_all_after: set[str] = set()
        self.returns: Counter[tuple[str, str]] = Counter()  # returned permits, by line
        self.ran: Counter[str] = Counter()  # how many of their jobs had run, by pool
        self.must_count_slots = False
        returned: list[bytes] = []
        for body in [entry for message in messages for entry in message.body.split(b"\n")]:
            if body.startswith(LEFT):
                returned.append(body.split(b" ", 2)[2])
            elif body.startswith(JOINED):
                self.joined[split_line(body.removeprefix(JOINED).decode())] = None
            elif body.startswith(CHECK_TENANT):
                self.tenants_to_check[body.removeprefix(CHECK_TENANT).decode()] = None
            elif body.startswith(CHECK_ALL):
                self.check_all_after.add(body.removeprefix(CHECK_ALL).decode())
            elif body == COUNT_SLOTS:
                self.must_count_slots = True
        for entry, jobs in Counter(returned).items():
            cause, line = entry.split(b" ", 1)
            tenant, pool = split_line(line.decode())
            self.returns[tenant, pool] += jobs
            if cause in _HAS_RUN:
                self.ran[pool] += jobs

"""What the hub's messages say, added up for one turn."""

from collections import Counter
from typing import Final

from duly.features.gates import LEFT
from duly.features.tenants.lines import CHECK_ALL, CHECK_TENANT, COUNT_SLOTS, JOINED, split_line
from duly.model.rows import Message

_HAS_RUN: Final = (b"done", b"retry", b"dead", b"snooze", b"start")


class InboxSummary:
    """A line is named by its tenant and its pool. Dicts serve as sets that keep the order of the messages."""

    def __init__(self, messages: list[Message]) -> None:
        self.joined: dict[tuple[str, str], None] = {}
        self.looks: dict[str, None] = {}
        self.reviews: set[str] = set()
        self.returns: Counter[tuple[str, str]] = Counter()  # tickets, by line
        self.ran: Counter[str] = Counter()  # jobs, by pool
        self.must_count_slots = False
        departures: list[bytes] = []
        for body in [line for message in messages for line in message.body.split(b"\n")]:
            if body.startswith(LEFT):
                departures.append(body.split(b" ", 2)[2])
            elif body.startswith(JOINED):
                self.joined[split_line(body.removeprefix(JOINED).decode())] = None
            elif body.startswith(CHECK_TENANT):
                self.looks[body.removeprefix(CHECK_TENANT).decode()] = None
            elif body.startswith(CHECK_ALL):
                self.reviews.add(body.removeprefix(CHECK_ALL).decode())
            elif body == COUNT_SLOTS:
                self.must_count_slots = True
        for departure, jobs in Counter(departures).items():
            cause, line = departure.split(b" ", 1)
            tenant, pool = split_line(line.decode())
            self.returns[tenant, pool] += jobs
            if cause in _HAS_RUN:
                self.ran[pool] += jobs

"""Speaks the store contract directly, for tests of stores."""

import itertools
import secrets

from duly.model.clock import NOW
from duly.model.reads import Counts, JobsById, JobsInLane, RecordsByKey, SearchFilter, SearchTag
from duly.model.rows import FINISHED, SearchHit
from duly.model.writes import Ack, Delete, Insert, Move, Put
from duly.store.contract import Claim, Exchange, Lane

START = 1_900_000_000_123_457  # more digits than Lua prints, and far from the real time

_stamps = itertools.count(2**61 + 1, 2)  # beyond what a double holds; each exchange uses two


def job_id(number):
    return f"{number:024x}"


def ids(*numbers):
    return [job_id(number) for number in numbers]


def ids_of(rows):
    return [row.id for row in rows]


def place_for(state, queue):
    """Return the usual place of a job of this queue in this state."""
    return queue if state in FINISHED else {"scheduled": "", "held": "line", "ready": queue, "running": "worker"}[state]


def insert(number, state="ready", *, queue="mail", **fields):
    usual = {"task": "send", "place": place_for(state, queue), "rank": 0, "due": NOW, "body": b"body"}
    return Insert(id=job_id(number), queue=queue, state=state, **usual | fields)


def move(job, state, **fields):
    usual = {"place": place_for(state, job.queue), "rank": job.rank, "due": NOW, "notes": job.notes}
    return Move(job=job, state=state, **usual | fields)


def tagged(tag, value, limit=10, after=""):
    """A search for every job that carries a tag, with more budget than it needs."""
    return SearchTag(tag, value, None, SearchFilter(), limit, 100, after)


def hit_of(job):
    return SearchHit(job.state, job.place, job.cursor[0], job.id, len(job.notes))


def claim(*lanes, limit=100, worker_id="worker"):
    """A claim of jobs. A lane that is given as text is that queue's ready lane."""
    return Claim(worker_id, [Lane("ready", lane) if isinstance(lane, str) else lane for lane in lanes], limit)


def claim_keepers(*kinds, keepers=100, **fields):
    return Claim("worker", kinds=kinds, keepers=keepers, **fields)


def acknowledge(inbox, value=b"", retire=False):
    """The change with which a keeper takes all its messages, and either stores `value` or deletes its record."""
    key, stamp = inbox.record.key, inbox.record.stamp
    ack = Ack(inbox.kind, key, [message.id for message in inbox.messages])
    return Delete(key, stamp) if retire else Put(key, value, stamp), ack


def bodies_of(inbox):
    return [message.body for message in inbox.messages]


def keys_of(inboxes):
    return [inbox.record.key for inbox in inboxes]


class Sender:
    """One connection to a store, with a clock that moves only when `now` is set. `now=None` uses the store's clock."""

    def __init__(self, store, now=START):
        self.connection = store.connection()
        self.name = secrets.token_hex(8)
        self.now = now
        self.last = None
        self._sequence = itertools.count(1)

    def close(self):
        self.connection.close()

    def prepare(self, *changes, **fields):
        usual = {"stamp": next(_stamps), "now": self.now}
        self.last = Exchange(self.name, next(self._sequence), changes=changes, **usual | fields)
        return self.last

    def exchange(self, *changes, **fields):
        return self.connection.exchange(self.prepare(*changes, **fields))

    def apply(self, *changes, **fields):
        """Make an exchange, and check that nothing in it is refused."""
        reply = self.exchange(*changes, **fields)
        assert reply.refusals == {}
        return reply

    def refusal(self, change):
        """Send a change that must be refused, and return the refusal."""
        refusals = self.exchange(change).refusals
        assert list(refusals) == [0]
        return refusals[0]

    def read(self, read):
        (answer,) = self.apply(reads=[read]).reads
        return answer

    def job(self, number):
        return _only(self.read(JobsById([job_id(number)], bodies=True)))

    def stored(self, job):
        """Apply an `Insert`, and give back the row."""
        return _only(self.apply(job, reads=[JobsById([job.id], bodies=True)]).reads[0])

    def record(self, key):
        return _only(self.read(RecordsByKey([key])))

    def lane(self, state, place):
        return ids_of(self.read(JobsInLane(state, place, limit=100_000)))

    def counts(self):
        counts = self.read(Counts())
        by_group = {(count.queue, count.task, count.state): count.jobs for count in counts}
        assert len(by_group) == len(counts)
        return by_group

    def take(self, *lanes, **fields):
        return self.apply(claim=claim(*lanes, **fields)).jobs

    def inboxes(self, *kinds, **fields):
        return self.apply(claim=claim_keepers(*kinds, **fields)).keepers


def _only(found):
    assert len(found) <= 1
    return found[0] if found else None

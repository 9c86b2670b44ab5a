"""A model of the store contract in plain Python, which says what a real store must answer."""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from duly.model.clock import NEVER, resolve
from duly.model.reads import Counts, JobsById, JobsInLane, Places, RecordsByKey, RecordsByPrefix, SearchTag
from duly.model.rows import FINISHED, Count, Record, Row
from duly.model.writes import (
    ABSENT,
    ANY,
    ARRIVAL,
    Ack,
    Add,
    Check,
    Delete,
    Insert,
    Move,
    Post,
    Put,
    Refusal,
    Remove,
    writes_of,
)
from support.sender import hit_of


@dataclass
class _StoredMessage:
    """A message that waits in a keeper's inbox."""

    due: int
    body: bytes
    id: int | None = None  # the store chooses it, and shows it on delivery


class Oracle:
    """Follows a store exchange by exchange. Where the contract leaves a choice, it checks the store's and adopts it.

    Exchanges stay below the limits on one claim, and prune all that they can or nothing. Searches have no filter, and
    never spend their budget.
    """

    def __init__(self):
        self.jobs = {}
        self.records = {}
        self._kinds = {}
        self._messages = {}
        self._claimed_until = {}
        self._last_arrival = 0

    def check(self, exchange, reply, ranks):
        """`ranks` has the rank of each job as the store gave it after this exchange."""
        assert reply.now == exchange.now
        self._now, self._stamp, self._ranks = exchange.now, exchange.stamp, ranks
        self.records = {key: record for key, record in self.records.items() if record.expires > self._now}

        refusals = {index: refusal for index, change in enumerate(exchange.changes) if (refusal := self._try(change))}
        assert reply.refusals == refusals
        if exchange.prune:
            overdue = [job for job in self.jobs.values() if job.state in FINISHED and job.due < self._now]
            assert reply.pruned >= len(overdue)
            for job in overdue:
                del self.jobs[job.id]
        if claim := exchange.claim:
            self._stamp += 1
            assert reply.jobs == self._claim_jobs(claim)
            self._check_keepers(claim, reply.keepers)
            assert reply.next_due <= self._next_due(claim)
        for read, answer in zip(exchange.reads, reply.reads, strict=True):
            if isinstance(read, JobsById | RecordsByKey | Counts):
                assert sorted(answer, key=repr) == sorted(self._answer(read), key=repr), read
            else:
                assert answer == self._answer(read)[: read.limit], read

    def _try(self, change):
        for index, write in enumerate(writes_of(change)):
            if refusal := self._guard(write):
                return replace(refusal, write=index)
        for write in writes_of(change):
            self._write(write)
        return None

    def _guard(self, write):
        match write:
            case Insert(id=id) if id in self.jobs:
                return Refusal(job=_bodiless(self.jobs[id]))
            case Move(job=seen) | Remove(job=seen):
                if seen.id not in self.jobs:
                    return Refusal()
                if self.jobs[seen.id].stamp != seen.stamp:
                    return Refusal(job=_bodiless(self.jobs[seen.id]))
            case Put() | Delete() | Check():
                record = self.records.get(write.key)
                if write.expect not in (ANY, record.stamp if record else ABSENT):
                    return Refusal(record=record)
            case Add(cap=int()):
                record = self.records.get(write.key)
                if (record.count if record else 0) + write.amount > write.cap:
                    return Refusal(record=record)
        return None

    def _write(self, write):
        match write:
            case Insert():
                new = Row(write.id, write.queue, write.task, "ready", "", 0, 0, 0, write.label, write.tenant)
                self._place(new, write)
            case Move():
                self._place(self.jobs[write.job.id], write)
            case Remove():
                del self.jobs[write.job.id]
            case Put(key=key):
                self.records[key] = Record(key, self._stamp, resolve(write.expires, self._now), 0, write.value)
            case Add(key=key):
                record = self.records.get(key) or Record(key, 0, resolve(write.expires, self._now))
                self.records[key] = replace(record, stamp=self._stamp, count=record.count + write.amount)
            case Delete(key=key):
                self.records.pop(key, None)
            case Post(key=key):
                self._kinds[key] = write.kind
                self._messages.setdefault(key, []).append(_StoredMessage(resolve(write.due, self._now), write.body))
            case Ack(key=key):
                self._messages[key] = [message for message in self._messages[key] if message.id not in write.messages]
                del self._claimed_until[key]

    def _place(self, job, write):
        rank = write.rank
        if rank == ARRIVAL:
            rank = self._ranks[job.id]
            assert rank > self._last_arrival
            self._last_arrival = rank
        body = job.body if write.body is None else write.body
        due = resolve(write.due, self._now)
        self._rewrite(job, state=write.state, place=write.place, rank=rank, due=due, notes=write.notes, body=body)

    def _rewrite(self, job, **fields):
        job = self.jobs[job.id] = replace(job, stamp=self._stamp, **fields)
        return job

    def _lane(self, state, place):
        jobs = (job for job in self.jobs.values() if (job.state, job.place) == (state, place))
        return sorted(jobs, key=lambda job: job.cursor)

    def _open_lanes(self, claim):
        lanes = (self._lane(lane.state, lane.place) for lane in claim.lanes if lane.unless not in self.records)
        return [jobs for jobs in lanes if jobs][: claim.limit]

    def _claim_jobs(self, claim):
        for job in self._lane("scheduled", ""):
            if job.due <= self._now:
                self._rewrite(job, state="ready", place=job.queue)
        lanes = self._open_lanes(claim)
        heads = [job for jobs in lanes for job in jobs[: -(-claim.limit // len(lanes))]]
        return [self._rewrite(job, state="running", place=claim.worker_id) for job in heads[: claim.limit]]

    def _claimable_from(self, claim):
        return {
            key: max(min(message.due for message in messages), self._claimed_until.get(key, 0))
            for key, messages in self._messages.items()
            if messages and self._kinds[key] in claim.kinds
        }

    def _check_keepers(self, claim, inboxes):
        claimable = {key for key, instant in self._claimable_from(claim).items() if instant <= self._now}
        assert len(inboxes) == min(claim.keepers, len(claimable))
        for inbox in inboxes:
            key = inbox.record.key
            claimable.remove(key)
            self._claimed_until[key] = self._now + claim.keeper_timeout
            self.records[key] = replace(self.records.get(key) or Record(key, 0, 0), stamp=self._stamp, expires=NEVER)
            assert (inbox.kind, inbox.record) == (self._kinds[key], self.records[key])

            due = sorted((message for message in self._messages[key] if message.due <= self._now), key=lambda x: x.due)
            for stored, message in zip(due, inbox.messages, strict=True):
                assert (message.due, message.body) == (stored.due, stored.body)
                assert stored.id in (None, message.id)
                stored.id = message.id
            known_ids = [message.id for message in self._messages[key] if message.id is not None]
            assert known_ids == sorted(set(known_ids))

    def _next_due(self, claim):
        instants = [NEVER, *(job.due for job in self._lane("scheduled", ""))]
        if claim.keepers:
            instants += self._claimable_from(claim).values()
        return self._now if self._open_lanes(claim) else max(self._now, min(instants))

    def _answer(self, read):
        jobs = [job if getattr(read, "bodies", False) else _bodiless(job) for _, job in sorted(self.jobs.items())]
        match read:
            case JobsById():
                return [job for job in jobs if job.id in read.ids]
            case JobsInLane():
                lane = [job for job in self._lane(read.state, read.place) if not read.after or job.cursor > read.after]
                return lane if read.bodies else list(map(_bodiless, lane))
            case SearchTag():
                return [hit_of(job) for job in jobs if getattr(job, read.tag) == read.value and job.id > read.after]
            case Places():
                return _listing({job.place for job in jobs if job.state == read.state}, read)
            case RecordsByKey():
                return [record for key, record in self.records.items() if key in read.keys]
            case RecordsByPrefix():
                return [self.records[key] for key in _listing(self.records, read)]
            case Counts():
                groups = Counter((job.queue, job.task, job.state) for job in jobs)
                return [Count(*group, size) for group, size in groups.items()]
        raise TypeError(read)


def _bodiless(job):
    return replace(job, body=None)


def _listing(names, read):
    # Python orders text by code point, which is the order of its UTF-8 bytes.
    return sorted(name for name in names if name.startswith(read.prefix) and (read.after is None or name > read.after))

"""This module writes the changes of one exchange, with a fixed number of statements however many changes there are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Final

from msgspec import Struct
from msgspec.json import decode

from duly.model.clock import resolve
from duly.model.rows import FINISHED, ORDERED_BY_DUE, Record, Row
from duly.model.writes import (
    ABSENT,
    ANY,
    ARRIVAL,
    Ack,
    Add,
    Change,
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
from duly.store.sqlite.exchange.reads import jobs_by_id, records_by_key
from duly.store.sqlite.exchange.sql import Sql, as_json

LARGEST_INLINE_BODY: Final = 1024  # a larger body goes in a table of its own
_MOST_UNCOUNTED: Final = 256
_LARGEST_LISTED_NOTES: Final = 64 * 1024  # an update from a list of rows copies each value several times
_EMPTY: Final = bytearray()  # sqlite3 binds a bytearray at once, but looks for an adapter for bytes
_JOB_ID: Final = attrgetter("job.id")
_RECORD_WRITES: Final = frozenset({Put, Delete, Check, Add})


def job_values(job: Insert, rank: int, stamp: int, now: int) -> tuple[object, ...]:
    """Return a job's values for the statement `insert_jobs`. A large body is left out."""
    state, due = job.state, resolve(job.due, now)
    return (
        job.id, job.queue, job.task, state, state, job.place, due if state in ORDERED_BY_DUE else rank, rank, due,
        stamp, job.label, job.tenant, None if len(job.body) > LARGEST_INLINE_BODY else bytearray(job.body),
        bytearray(job.notes) if job.notes else _EMPTY,
    )  # fmt: skip


def record_values(put: Put, stamp: int, now: int) -> tuple[object, ...]:
    """Return a record's values for the statements `put_records` and `put_new_records`."""
    return put.key, stamp, resolve(put.expires, now), 0, bytearray(put.value)


def must_count(sql: Sql, inserted: int) -> bool:
    """Return whether to run `count_new_jobs`, just after inserting jobs. To save writes, that is done only seldom."""
    return (sql.cursor.lastrowid or 0) % _MOST_UNCOUNTED < inserted


def check_guards(
    changes: Sequence[Change], records: Mapping[str, Record], jobs: Mapping[str, Row] | None
) -> dict[int, Refusal]:
    """Return a refusal for each change with a guard that fails. Without `jobs`, only guards on records are checked."""
    refusals = {}
    for index, change in enumerate(changes):
        if jobs is None and type(change) is Move:  # most of a worker's batch
            continue
        for position, write in enumerate(writes_of(change)):
            job = record = None
            if isinstance(write, Put | Delete | Check):
                record = records.get(write.key)
                holds = write.expect in (ANY, record.stamp if record else ABSENT)
            elif isinstance(write, Add):
                record = records.get(write.key)
                holds = write.cap is None or (record.count if record else 0) + write.amount <= write.cap
            elif jobs is not None and isinstance(write, Insert):
                job = jobs.get(write.id)
                holds = job is None
            elif jobs is not None and isinstance(write, Move | Remove):
                job = jobs.get(write.job.id)
                holds = job is not None and job.stamp == write.job.stamp
            else:
                continue
            if not holds:
                refusals[index] = Refusal(position, job, record)
                break
    return refusals


def _by_type(changes: Iterable[Change]) -> dict[type, list[Any]]:
    groups: dict[type, list[Any]] = defaultdict(list)
    for change in changes:
        for write in change if type(change) is tuple else (change,):
            groups[type(write)].append(write)
    return groups


class Commit(Struct, gc=False):
    """The writes of one open transaction. Call `apply`, and then `finish`.

    `counts` gathers the change in the number of jobs, by queue, task and state.
    """

    sql: Sql
    stamp: int
    now: int
    counts: dict[tuple[str, str, str], int] = {}
    moved: bool = False
    removed_watched: list[str] = []
    _must_count: bool = False
    _all_guards_checked: bool = False
    _records: dict[str, Record] = {}
    _changes: Sequence[Change] = ()
    _arrivals: dict[int, int] | None = None

    def apply(self, changes: Sequence[Change], undo: Callable[[], None]) -> dict[int, Refusal]:
        """Write the changes whose guards hold, and return the refusals of the others.

        Guards on jobs and on new records nearly always hold, so the first try leaves them to the statements. If one
        fails, `undo` rolls the writes back, and the second try reads everything and checks each guard beforehand.
        """
        groups = _by_type(changes)
        self.moved = Move in groups
        if (
            _RECORD_WRITES.isdisjoint(groups)
            or not self._read_records(groups)
            or not check_guards(changes, self._records, None)
        ):
            if self._write(changes, groups):
                return {}
            undo()
            self.counts, self.removed_watched = {}, []
        self._all_guards_checked = True
        self._read_records(groups)
        ids = [write.id for write in groups.get(Insert, ())]
        ids += [write.job.id for kind in (Move, Remove) for write in groups.get(kind, ())]
        refusals = check_guards(changes, self._records, {row.id: row for row in jobs_by_id(self.sql, ids)})
        passed = [change for index, change in enumerate(changes) if index not in refusals]
        if not self._write(passed, _by_type(passed)):
            raise ValueError("two writes in one exchange name the same job")
        return refusals

    def finish(self) -> None:
        """Store the changes in the counts."""
        if self._must_count:
            self.sql.run("count_new_jobs")
        values: list[object] = []
        for key, jobs in self.counts.items():
            if jobs or key[2] in FINISHED:  # a trigger must see every finished lane that has changed
                values += (*key, jobs)
        if values:
            self.sql.run_rows("add_counts", 4, values)
        self.counts.clear()

    def recount(self, jobs: Iterable[tuple[str, ...]], state: str | None) -> None:
        """Count jobs, each given as its queue, task and old state, as having gone to `state`, or as deleted."""
        for (queue, task, old), number in Counter(jobs).items():
            self.counts[queue, task, old] = self.counts.get((queue, task, old), 0) - number
            if state:
                self.counts[queue, task, state] = self.counts.get((queue, task, state), 0) + number

    def delete_jobs(self, stamps: str) -> int:
        """Delete jobs, given as a JSON object of stamps by id, and return how many went.

        New jobs are counted by rowid, so they are counted before they go, and again afterwards as rowids come free.
        """
        self.sql.run("count_new_jobs")
        self.sql.run("delete_large_bodies", (stamps,))
        deleted = self.sql.run("delete_jobs", (stamps,))
        self.sql.run("count_new_jobs")
        return deleted

    def _read_records(self, groups: dict[type, list[Any]]) -> bool:
        """Read the records that guards and `Add`s need, and return whether there were any to read."""
        unread = (ANY,) if self._all_guards_checked else (ANY, ABSENT)
        keys = [put.key for put in groups.get(Put, ()) if put.expect not in unread]
        keys += [write.key for kind in (Delete, Check) for write in groups.get(kind, ()) if write.expect != ANY]
        keys += [add.key for add in groups.get(Add, ())]
        if keys:
            self._records = {record.key: record for record in records_by_key(self.sql, keys, self.now)}
        return bool(keys)

    def _write(self, changes: Sequence[Change], groups: dict[type, list[Any]]) -> bool:
        """Write the changes. Return False if a guard in a statement failed; the writes must then be undone."""
        self._changes = changes
        self._arrivals = None
        return all(_WRITERS[kind](self, writes) is not False for kind, writes in groups.items())

    def _arrival(self, write: Insert | Move) -> int:
        """Return the rank for a write that asks for ARRIVAL. The first call numbers all such writes."""
        if self._arrivals is None:
            writes = (write for change in self._changes for write in writes_of(change))
            arriving = [id(write) for write in writes if isinstance(write, Insert | Move) and write.rank == ARRIVAL]
            (last,) = self.sql.row("take_arrivals", (len(arriving),))
            self._arrivals = {key: number for number, key in enumerate(arriving, last - len(arriving) + 1)}
        return self._arrivals[id(write)]

    def _insert(self, inserts: Sequence[Insert]) -> bool:
        now, stamp = self.now, self.stamp
        values: list[object] = []
        large: list[object] = []
        for job in inserts:
            values += job_values(job, job.rank if job.rank != ARRIVAL else self._arrival(job), stamp, now)
            if len(job.body) > LARGEST_INLINE_BODY:
                large += (job.id, job.body)
        if large:
            self.sql.run_rows("set_large_bodies", 2, large)
        if self.sql.run_rows("insert_jobs", 14, values) != len(inserts):
            return False
        self._must_count = must_count(self.sql, len(inserts))
        return True

    def _move(self, moves: list[Move]) -> bool:
        now, counts = self.now, self.counts
        values: list[object] = []
        bodies: dict[str, bytes] = {}
        large_notes: list[tuple[bytes, str]] = []
        for move in sorted(moves, key=_JOB_ID):  # the order of the table's pages, so that each is fetched once
            job, state, due = move.job, move.state, resolve(move.due, now)
            rank = move.rank if move.rank != ARRIVAL else self._arrival(move)
            position = due if state in ORDERED_BY_DUE else rank
            if len(notes := move.notes) > _LARGEST_LISTED_NOTES:
                large_notes.append((notes, job.id))
                notes = b""
            values += (job.id, job.stamp, state, move.place, position, rank, due, bytearray(notes))
            old, new = (job.queue, job.task, job.state), (job.queue, job.task, state)
            counts[old] = counts.get(old, 0) - 1
            counts[new] = counts.get(new, 0) + 1
            if move.body is not None:
                bodies[job.id] = move.body
        if bodies:
            self._replace_bodies(bodies)
        if self.sql.run_rows("move_jobs", 8, values, self.stamp) != len(moves):
            return False
        for row in large_notes:
            self.sql.run("set_notes", row)
        return True

    def _replace_bodies(self, bodies: dict[str, bytes]) -> None:
        large = {id: body for id, body in bodies.items() if len(body) > LARGEST_INLINE_BODY}
        self.sql.run("delete_large_bodies", (as_json(dict.fromkeys(bodies)),))
        self.sql.run_rows("set_large_bodies", 2, [value for pair in large.items() for value in pair])
        inline = [value for id, body in bodies.items() for value in (id, None if id in large else body)]
        self.sql.run_rows("set_small_bodies", 2, inline)

    def _remove(self, removes: list[Remove]) -> bool:
        jobs = [remove.job for remove in removes]
        self.removed_watched = decode(self.sql.row("watched_among", (as_json([job.id for job in jobs]),))[0])
        self.recount(((job.queue, job.task, job.state) for job in jobs), None)
        return self.delete_jobs(as_json({job.id: job.stamp for job in jobs})) == len(jobs)

    def _put(self, puts: list[Put]) -> bool:
        new: list[object] = []
        others: list[object] = []
        for put in puts:
            values = new if put.expect == ABSENT and not self._all_guards_checked else others
            values += record_values(put, self.stamp, self.now)
        if others:
            self.sql.run_rows("put_records", 5, others)
        return not new or self.sql.run_rows("put_new_records", 5, new) * 5 == len(new)

    def _add(self, adds: list[Add]) -> None:
        sums: dict[str, Record] = {}
        for add in adds:
            found = self._records.get(add.key) or Record(add.key, 0, resolve(add.expires, self.now))
            sums.setdefault(add.key, found).count += add.amount
        rows = ((key, self.stamp, record.expires, record.count, record.value) for key, record in sums.items())
        self.sql.run_rows("put_records", 5, [value for row in rows for value in row])

    def _delete(self, deletes: list[Delete]) -> None:
        self.sql.run("delete_records", (as_json([delete.key for delete in deletes]),))

    def _post(self, posts: list[Post]) -> None:
        values: list[object] = []
        earliest: dict[tuple[str, str], int] = {}
        for post in posts:
            due, keeper = resolve(post.due, self.now), (post.key, post.kind)
            values += (post.key, due, post.body)
            earliest[keeper] = min(due, earliest.get(keeper, due))
        self.sql.run_rows("post_messages", 3, values)
        self.sql.run_rows("ring_inboxes", 4, [v for keeper, due in earliest.items() for v in (*keeper, due, 0)])

    def _ack(self, acks: list[Ack]) -> None:
        self.sql.run("delete_messages", (as_json([id for ack in acks for id in ack.messages]),))
        self.sql.run("delete_inboxes", (as_json([ack.key for ack in acks]),))
        self.sql.run("reopen_inboxes", (as_json({ack.key: ack.kind for ack in acks}),))


_WRITERS: Final[dict[type, Callable[[Commit, list[Any]], bool | None]]] = {
    Insert: Commit._insert,
    Move: Commit._move,
    Remove: Commit._remove,
    Put: Commit._put,
    Add: Commit._add,
    Delete: Commit._delete,
    Check: lambda commit, checks: None,
    Post: Commit._post,
    Ack: Commit._ack,
}

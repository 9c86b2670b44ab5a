"""This module has duly's own connection to the SQLite file."""

import os
import sqlite3
from contextlib import ExitStack, closing

from msgspec.json import decode

from duly.model.clock import system_clock
from duly.model.reads import JobsById
from duly.model.writes import Insert, Put
from duly.store.contract import Connection, Exchange, Reply
from duly.store.sqlite import checkpoints, schema
from duly.store.sqlite.exchange.claims import claim_work, prune
from duly.store.sqlite.exchange.commit import LARGEST_INLINE_BODY, Commit
from duly.store.sqlite.exchange.reads import answer_reads, jobs_by_id
from duly.store.sqlite.exchange.single_insert import insert_job, insert_with_record
from duly.store.sqlite.exchange.sql import Sql, as_json
from duly.store.sqlite.failures import translated
from duly.store.sqlite.lockfile import LOCK_TIMEOUT, LockFile
from duly.store.sqlite.notifications import Notifier

_PRAGMAS = (
    "page_size = 2048",  # a single enqueue rewrites three pages, so small ones commit sooner
    "journal_mode = WAL",
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {checkpoints.LONGEST_LOG}",
    "cache_spill = 16000",  # pages. A commit that spills has to read its whole log again, to mend the checksums
    "temp_store = MEMORY",
    "fullfsync = ON",  # without it, macOS only passes a commit on to the drive's cache
)


class SqliteConnection(Connection):
    """A connection that makes each exchange in this process: one write transaction, and then one for the reads."""

    def __init__(self, database: str, namespace: str, synchronous: str) -> None:
        self._database = database
        self._namespace = namespace
        self._synchronous = synchronous
        self._opened: ExitStack | None = None
        self._notifier = Notifier(database, namespace)
        # A receipt is a sender's last sequence and reply, which answers a resend. Memory is enough for them, because
        # only this connection's own caller can resend.
        self._receipts: dict[str, tuple[int, Reply]] = {}

    def exchange(self, exchange: Exchange) -> Reply:
        try:
            if self._opened is None:
                self._open()
            sequence, reply = self._receipts.get(exchange.sender) or self._stored_receipt(exchange)
            if exchange.sequence <= sequence:
                reply = self._reply_to_resend(exchange, reply)
            elif writes := exchange.single_insert(LARGEST_INLINE_BODY):
                reply = self._try_single_insert(exchange, *writes) or self._write(exchange)
            elif is_write(exchange):
                reply = self._write(exchange)
            else:
                reply = Reply(exchange.now or system_clock())
            if exchange.wake and (listeners := self._lock.listeners()):
                self._notifier.notify_workers(listeners, exchange.wake, self._sql)
            if exchange.announce:
                self._notifier.notify_results(self._lock.listeners(), exchange.announce)
            if exchange.reads:
                self._sql.execute("BEGIN")
                reply.reads, reply.cut = answer_reads(self._sql, exchange.reads, reply.now, exchange.budget)
                self._sql.execute("COMMIT")
            return reply
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError):
                raise translated(error, self._database) from None
            raise

    def _try_single_insert(self, exchange: Exchange, job: Insert, put: Put | None) -> Reply | None:
        """Store one new job by the quick route. Return None, with nothing written, if the exchange needs `_write`."""
        self._lock_for_writing()
        now = exchange.now or system_clock()
        if put:
            refusals = insert_with_record(self._sql, job, put, exchange.stamp, now)
        else:
            refusals = {} if insert_job(self._sql, job, exchange.stamp, now) else None
        self._lock.release()
        if refusals is None:
            return None
        reply = Reply(now, refusals)
        self._receipts[exchange.sender] = (exchange.sequence, reply)
        return reply

    def _write(self, exchange: Exchange) -> Reply:
        """Apply the changes, prune and claim in one transaction, and then notify those who wait for results."""
        sql = self._sql
        self._lock_for_writing()
        sql.execute("BEGIN IMMEDIATE")
        reply = Reply(exchange.now or system_clock())
        commit = Commit(sql, exchange.stamp, reply.now)
        if exchange.changes:
            reply.refusals = commit.apply(exchange.changes, self._start_over)
        ended = commit.removed_watched + self._unwatch_finished() if commit.moved else commit.removed_watched
        if exchange.prune:
            commit.finish()
            reply.pruned = prune(commit, exchange.prune)
        if exchange.claim:
            claim_work(commit, exchange.claim, reply, exchange.budget)
        if exchange.reads and (ids := _watched_ids(exchange)):
            sql.run("watch_jobs", (as_json(ids),))
        commit.finish()
        self._store_receipt(exchange, reply)
        try:  # the receipt comes first, because Ctrl-C may strike just after the commit
            self._receipts[exchange.sender] = (exchange.sequence, reply)
            sql.execute("COMMIT")
        except BaseException as error:
            if sql.connection.in_transaction or isinstance(error, sqlite3.Error):
                self._receipts.pop(exchange.sender, None)
            raise
        self._lock.release()
        if ended:
            self._notifier.notify_results(self._lock.listeners(), ended)
        return reply

    def _lock_for_writing(self) -> None:
        """Take the lock file, and make a checkpoint if one is due. The write that follows then starts the log over."""
        self._lock.acquire()
        if os.lseek(self._log, 0, os.SEEK_END) > checkpoints.LONGEST_LOG:
            checkpoints.checkpoint(self._sql.connection, self._database)

    def _stored_receipt(self, exchange: Exchange) -> tuple[int, Reply]:
        """Return the sequence and the reply of the sender's last write. Only a subclass stores receipts."""
        return _NO_RECEIPT

    def _store_receipt(self, exchange: Exchange, reply: Reply) -> None:
        """Store a receipt, inside the exchange's transaction. Only a subclass does."""

    def _start_over(self) -> None:
        self._sql.connection.rollback()
        self._sql.execute("BEGIN IMMEDIATE")

    def _unwatch_finished(self) -> list[str]:
        """Stop watching the jobs that have finished, and return their ids."""
        (listed,) = self._sql.row("watched_and_finished")
        ids: list[str] = decode(listed)
        if ids:
            self._sql.run("unwatch_jobs", (listed,))
        return ids

    def _reply_to_resend(self, exchange: Exchange, first: Reply) -> Reply:
        """Repeat the first reply, without the claimed jobs that someone has written to since."""
        found = {row.id: row for row in jobs_by_id(self._sql, [job.id for job in first.jobs], bodies=True)}
        jobs = [found[job.id] for job in first.jobs if job.id in found and found[job.id].stamp == exchange.stamp + 1]
        now = exchange.now or system_clock()
        return Reply(now, first.refusals, jobs=jobs, keepers=first.keepers, next_due=now)

    def _open(self) -> None:
        self._opened = opened = ExitStack()
        connection = sqlite3.connect(
            self._database, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False, cached_statements=256
        )
        opened.enter_context(closing(connection))
        self._lock = opened.enter_context(closing(LockFile(self._database)))
        opened.callback(connection.rollback)  # this runs before the lock file is closed
        opened.callback(self._notifier.close)
        self._sql = sql = Sql(connection, self._namespace)
        sql.execute(f"PRAGMA synchronous = {self._synchronous}")
        # A file that is up to date is opened with reads alone, so that looking at it never waits for a writer.
        ready = os.path.getsize(self._database) and sql.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        if ready and not schema.pending(sql, self._database):
            self._configure()
        else:
            self._lock.acquire()
            self._configure()
            sql.execute("BEGIN IMMEDIATE")
            schema.migrate(sql, self._database)
            sql.execute("COMMIT")
            self._lock.release()
        # SQLite keeps no lock on the log, so closing this cannot drop one.
        self._log = os.open(f"{self._database}-wal", os.O_RDONLY)
        opened.callback(os.close, self._log)

    def _configure(self) -> None:
        for pragma in _PRAGMAS:
            self._sql.execute(f"PRAGMA {pragma}").fetchall()

    def close(self) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.close()


_NO_RECEIPT = (-1, Reply(0))


def is_write(exchange: Exchange) -> bool:
    return bool(exchange.changes or exchange.claim or exchange.prune or _watched_ids(exchange))


def _watched_ids(exchange: Exchange) -> list[str]:
    return [id for read in exchange.reads if isinstance(read, JobsById) and read.watch for id in read.ids]

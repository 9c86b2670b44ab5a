"""This module drives one connection through libpq without blocking, so that every wait has a timeout."""

import logging
import select
from collections.abc import Sequence
from time import monotonic
from typing import Any, Final, TypeAlias

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_attempts, make_conninfo
from psycopg.pq.abc import PGconn, PGresult

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.credentials import fetch_login
from duly.store.listener_thread import Interrupted
from duly.store.postgres.address import Address
from duly.store.postgres.failures import FULL_QUEUE_FIX, connection_failure, statement_failure

SILENCE_TIMEOUT: Final = 3.0
_TEXT: Final = 0
_BINARY: Final = 1
_FAILED: Final = pq.ExecStatus.FATAL_ERROR
_SYNCED: Final = pq.ExecStatus.PIPELINE_SYNC
_QUEUE_IS_FULL: Final = b"DU002"  # from the routine `announce_anywhere`
_WARN_EVERY: Final = 600.0

Value: TypeAlias = int | str | bytes | None
Call: TypeAlias = tuple[str, Sequence[Value]]


class Wire:
    """An open connection to the server. Close it after any exception.

    If the file descriptor `alarm` is readable, every wait raises `Interrupted`.
    """

    def __init__(self, address: Address, alarm: int | None = None) -> None:
        self.where = address.description
        self._alarm = alarm
        self._loader = Transformer()
        self._last_statement = ""
        self._prepared: dict[str, bytes] = {}
        self._login_rotates = address.credentials is not None
        self._pg = self._connect(address.parameters | _current_login(address))
        self._pg.nonblocking = 1
        self._pg.notice_handler = self._notices = _Notices(self.where)
        self._readable = self._poller(self._pg, select.POLLIN)

    @property
    def backend_pid(self) -> int:
        """The server's process id, as the handshake gave it. A pooler makes one up."""
        return self._pg.backend_pid

    def prepare(self, statement: str) -> None:
        """Have later runs of this statement skip parsing and planning."""
        name = b"duly_%d" % len(self._prepared)
        try:
            self._pg.send_prepare(name, statement.encode())
            self._results(SILENCE_TIMEOUT)
        except psycopg.Error as error:
            raise self._lost(error) from None
        self._prepared[statement] = name

    def run(self, statement: str, values: Sequence[Value] = (), begin: str = "", then: Call | None = None) -> list[Any]:
        """Run one statement, and return its rows.

        If `begin` is given, the statement runs between that and COMMIT. If `then` is given, it runs after the commit.
        All of it takes one round trip.
        """
        pg = self._pg
        try:
            if not (begin or then):
                self._send(statement, values)
                result = self._results(SILENCE_TIMEOUT)[0]
            else:
                first = [(begin, ()), (statement, values), ("commit", ())] if begin else [(statement, values)]
                transactions = [first, [then]] if then else [first]
                pg.enter_pipeline_mode()
                for calls in transactions:
                    for call in calls:
                        self._send(*call)
                    pg.pipeline_sync()
                results = [self._results(SILENCE_TIMEOUT)[0] for calls in transactions for _ in range(len(calls) + 1)]
                result = results[1 if begin else 0]
                pg.exit_pipeline_mode()
        except psycopg.Error as error:
            raise self._lost(error) from None
        self._loader.set_pgresult(result, set_loaders=statement is not self._last_statement)
        self._last_statement = statement
        return self._loader.load_rows(0, result.ntuples, tuple)

    def run_script(self, script: str, timeout: float = SILENCE_TIMEOUT) -> None:
        try:
            self._pg.send_query(script.encode())
            self._results(timeout)
        except psycopg.Error as error:
            raise self._lost(error) from None

    def notifications(self, timeout: float) -> list[str]:
        """Return the payloads that have arrived. If there are none, wait up to `timeout` for more data."""
        payloads = self._take_notifications()
        try:
            if not payloads and self._ready(self._readable, timeout):
                self._pg.consume_input()
                payloads = self._take_notifications()
        except psycopg.Error as error:
            raise self._lost(error) from None
        return payloads

    def close(self) -> None:
        self._pg.finish()

    def _send(self, statement: str, values: Sequence[Value]) -> None:
        encoded: list[bytes | None] = [None] * len(values)
        formats = [_BINARY] * len(values)
        for index, value in enumerate(values):
            if value is None:
                continue
            if isinstance(value, str):
                encoded[index] = value.encode()
            elif isinstance(value, int):
                encoded[index], formats[index] = b"%d" % value, _TEXT
            else:
                encoded[index] = value
        if name := self._prepared.get(statement):
            self._pg.send_query_prepared(name, encoded, formats, _BINARY)
        else:
            self._pg.send_query_params(statement.encode(), encoded, None, formats, _BINARY)

    def _take_notifications(self) -> list[str]:
        return [notice.extra.decode(errors="replace") for notice in iter(self._pg.notifies, None)]

    def _connect(self, parameters: dict[str, str]) -> PGconn:
        """Try each host in turn, and return the first connection that succeeds."""
        try:
            attempts = conninfo_attempts(dict(parameters))
        except (psycopg.Error, UnicodeError) as error:
            raise connection_failure(str(error), self.where) from None
        timeout = int(parameters.get("connect_timeout", 0))
        failures = []
        for attempt in attempts:
            pg = pq.PGconn.connect_start(make_conninfo("", **attempt).encode())
            try:
                self._handshake(pg, timeout if timeout > 0 else SILENCE_TIMEOUT)
                return pg
            except BaseException as error:
                pg.finish()
                if not isinstance(error, StoreError):
                    raise
                failures.append(error)
        # One host's refusal says more than another's being down.
        raise min(failures, key=lambda failure: isinstance(failure, StoreUnavailable))

    def _handshake(self, pg: PGconn, timeout: float) -> None:
        step: int = pq.PollingStatus.WRITING
        while step != pq.PollingStatus.OK:
            if step == pq.PollingStatus.FAILED or pg.status == pq.ConnStatus.BAD:
                raise connection_failure(pg.error_message.decode(errors="replace"), self.where, self._login_rotates)
            events = select.POLLIN if step == pq.PollingStatus.READING else select.POLLOUT
            self._await(self._poller(pg, events), timeout)
            step = pg.connect_poll()

    def _results(self, timeout: float) -> list[PGresult]:
        """Send what is queued, and collect the results of the first command not yet answered."""
        pg = self._pg
        while pg.flush():
            self._await(self._poller(pg, select.POLLIN | select.POLLOUT), timeout)
            pg.consume_input()
        results: list[PGresult] = []
        while True:
            while pg.is_busy():
                self._await(self._readable, timeout)
                pg.consume_input()
            result = pg.get_result()
            if result is None:
                return results
            if result.status == _FAILED:
                sqlstate = result.error_field(pq.DiagnosticField.SQLSTATE) or b""
                message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                raise statement_failure(sqlstate.decode(), message.decode(errors="replace"), self.where)
            results.append(result)
            if result.status == _SYNCED:  # no end marker follows this one
                return results

    def _await(self, poller: "select.poll", timeout: float) -> None:
        if not self._ready(poller, timeout):
            raise StoreUnavailable(f"{self.where} did not answer for {timeout:g} s.")

    def _poller(self, pg: PGconn, events: int) -> "select.poll":
        poller = select.poll()
        poller.register(pg.socket, events)
        if self._alarm is not None:
            poller.register(self._alarm, select.POLLIN)
        return poller

    def _ready(self, poller: "select.poll", timeout: float) -> bool:
        ready = poller.poll(timeout * 1000)
        if self._alarm is not None and self._alarm in dict(ready):
            raise Interrupted
        return bool(ready)

    def _lost(self, error: psycopg.Error) -> StoreError:
        return statement_failure(None, self._notices.fatal or str(error), self.where)


class _Notices:
    """A handler of the notices that the server sends outside any reply."""

    def __init__(self, where: str) -> None:
        self.fatal = ""
        """Why the server ended the session, if it did so between two statements."""
        self._where = where
        self._warn_at = 0.0

    def __call__(self, notice: PGresult) -> None:
        if notice.error_field(pq.DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
            self.fatal = (notice.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"").decode(errors="replace")
        elif notice.error_field(pq.DiagnosticField.SQLSTATE) == _QUEUE_IS_FULL and monotonic() >= self._warn_at:
            self._warn_at = monotonic() + _WARN_EVERY
            text = "the notification queue of %s is full, so idle workers notice new jobs a few seconds late. %s"
            logging.getLogger("duly").warning(text, self._where, FULL_QUEUE_FIX)


def _current_login(address: Address) -> dict[str, str]:
    if address.credentials is None:
        return {}
    user, password = fetch_login(address.credentials)
    return {"password": password} | ({"user": user} if user else {})

"""This module has duly's own connection to PostgreSQL."""

import threading
import time
from typing import Final

from duly.model.errors import StoreError
from duly.store.contract import Connection, Exchange, Reply
from duly.store.postgres.address import Address
from duly.store.postgres.claim_cursors import ClaimCursors
from duly.store.postgres.encoding.replies import unpack
from duly.store.postgres.encoding.requests import pack_own, pack_single_insert
from duly.store.postgres.notifier import Notifier, pack_notifications
from duly.store.postgres.schema import Schema
from duly.store.postgres.wire import Wire

# How long to wait for a lock: long enough for another exchange to commit. Once something has proved busy it will
# be sent again and again, and must not hold up each batch that it joins.
_LOCK_TIMEOUT: Final = "40ms"
_SHORT_LOCK_TIMEOUT: Final = "2ms"
_SHORT_TIMEOUT_SECONDS: Final = 1.0


class PostgresConnection(Connection):
    """A connection that makes each exchange as one statement, and then sends its notifications."""

    def __init__(self, address: Address, schema: Schema) -> None:
        self._address = address
        self._schema = schema
        self._lock = threading.Lock()  # shared with the notifier's thread
        self._notifier = Notifier(self._lock, self._notify)
        self._cursors = ClaimCursors()
        self._wire: Wire | None = None
        self._statements: dict[str, str] = {}
        self._begin = ""
        self._short_timeout_until = 0.0

    def exchange(self, exchange: Exchange) -> Reply:
        lock_timeout = _SHORT_LOCK_TIMEOUT if time.monotonic() < self._short_timeout_until else _LOCK_TIMEOUT
        with self._lock:
            try:
                wire = self._wire or self._connect()
                statements, wake, then = self._statements, exchange.wake, None
                if wake and self._notifier.claim_quiet_interval():  # they can share the exchange's round trip
                    wake, then = (), (statements["announce"], (pack_notifications(wake), None))
                if single := pack_single_insert(exchange):
                    [(now,)] = wire.run(statements["insert_alone"], single, self._begin, then)
                    if now is not None:  # otherwise it wrote nothing, and the full exchange finds out why
                        self._notifier.add(wake, ())
                        return Reply(now)
                values = pack_own(exchange, lock_timeout, self._cursors.current())
                answer = unpack(wire.run(statements["exchange"], values, self._begin, then), exchange)
                self._notifier.add(wake, [*answer.ended, *exchange.announce])
            except BaseException:
                self._disconnect()
                raise
        reply = answer.reply
        if exchange.claim is not None:
            self._cursors.update(exchange.claim, answer)
        if reply.refusals and any(refusal.busy for refusal in reply.refusals.values()):
            self._short_timeout_until = time.monotonic() + _SHORT_TIMEOUT_SECONDS
        return reply

    def close(self) -> None:
        self._notifier.join()
        with self._lock:
            self._disconnect()

    def _connect(self) -> Wire:
        self._wire = wire = Wire(self._address)
        pooled, isolation = self._schema.inspect(wire)
        self._schema.migrate(wire)
        is_reconnecting, statements = bool(self._statements), self._schema.own_statements(tuned=not pooled)
        self._statements = statements
        if is_reconnecting:  # the last session may still have the lock on this sender's receipt
            wire.run(statements["end_stranded_sessions"])
        self._begin = "" if isolation == "read committed" else statements["begin"]
        if not pooled:  # a pooler may run each statement in a different session
            for name in ("exchange", "insert_alone", "announce"):
                wire.prepare(statements[name])
            wire.run_script(statements["tune_session"])
        return wire

    def _disconnect(self) -> None:
        wire, self._wire = self._wire, None
        if wire is not None:
            wire.close()

    def _notify(self, work: str | None, results: str | None) -> bool:
        """Send notifications, and return whether that worked. It never raises, as their exchanges have committed."""
        if self._wire is None:
            return False
        try:
            self._wire.run(self._statements["announce"], (work, results))
        except StoreError:
            self._disconnect()
            return False
        return True

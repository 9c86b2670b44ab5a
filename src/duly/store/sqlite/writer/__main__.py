"""This is the program of the writer process, which makes a worker's exchanges while its handlers run."""

import gc
import signal
import socket
import sys
from contextlib import closing, suppress
from typing import Final

from msgspec import msgpack
from msgspec.structs import replace

from duly.model.clock import SECOND
from duly.model.reads import JobsInLane
from duly.model.rows import Row
from duly.model.writes import Insert, Put, Refusal
from duly.store.contract import Exchange, Reply
from duly.store.sqlite.connection import SqliteConnection
from duly.store.sqlite.exchange.reads import answer_reads
from duly.store.sqlite.writer.channel import READY, packed, receive, send

_RECEIPT_LIFETIME: Final = 3600 * SECOND
_EVERY_JOB: Final = 2**31


class _WriterConnection(SqliteConnection):
    """A connection that stores its receipts, since this process may be killed between a commit and its reply."""

    def _try_single_insert(self, exchange: Exchange, job: Insert, put: Put | None) -> None:
        """Never take the quick route: its one statement has no transaction that a receipt could join."""

    def _store_receipt(self, exchange: Exchange, reply: Reply) -> None:
        if exchange.prune:
            self._sql.run("delete_old_receipts", (reply.now - _RECEIPT_LIFETIME,))
        if exchange.changes or reply.jobs:  # an idle claim writes no receipt, so that it need not wait for the disk
            self._sql.run(
                "put_receipt", (exchange.sender, exchange.sequence, reply.now, msgpack.encode(reply.refusals))
            )

    def _stored_receipt(self, exchange: Exchange) -> tuple[int, Reply]:
        sequence, refusals = self._sql.row("find_receipt", (exchange.sender,))
        if sequence != exchange.sequence:
            return super()._stored_receipt(exchange)
        reply = Reply(0, msgpack.decode(refusals, type=dict[int, Refusal]))
        if claim := exchange.claim:  # `_reply_to_resend` keeps only the jobs with this claim's stamp
            running = JobsInLane("running", claim.worker_id, _EVERY_JOB, notes=False)
            [reply.jobs], _ = answer_reads(self._sql, [running], 0, exchange.budget)
        return sequence, reply


def main() -> None:
    """Serve until the worker closes the socket. Signals are ignored, since the worker needs its writer to shut down."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # so that collections pass over the modules
    channel = socket.socket(fileno=sys.stdin.fileno())
    channel.setblocking(True)
    with closing(_WriterConnection(*sys.argv[1:])) as connection, suppress(EOFError, ConnectionError):
        channel.sendall(READY)
        while True:
            exchange = receive(channel)
            reply: Reply | Exception
            try:
                reply = connection.exchange(exchange)
                reply = replace(reply, jobs=packed(reply.jobs, Row))
            except Exception as error:
                reply = error
            send(channel, reply)


if __name__ == "__main__":
    main()

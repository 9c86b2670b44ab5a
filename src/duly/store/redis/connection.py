"""This module has duly's connection to Redis."""

from collections.abc import Callable
from typing import Any, Final

from hiredis import ReplyError

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.contract import Connection, Exchange, Reply
from duly.store.durability import NotDurable
from duly.store.redis.encoding.reply import decode_reply
from duly.store.redis.encoding.request import encode_exchange
from duly.store.redis.failures import Moved, checked, code_of
from duly.store.redis.script import Script
from duly.store.redis.transport.handshake import read_info
from duly.store.redis.transport.primary import NodeList, Primary
from duly.store.redis.transport.wire import Wire

_REPLICA_TIMEOUT_MS: Final = 2000


class RedisConnection(Connection):
    """A connection that makes each exchange as one call of the Lua script, on the namespace's primary."""

    def __init__(self, node_list: NodeList, note_memory: Callable[[dict[str, str]], None]) -> None:
        self._note_memory = note_memory
        self._durability = node_list.durability
        self._primary = Primary(node_list)
        self._scripts = node_list.scripts
        self._replicas = node_list.address.replicas
        self._is_in_sync = True  # False while a reply may be unread, as after Ctrl-C; the wire is then unusable

    def exchange(self, exchange: Exchange) -> Reply:
        arguments, inserts = encode_exchange(exchange)
        try:
            answer = self._run(exchange, arguments, inserts)
        except Moved:
            answer = self._run(exchange, arguments, inserts)
        return decode_reply(exchange, answer)

    def close(self) -> None:
        self._primary.close()

    def _run(self, exchange: Exchange, arguments: tuple[bytes, ...], inserts: bool) -> Any:
        # A full queue can only drain if workers go on, even those whose outcomes bring new jobs.
        script = self._scripts.needing_room if inserts and exchange.claim is None else self._scripts.even_if_full
        if not self._is_in_sync:
            self._primary.close()
        self._is_in_sync = False
        try:
            wire = self._primary.wire()
            if self._durability.is_pending:
                if exchange.durable:
                    self._durability.require(wire)
                elif inserts:
                    self._durability.warn_once(wire)
            answer = _evaluate(wire, script, self._scripts.keys, arguments)
            if type(answer) is ReplyError:
                if code_of(answer) == "OOM":
                    # This may be a resend of the very exchange that filled the server, so look for its receipt.
                    answer = _evaluate(wire, self._scripts.even_if_full, self._scripts.keys_when_full, arguments)
                self._is_in_sync = code_of(answer) == "OOM"
                checked(answer, wire.node)
            if self._replicas:
                self._wait_for_replicas(wire)
            if exchange.prune:
                self._note_memory(read_info(wire, "memory"))
            self._is_in_sync = True
        except NotDurable:
            self._is_in_sync = True
            raise
        except StoreError as error:
            if not self._is_in_sync:
                self._primary.drop(error)
            raise
        return answer

    def _wait_for_replicas(self, wire: Wire) -> None:
        copies = checked(wire.call(("WAIT", self._replicas, _REPLICA_TIMEOUT_MS)), wire.node)
        if copies < self._replicas:
            raise StoreUnavailable(
                f"only {copies} replicas of Redis at {wire.node} confirmed a write, and the URL asks for "
                f"{self._replicas}."
            )


def _evaluate(wire: Wire, script: Script, keys: tuple[bytes, ...], arguments: tuple[bytes, ...]) -> Any:
    """Run a script by its digest, or send its text if the server does not have it yet."""
    answer = wire.call((b"EVALSHA", script.digest, *keys, *arguments))
    if type(answer) is ReplyError and code_of(answer) == "NOSCRIPT":
        return wire.call((b"EVAL", script.text, *keys, *arguments))
    return answer

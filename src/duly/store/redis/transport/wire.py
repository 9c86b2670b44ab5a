"""This module has one socket to one Redis server. hiredis speaks the protocol, and this decides how long to wait."""

import select
import socket
import ssl
import threading
from time import perf_counter
from typing import Any, Final, TypeAlias

import hiredis

from duly.model.errors import StoreError, StoreUnavailable
from duly.store.listener_thread import Interrupted
from duly.store.redis.address import Node, Tls

SILENCE_TIMEOUT: Final = 3.0
"""For how many seconds a server may be silent. A large reply may take longer, as long as it keeps coming."""

Command: TypeAlias = tuple[bytes | str | int, ...]

_SPIN: Final = 80e-6
_CALLS_AFTER_FAILED_SPIN: Final = 30
_PENDING: Final = object()
_NOT_YET: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CUT_OFF: Final = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)


class Wire:
    """An open connection to a server. Close it after any exception.

    An error reply is returned as a `hiredis.ReplyError`, not raised. If the socket `alarm` is readable, a wait for a
    reply raises `Interrupted`.
    """

    def __init__(
        self, node: Node, tls: Tls | None, alarm: socket.socket | None, timeout: float = SILENCE_TIMEOUT
    ) -> None:
        self.node = node
        self._timeout = timeout
        self._has_answered = False  # from then on, garbled bytes are the network's fault and not the URL's
        self._calls_until_spin = _CALLS_AFTER_FAILED_SPIN
        self._reader = hiredis.Reader(notEnoughData=_PENDING)
        self._buffer = bytearray(2**18)
        context = tls and _tls_context(tls)
        try:
            plain = _open_socket(node, timeout)
            self._socket = context.wrap_socket(plain, server_hostname=node.host) if context else plain
        except OSError as error:
            raise self._failure(error) from None
        # A socket with a timeout polls before every send, and each system call gives up the GIL.
        self._socket.setblocking(False)
        self._descriptor = self._socket.fileno()
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable.register(self._socket, select.POLLOUT)
        if alarm is not None:
            self._readable.register(alarm, select.POLLIN)

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    def call(self, command: Command) -> Any:
        self.send(command)
        if self._calls_until_spin:
            self._calls_until_spin -= 1
        elif threading.active_count() == 1:  # spinning would keep the GIL from other threads
            self._spin()
        return self.receive()

    def send(self, command: Command) -> None:
        data: bytes | memoryview = hiredis.pack_command(command)  # type: ignore[arg-type]
        while True:
            try:
                sent = self._socket.send(data)
            except _NOT_YET:
                if not self._writable.poll(self._timeout * 1000):
                    raise self._silence() from None
            except OSError as error:
                raise self._failure(error) from None
            else:
                if sent == len(data):
                    return
                data = memoryview(data)[sent:]

    def receive(self) -> Any:
        reply = self.receive_within(self._timeout, _PENDING)
        if reply is _PENDING:
            raise self._silence()
        return reply

    def receive_within(self, seconds: float, otherwise: object = None) -> Any:
        """Return the next reply, or `otherwise` after this many seconds of silence."""
        try:
            while (reply := self._reader.gets()) is _PENDING:
                events = self._readable.poll(seconds * 1000)
                if not events:
                    return otherwise
                if events[0][0] != self._descriptor or len(events) > 1:
                    raise Interrupted
                try:
                    size = self._socket.recv_into(self._buffer)
                except _NOT_YET:
                    continue
                if not size:
                    raise StoreUnavailable(f"Redis at {self.node} closed the connection.")
                self._reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]
        except OSError as error:
            raise self._failure(error) from None
        except hiredis.ProtocolError:
            raise self._garbled() from None
        self._has_answered = True
        return reply

    def next_buffered(self) -> Any:
        """Return the next reply if it has been read from the socket already, and otherwise None."""
        try:
            return None if (reply := self._reader.gets()) is _PENDING else reply
        except hiredis.ProtocolError:
            raise self._garbled() from None

    def close(self) -> None:
        """Close the socket. This sends nothing, so a forked child leaves its parent's connection working."""
        self._socket.close()

    def _spin(self) -> None:
        """Poll briefly for the reply without sleeping. With a local server, sleeping and waking is a fifth of the wait.

        Across a network, for a large batch or on a busy CPU, the reply comes too late. Spinning is then seldom tried.
        """
        give_up_at = perf_counter() + _SPIN
        while not self._readable.poll(0):
            if perf_counter() > give_up_at:
                self._calls_until_spin = _CALLS_AFTER_FAILED_SPIN
                return

    def _garbled(self) -> StoreError:
        kind = StoreUnavailable if self._has_answered else StoreError
        return kind(f"the server at {self.node} did not answer in Redis's protocol. Check the port.")

    def _silence(self) -> StoreUnavailable:
        return StoreUnavailable(f"Redis at {self.node} did not answer for {self._timeout:g} s.")

    def _failure(self, error: OSError) -> StoreError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return StoreError(
                f"cannot trust the certificate of Redis at {self.node}: {error.verify_message.rstrip('.')}. Use the "
                f"host name that is in it, and name its authority's certificate with ?ssl_ca_certs=PATH in the URL. "
                f"For a self-signed one that you cannot get, as on Heroku, ?ssl_cert_reqs=none turns the check off."
            )
        if isinstance(error, ssl.SSLError) and not isinstance(error, _CUT_OFF) and not self._has_answered:
            return StoreError(
                f"TLS with Redis at {self.node} failed: {error.reason}. If it wants a client certificate, add "
                f"?ssl_certfile=PATH&ssl_keyfile=PATH to the URL. If it does not use TLS, write redis://."
            )
        return StoreUnavailable(f"cannot reach Redis at {self.node}: {error.strerror or error}.")


def _open_socket(node: Node, timeout: float) -> socket.socket:
    if node.port:
        tcp = socket.create_connection(node, timeout)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tcp
    unix = socket.socket(socket.AF_UNIX)
    try:
        unix.settimeout(timeout)
        unix.connect(node.host)
    except BaseException:
        unix.close()
        raise
    return unix


def _tls_context(tls: Tls) -> ssl.SSLContext:
    """Make a TLS context. Each wire makes its own, so that renewed certificates are picked up."""
    try:
        context = ssl.create_default_context(cafile=tls.ca_file, capath=tls.ca_folder)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file, password=tls.key_password)
    except OSError as error:
        raise StoreError(
            f"cannot load the Redis URL's ssl_ca_certs, ssl_certfile or ssl_keyfile: {error.strerror}. Each must be "
            f"the path of a PEM file. Give the passphrase of a key as ssl_password."
        ) from None
    context.check_hostname = tls.check_hostname
    context.verify_mode = ssl.CERT_REQUIRED if tls.verify else ssl.CERT_NONE
    return context

"""A loopback TCP proxy that fails as networks do."""

import asyncio
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from support.servers import HOST


@dataclass(eq=False)
class _Connection:
    """One client's connection through the proxy."""

    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    silent: bool = False
    loses_reply: bool = False
    ends_before: bytes = b""

    def cut(self):
        for side in (self.client, self.server):
            with suppress(OSError):  # closing is not enough where a forked child has a copy of the socket
                side.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            side.transport.abort()


class Proxy:
    """A proxy in front of `server`, which has a `url` and a `port`. It is a context manager, and thread-safe.

    `delay` is the seconds that data takes each way. `bytes_passed` counts both ways, `connections` is how many clients
    are connected, and `replies_dropped` is how often `drop_next_reply` has taken effect.
    """

    def __init__(self, server, delay=0.0):
        self._server = server
        self._links = set()
        self._doomed_request = None
        self._ends_before = b""
        self.delay = delay
        self.bytes_passed = 0
        self.replies_dropped = 0

    def __enter__(self):
        listening = socket.create_server((HOST, 0))
        self.port = listening.getsockname()[1]
        self.url = self._server.url.replace(f"{HOST}:{self._server.port}", f"{HOST}:{self.port}")
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listening], name="proxy", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    @property
    def connections(self):
        return sum(not link.client.is_closing() for link in self._links.copy())

    def cut(self):
        """Close every connection. New ones get through."""
        self._to_each_link(_Connection.cut)

    def silence(self):
        """Discard all that passes over the open connections, even their closing. New ones get through."""
        self._to_each_link(lambda link: setattr(link, "silent", True))

    def take_no_replies(self):
        """Stop reading what the server sends on the open connections, and never tell it that they have closed."""

        def stall(link):
            link.server.transport.pause_reading()
            link.server.close = lambda: None

        self._to_each_link(stall)

    def drop_next_reply(self, containing=b""):
        """Let the next request that contains these bytes reach the server, then cut its connection as it is answered.

        A handshake is a request too: connect first, or name something that only the request has.
        """
        self._ends_before, self._doomed_request = b"", containing

    def strand_next_request(self, containing, before):
        """Silence the connection of the next request that contains these bytes, just before those others."""
        self._ends_before, self._doomed_request = before, containing

    def _to_each_link(self, action):
        async def act():
            for link in self._links:
                action(link)

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    def _run(self, listening):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listening))

    async def _serve(self, listening):
        server = await asyncio.start_server(self._join, sock=listening)
        await self._closing.wait()
        server.close()

    async def _join(self, requests, client):
        # A cancelled handler is logged as an error by Python 3.11.
        with suppress(OSError, asyncio.CancelledError):
            try:
                replies, server = await asyncio.open_connection(HOST, self._server.port)
                client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await self._relay(_Connection(client, server), requests, replies)
            finally:
                client.transport.abort()

    async def _relay(self, link, requests, replies):
        self._links.add(link)
        try:
            await asyncio.gather(self._carry(link, requests, link.server), self._carry(link, replies, link.client))
        finally:
            self._links.remove(link)
            link.cut()

    async def _carry(self, link, source, destination):
        on_the_wire = asyncio.Queue(maxsize=256)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._deliver(link, on_the_wire, destination))
            with suppress(OSError):
                while data := await source.read(2**18):
                    if data := self._what_survives(link, data, is_request=destination is link.server):
                        await on_the_wire.put((self._loop.time() + self.delay, data))
            await on_the_wire.put(None)

    def _what_survives(self, link, data, is_request):
        if link.silent:
            return b""
        if is_request and self._doomed_request is not None and self._doomed_request in data:
            self._doomed_request = None
            link.ends_before, link.loses_reply = self._ends_before, not self._ends_before
        if is_request and link.ends_before and link.ends_before in data:
            link.server.write(data.partition(link.ends_before)[0])
            link.silent = True
        elif not is_request and link.loses_reply:
            self.replies_dropped += 1
            link.silent = True
            link.cut()
        return b"" if link.silent else data

    async def _deliver(self, link, on_the_wire, destination):
        while parcel := await on_the_wire.get():
            arrival, data = parcel
            if (wait := arrival - self._loop.time()) > 0:
                await asyncio.sleep(wait)
            if not link.silent and not destination.is_closing():
                self.bytes_passed += len(data)
                destination.write(data)
                with suppress(OSError):
                    await destination.drain()
        if not link.silent:
            destination.close()

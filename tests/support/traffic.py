"""Measures what passes between a process and its store."""

from msgspec import msgpack


class Traffic:
    """Counts the exchanges made with a store from now on, and about how many bytes they send and receive."""

    def __init__(self, store):
        self.reset()
        store.interceptor = self._carry

    def reset(self):
        self.exchanges = self.sent = self.received = 0

    def _carry(self, exchange, send):
        reply = send(exchange)
        self.exchanges += 1
        self.sent += len(msgpack.encode(exchange))
        self.received += len(msgpack.encode(reply))
        return reply

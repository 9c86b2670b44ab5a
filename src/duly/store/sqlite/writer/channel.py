"""This module sends exchanges and replies between a worker and its writer process, over a private socket pair.

They are pickled, and hold only duly's own structs.
"""

import pickle
import socket
from collections.abc import Sequence
from functools import partial
from struct import Struct
from types import GenericAlias
from typing import Any, Final

from msgspec import msgpack

READY: Final = b"+"
_LENGTH: Final = Struct(">Q")
_WORTH_PACKING: Final = 8


def send(channel: socket.socket, value: object) -> None:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    channel.sendall(_LENGTH.pack(len(data)) + data)


def receive(channel: socket.socket) -> Any:
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    return pickle.loads(_read(channel, length))


def packed(items: Sequence[Any], kind: type) -> Any:
    """Return what to send in place of `items`. A long list of one kind goes by msgspec, which is faster than pickle."""
    return _Packed(kind, items) if len(items) > _WORTH_PACKING and set(map(type, items)) == {kind} else items


class _Packed:
    """A list of structs that is pickled as MessagePack, and arrives as the list."""

    def __init__(self, kind: type, items: Sequence[Any]) -> None:
        self._decode = partial(msgpack.decode, type=GenericAlias(list, kind))
        self._data = msgpack.encode(items)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._decode, (self._data,)


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    missing = memoryview(data)
    while missing:
        if not (count := channel.recv_into(missing, 0, socket.MSG_WAITALL)):
            raise EOFError
        missing = missing[count:]
    return data

"""`Signal`, which sends a value to a waiting workflow, and the messages that a signal's keeper gets."""

from copy import copy
from typing import Any, Final, Generic, TypeVar

from msgspec import Raw, Struct, json

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.enqueue.pipeline import check_transaction
from duly.client.serialization.codec import ValueCodec
from duly.client.serialization.fingerprint import digest
from duly.features.workflow.addresses import Address
from duly.model.clock import SECOND
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.rows import AddressedMessage
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, write

T = TypeVar("T")

KIND: Final = "signal"
_LARGEST_VALUE: Final = 64 * 1024


class Sent(Struct, tag="sent", array_like=True):
    """The message that carries a signal. It is kept for `keep` microseconds if no wait takes it."""

    value: Raw
    keep: int
    id: str = ""  # made by the sender, like a job's; format 1 has none
    carry_over: bool = False
    once: str = ""  # a digest of the id that the caller gave, if any


class Answer(Struct, tag="answer", array_like=True):
    """The message that carries a signal for one wait only. It is dropped if that wait has ended."""

    address: Address
    value: Raw


class Returned(Struct, tag="returned", array_like=True):
    """The message that gives back a signal whose wait lost a race. It keeps its place among the others, by `id`."""

    value: Raw
    id: str
    expires: int


class Waiting(Struct, tag="waiting", array_like=True):
    """The message that a step waits for a signal, and times out at `until`."""

    address: Address
    until: int
    since: int = 0  # when the wait began; format 1 has none


class Withdrawn(Struct, tag="withdrawn", array_like=True):
    """The message that a step has stopped waiting."""

    address: Address


class Signal(Generic[T]):
    """A named kind of message for workflows. One that no wait has taken is kept for `keep`.

    A signal that an earlier run left untaken answers no later run, unless `carry_over` is set.
    """

    def __init__(self, core: Core, name: str, codec: ValueCodec, keep: Duration, carry_over: bool) -> None:
        self.name = name
        self.codec = codec
        self._core = core
        self._keep = keep
        self._carry_over = carry_over
        self._transaction: object = None

    def __repr__(self) -> str:
        return f"<duly.Signal {self.name}>"

    def send(self, key: str, value: T = None, *, id: str | None = None) -> None:  # type: ignore[assignment]
        """Send a value to the workflow that waits on this key. When this returns, the signal is stored.

        For as long as `keep`, a later signal with the same key and `id` is ignored.
        """
        self._core.client.run(self._send(key, value, id), self._transaction)

    async def asend(self, key: str, value: T = None, *, id: str | None = None) -> None:  # type: ignore[assignment]
        """`send`, for async code."""
        await self._core.client.arun(self._send(key, value, id), self._transaction)

    def within(self, transaction: object) -> "Signal[T]":
        """Send through the caller's connection, so that the signal counts only if the caller's rows commit."""
        check_transaction(self._core, transaction)
        signal = copy(self)
        signal._transaction = transaction
        return signal

    def keeper_key(self, key: object) -> str:
        """Return the key of the keeper for this signal and key. Keys are often private, so it holds only a digest."""
        if not isinstance(key, str) or not key:
            raise InvalidOption(f"the key of the signal {self.name} must be a string that is not empty.")
        return f"{KIND}:{digest(self.name, key.encode(errors='surrogatepass'))}"

    def dump(self, value: T) -> bytes:
        """Return a value as it is stored. Raises `InvalidValue`."""
        try:
            stored = self.codec.dump(value, self._core.max_size)
        except InvalidValue as error:
            raise InvalidValue(f"cannot send the signal {self.name}: {error}") from None
        if len(stored) > _LARGEST_VALUE:
            raise InvalidValue(f"cannot send the signal {self.name}: its value is over 64 KiB. Send an id instead.")
        return stored

    def _send(self, key: str, value: T, id: object) -> Procedure[Any]:
        if id is not None and not (isinstance(id, str) and id):
            raise InvalidOption(f"the id of the signal {self.name} must be a string that is not empty, or None.")
        keep = round(checks.duration("keep", self._keep) * SECOND)
        sent = Sent(Raw(self.dump(value)), keep, self._core.client.ids.next()[0], self._carry_over)
        if isinstance(id, str):
            sent.once = digest(self.name, id.encode(errors="surrogatepass"))
        change, ambient = message(self.keeper_key(key), sent), self._core.ports.ambient
        return ambient.send(change, self._transaction) if ambient else write(change)


def message(keeper: str, what: Sent | Answer | Returned | Waiting | Withdrawn | None, due: int = 0) -> Post:
    """Return the write that sends a message to a signal's keeper. None only wakes it, to time out a wait."""
    return Post(KIND, keeper, json.encode(what), due)


def is_unrepeatable(addressed: AddressedMessage) -> bool:
    """Whether delivering this message twice would do harm. For a signal's keeper, only a bare wake-up would not."""
    return addressed.kind == KIND and addressed.body != b"null"

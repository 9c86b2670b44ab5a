"""Signals. Each name and key has a keeper that pairs them with waits, oldest first, so each is taken once."""

from itertools import chain, islice
from typing import Any, Final, Generic, TypeVar

from msgspec import Raw, Struct, json

from duly.client import checks
from duly.client.checks import Duration
from duly.client.core import Core
from duly.client.enqueue.pipeline import check_transaction
from duly.client.extend.keepers import Turn
from duly.client.serialization.codec import ValueCodec
from duly.client.serialization.fingerprint import digest
from duly.features.workflow.history import Address, Outcome
from duly.features.workflow.mailbox import Mailbox
from duly.features.workflow.stopped_runs import stopped_among
from duly.model.clock import NEVER, SECOND, began_by
from duly.model.errors import InvalidOption, InvalidValue
from duly.model.rows import AddressedMessage
from duly.model.writes import Post
from duly.runtime.procedures import Procedure, write

T = TypeVar("T")

KIND: Final = "signal"
_LARGEST_VALUE: Final = 64 * 1024
_RUNS_PER_READ: Final = 200


class _Sent(Struct, tag="sent", array_like=True):
    value: Raw
    keep: int
    id: str = ""  # made by the sender, like a job's; format 1 has none
    carry_over: bool = False


class Waiting(Struct, tag="waiting", array_like=True):
    address: Address
    until: int
    since: int = 0  # when the keeper heard of it; format 1 has none


class Withdrawn(Struct, tag="withdrawn", array_like=True):
    address: Address


_decode: Final = json.Decoder(_Sent | Waiting | Withdrawn | None).decode
_decode_waits: Final = json.Decoder(list[Waiting]).decode


class Signal(Generic[T]):
    """A named kind of message for workflows. One that no wait has taken is kept for `keep`.

    A signal that an earlier run left untaken answers no later run, unless `carry_over` is set.
    """

    def __init__(
        self,
        core: Core,
        name: str,
        shape: ValueCodec,
        keep: Duration,
        carry_over: bool = False,
        transaction: object = None,
    ) -> None:
        self.name = name
        self.shape = shape
        self._core = core
        self._keep = keep
        self._carry_over = carry_over
        self._transaction = transaction

    def __repr__(self) -> str:
        return f"<duly.Signal {self.name}>"

    def send(self, key: str, value: T = None) -> None:  # type: ignore[assignment]
        """When this returns, the signal is stored."""
        self._core.client.run(self._send(key, value), self._transaction)

    async def asend(self, key: str, value: T = None) -> None:  # type: ignore[assignment]
        """`send`, for async code."""
        await self._core.client.arun(self._send(key, value), self._transaction)

    def within(self, transaction: object) -> "Signal[T]":
        """Send through the caller's connection, so that the signal counts only if the caller's rows commit."""
        check_transaction(self._core, transaction)
        return Signal(self._core, self.name, self.shape, self._keep, self._carry_over, transaction)

    def keeper_key(self, key: object) -> str:
        """Keys are often private, so only a digest is stored."""
        if not isinstance(key, str) or not key:
            raise InvalidOption(f"the key of the signal {self.name} must be a string that is not empty.")
        return f"{KIND}:{digest(self.name, key.encode(errors='surrogatepass'))}"

    def _send(self, key: str, value: T) -> Procedure[Any]:
        try:
            stored = self.shape.dump(value, self._core.max_size)
        except InvalidValue as error:
            raise InvalidValue(f"cannot send the signal {self.name}: {error}") from None
        if len(stored) > _LARGEST_VALUE:
            raise InvalidValue(f"cannot send the signal {self.name}: its value is over 64 KiB. Send an id instead.")
        keep = round(checks.duration("keep", self._keep) * SECOND)
        sent = _Sent(Raw(stored), keep, self._core.client.ids.next()[0], self._carry_over)
        change, ambient = message(self.keeper_key(key), sent), self._core.hooks.ambient
        return ambient.send(change, self._transaction) if ambient else write(change)


def message(keeper: str, what: _Sent | Waiting | Withdrawn | None, due: int = 0) -> Post:
    return Post(KIND, keeper, json.encode(what), due)


def is_unrepeatable(addressed: AddressedMessage) -> bool:
    """Only a signal keeper's messages to itself may come twice."""
    return addressed.kind == KIND and addressed.body != b"null"


def run_turn(turn: Turn) -> Procedure[None]:
    """The keeper of one name and key. Its state is the waits, and signals that no wait takes go to its `Mailbox`.

    Messages are taken in the order of their time, so a worker that comes late decides as a punctual one would have.
    But the wait of a stopped run takes no signal. It only stays until that run's keeper withdraws it.
    """
    waits = {wait.address: wait for wait in _decode_waits(turn.state or b"[]")}
    for wait in waits.values():
        if (since := began_by(wait.since, turn.now)) != wait.since and wait.until != NEVER:
            wait.since, wait.until = since, wait.until - wait.since + since
            turn.add(message(turn.key, None, wait.until))
    soonest = 0  # no wait times out before this
    events = [(each, _decode(each.body)) for each in turn.messages]
    mailbox = Mailbox(turn, page_size=sum(isinstance(event, Waiting) for _, event in events))
    yield from mailbox.load()

    arriving = [event.address for _, event in events if isinstance(event, Waiting)]
    stopped: dict[str, bool] = {}

    def is_stopped(run: str) -> Procedure[bool]:
        if run not in stopped:
            unknown = (address.flow for address in chain(waits, arriving) if address.flow not in stopped)
            runs = {run, *islice(unknown, _RUNS_PER_READ)}
            found = yield from stopped_among(runs)
            stopped.update({each: each in found for each in runs})
        return stopped[run]

    def end(address: Address, outcome: Outcome) -> None:
        waits.pop(address, None)
        mailbox.note_wait(address.flow, outcome.at)
        turn.writes += address.deliver(outcome)

    for each, event in events:
        at = each.due
        if soonest <= at:
            for wait in [wait for wait in waits.values() if wait.until <= at]:
                end(wait.address, Outcome("timeout", wait.until))
            soonest = min((wait.until for wait in waits.values()), default=NEVER)
        if isinstance(event, _Sent):
            for address in waits:
                if not (yield from is_stopped(address.flow)):
                    end(address, Outcome("done", at, result=event.value))
                    break
            else:
                id = event.id or f"{at:013x}{each.id:016x}"
                mailbox.keep(id, bytes(event.value), at + event.keep, event.carry_over)
        elif isinstance(event, Waiting):
            if (value := (yield from mailbox.take(event.address.flow, at, is_stopped))) is not None:
                end(event.address, Outcome("done", at, result=Raw(value)))
            else:
                waits[event.address], event.since, soonest = event, at, min(soonest, event.until)
                if event.until != NEVER:
                    turn.add(message(turn.key, None, event.until))
        elif event and event.address in waits:
            end(event.address, Outcome("cancelled", at))
    mailbox.save()
    turn.state = json.encode(list(waits.values())) if waits else b""

"""A procedure is logic that talks to the store without knowing how its requests get there.

It is a generator: it yields a `Request`, and is sent the `Answer` or thrown the store's error. So one body serves a
sync caller (`drive`), an async caller (`adrive`), a worker and the caller's own transaction. For example:

    def is_paused(key: str) -> Procedure[bool]:
        records = yield from read(RecordsByKey([key]))
        return bool(records)
"""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Sequence
from typing import Any, Final, NoReturn, TypeAlias, TypeVar

from msgspec import Struct

from duly.model.errors import StoreError
from duly.model.reads import Read
from duly.model.writes import Change, Refusal

T = TypeVar("T")


class Request(Struct, gc=False):
    """What a procedure asks of the store: changes, and then reads.

    Changes may name the same job or record; they then go in order, in separate exchanges. Each read is answered in
    full, whatever its size. The reads see the store at one instant, unless they alone exceed the budget of an exchange:
    then they are made in order, over several.

    `wake`, `prune`, `durable` and `announce` are as for an `Exchange`. A caller's transaction ignores `announce`.
    """

    changes: Sequence[Change] = ()
    reads: Sequence[Read] = ()
    wake: Sequence[str] = ()
    prune: int = 0
    durable: bool = False
    announce: Sequence[str] = ()


class Answer(Struct, gc=False):
    """The store's answer to a `Request`. `refusals` is keyed by the index of the change.

    `stamp` is what the last change wrote. If the request was sent `in_parts`, other changes may have written earlier
    stamps, and the reads may have been made some time later. No refusal is `busy`: such changes have been sent again.
    """

    now: int
    stamp: int
    refusals: dict[int, Refusal]
    reads: list[list[Any]]
    pruned: int = 0
    in_parts: bool = False


class Wait(Request, kw_only=True, gc=True):
    """A request for something other than the store. `adrive` awaits `begin()`, and `drive` skips it. See `wait`."""

    begin: Callable[[], Awaitable[Any]]


Procedure: TypeAlias = Generator[Request, Answer, T]

# These two answers tell `wait`, by their identity, which driver is running the procedure.
_SKIPPED: Final = Answer(0, 0, {}, [])
_AWAITED: Final = Answer(0, 0, {}, [])


def read(what: Read) -> Procedure[list[Any]]:
    """Make one read, and return its answer."""
    return (yield Request(reads=(what,))).reads[0]


def write(change: Change) -> Procedure[Refusal | None]:
    """Make one change. Return its refusal, or None if it was applied."""
    return (yield Request((change,))).refusals.get(0)


def wait(blocking: Callable[[], T], awaiting: Callable[[], Awaitable[T]]) -> Procedure[T]:
    """Wait for something other than the store: call `blocking` for a sync caller, or await `awaiting` for an async one.

    Do not use it on a worker's own thread.
    """
    results: list[T] = []
    errors: list[Exception] = []

    async def begin() -> None:
        try:
            results.append(await awaiting())
        except Exception as error:
            errors.append(error)

    if (yield Wait(begin=begin)) is not _AWAITED:
        return blocking()
    if errors:
        raise errors.pop()
    return results[0]


def off_loop(work: Callable[[], T]) -> Procedure[T]:
    """Do blocking work. For an async caller, it runs on a thread so that the event loop goes on."""
    return wait(work, lambda: sys.modules["asyncio"].to_thread(work))


def no_store(request: Request) -> NoReturn:
    """Refuse any request. Pass this as the `call` of a procedure that only waits."""
    raise AssertionError("this procedure was to ask nothing of the store")


def drive(procedure: Procedure[T], call: Callable[[Request], Answer]) -> T:
    """Run a procedure to its end, answering each request with `call`, and return its result."""
    try:
        request = next(procedure)
        while True:
            try:
                answer = call(request) if type(request) is Request else _SKIPPED
            except StoreError as error:
                request = procedure.throw(error)
            else:
                request = procedure.send(answer)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def adrive(procedure: Procedure[T], call: Callable[[Request], Awaitable[Answer]]) -> T:
    """Run a procedure as `drive` does, for an async caller."""
    try:
        request = next(procedure)
        while True:
            try:
                if type(request) is not Wait:
                    answer = await call(request)
                else:
                    await request.begin()
                    answer = _AWAITED
            except StoreError as error:
                request = procedure.throw(error)
            else:
                request = procedure.send(answer)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks instead of suspending, with no event loop, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("this coroutine was not to suspend")


def intercept(procedure: Procedure[T], ask: Callable[[Request], Procedure[Answer]]) -> Procedure[T]:
    """Run a procedure, with each of its requests made by `ask`."""
    try:
        request = next(procedure)
        while True:
            try:
                answer = yield from ask(request)
            except StoreError as error:
                request = procedure.throw(error)
            else:
                request = procedure.send(answer)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def together(procedures: Iterable[Procedure[T]]) -> Procedure[list[T]]:
    """Run procedures side by side, with one request for all of them in each round, and return their results."""
    running: list[tuple[int, Procedure[T], Any]] = [(index, each, None) for index, each in enumerate(procedures)]
    results: list[Any] = [None] * len(running)
    while True:
        asking = []
        for index, procedure, answer in running:
            try:
                asking.append((index, procedure, procedure.send(answer)))
            except StopIteration as end:
                results[index] = end.value
        if not asking:
            return results
        requests = [request for _, _, request in asking]
        combined = yield Request(
            [change for request in requests for change in request.changes],
            [what for request in requests for what in request.reads],
            [notification for request in requests for notification in request.wake],
            announce=[notification for request in requests for notification in request.announce],
        )
        running, changes, reads = [], 0, 0
        for index, procedure, request in asking:
            span = range(changes, changes := changes + len(request.changes))
            refusals = {each - span.start: combined.refusals[each] for each in span if each in combined.refusals}
            found = combined.reads[reads : (reads := reads + len(request.reads))]
            running.append(
                (index, procedure, Answer(combined.now, combined.stamp, refusals, found, 0, combined.in_parts))
            )

"""Logic that talks to the store without knowing how.

A procedure is a generator: it yields a `Request` and is sent the `Answer`, or thrown the store's error. So one body
serves a sync caller, an async caller, a worker and the caller's own transaction.
"""

import sys
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from typing import Any, Final, NoReturn, TypeAlias, TypeVar

from msgspec import Struct

from duly.model.errors import StoreError
from duly.model.reads import Read
from duly.model.writes import Change, Refusal

T = TypeVar("T")


class Request(Struct, gc=False):
    """Changes may name the same job or record; they then go in order, in separate exchanges. Reads follow them.

    Each read is answered in full, whatever its size. The reads see the store at one instant, unless they alone exceed
    the budget of an exchange: then they are made in order, over several.
    """

    changes: Sequence[Change] = ()
    reads: Sequence[Read] = ()
    wake: Sequence[str] = ()
    prune: int = 0
    durable: bool = False


class Answer(Struct, gc=False):
    """`stamp` is what the last change wrote. If the request went `in_parts`, other changes may have written earlier
    stamps, and the reads may have been made some time later.

    No refusal is `busy`: those have been sent again.
    """

    now: int
    stamp: int
    refusals: dict[int, Refusal]
    reads: list[list[Any]]
    pruned: int = 0
    in_parts: bool = False


class Wait(Request, kw_only=True, gc=True):
    """Asks nothing of the store. `adrive` awaits it and says so with its answer; `drive` passes it by."""

    begin: Callable[[], Awaitable[Any]]


Procedure: TypeAlias = Generator[Request, Answer, T]

_PASSED: Final = Answer(0, 0, {}, [])
_AWAITED: Final = Answer(0, 0, {}, [])


def read(what: Read) -> Procedure[list[Any]]:
    return (yield Request(reads=(what,))).reads[0]


def write(change: Change) -> Procedure[Refusal | None]:
    return (yield Request((change,))).refusals.get(0)


def wait(blocking: Callable[[], T], awaiting: Callable[[], Awaitable[T]]) -> Procedure[T]:
    """Wait for something other than the store, in the way that suits the caller. Not for a worker's own thread."""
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
    """Do work that blocks: on a thread, if the caller is async."""
    return wait(work, lambda: sys.modules["asyncio"].to_thread(work))


def no_store(request: Request) -> NoReturn:
    """The `call` with which to drive a procedure that only waits."""
    raise AssertionError("this procedure was to ask nothing of the store")


def drive(procedure: Procedure[T], call: Callable[[Request], Answer]) -> T:
    try:
        request = next(procedure)
        while True:
            try:
                answer = call(request) if type(request) is Request else _PASSED
            except StoreError as error:
                request = procedure.throw(error)
            else:
                request = procedure.send(answer)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def adrive(procedure: Procedure[T], call: Callable[[Request], Awaitable[Answer]]) -> T:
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


def together(procedures: Iterable[Procedure[T]]) -> Procedure[list[T]]:
    """Run procedures in step, with one request for all of them in each round."""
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
        whole = yield Request(
            [change for request in requests for change in request.changes],
            [what for request in requests for what in request.reads],
            [notification for request in requests for notification in request.wake],
        )
        running, changes, reads = [], 0, 0
        for index, procedure, request in asking:
            span = range(changes, changes := changes + len(request.changes))
            refusals = {each - span.start: whole.refusals[each] for each in span if each in whole.refusals}
            found = whole.reads[reads : (reads := reads + len(request.reads))]
            running.append((index, procedure, Answer(whole.now, whole.stamp, refusals, found, 0, whole.in_parts)))

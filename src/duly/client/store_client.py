"""The store client holds everything that ties an app to one store, so that a test can replace it whole."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from duly.client.jobs.results import ResultWatcher
from duly.client.tasks.current import current_job
from duly.client.working_directory import current_folder
from duly.model.clock import Clock, system_clock
from duly.model.errors import StoreError
from duly.model.ids import Ids
from duly.runtime.procedures import Answer, Procedure, Request, adrive, drive
from duly.runtime.threads import ForkAware
from duly.store.batching.large_values import LargeValueCache
from duly.store.batching.request_batcher import RequestBatcher
from duly.store.contract import Transaction
from duly.store.credentials import Credentials
from duly.store.transactions.caller_transaction import CallerTransaction
from duly.store.urls import open_store

T = TypeVar("T")


@dataclass
class StoreCallbacks:
    """What a store client asks of its app. A client that replaces another to the same store takes them over."""

    credentials: Credentials | None = None
    make_room: Callable[[], Procedure[bool]] | None = None
    """Frees memory in a full store, and says whether the refused write is worth another try."""


class StoreClient(ForkAware):
    """An app's access to its store. It runs procedures there, makes job ids, and watches for results.

    Making one opens no connection and starts no thread. Thread-safe.
    """

    def __init__(
        self, url: str, namespace: str, test_clock: Clock | None = None, callbacks: StoreCallbacks | None = None
    ) -> None:
        self.callbacks = callbacks or StoreCallbacks()
        self.url = url
        self.namespace = namespace
        self.folder = current_folder()
        """The directory from which relative paths in the URL start."""
        self.test_clock = test_clock
        self.clock = test_clock or system_clock
        self.large_values = LargeValueCache()
        self.store = open_store(url, namespace, self.callbacks.credentials)
        self.batcher = RequestBatcher(self.store, test_clock, self._is_in_job, self._make_room)
        self._room_batcher: RequestBatcher | None = None
        self.results = ResultWatcher(self.store, self.batcher)
        self.ids = Ids(self.clock)
        self.watch_forks()

    def __str__(self) -> str:
        """Show the store's address and the namespace, with no password."""
        return f"{self.store.description} (namespace {self.namespace})"

    def run(self, procedure: Procedure[T], transaction: object = None) -> T:
        """Run a procedure to its end: on the app's own connection, or else in the caller's `transaction`."""
        return drive(procedure, self._call if transaction is None else self._within(transaction).call)

    def arun(self, procedure: Procedure[T], transaction: object = None) -> Awaitable[T]:
        """`run`, for async code."""
        return adrive(procedure, self._acall if transaction is None else self._within(transaction).acall)

    def transaction_of(self, given: object) -> Transaction:
        """Adapt a user's connection or session to the store. Raises if the store cannot join it."""
        return self.store.within(given)

    def close(self) -> None:
        self.results.close()
        self.batcher.close()
        if self._room_batcher:
            self._room_batcher.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self.ids.reset()

    def _call(self, request: Request) -> Answer:
        if request.changes:
            return self.batcher.call(request)
        return drive(self.large_values.answer(request), self.batcher.call)

    def _acall(self, request: Request) -> Awaitable[Answer]:
        if request.changes:
            return self.batcher.acall(request)
        return adrive(self.large_values.answer(request), self.batcher.acall)

    def _is_in_job(self) -> bool:
        """Return whether the caller is a handler that is running a job of this store."""
        return getattr(current_job.get(None), "client", None) is self

    def _make_room(self) -> bool:
        """Try to free memory in a full store. Return whether a refused write is worth another try."""
        if self.callbacks.make_room and self.store.has_memory_limit:
            # This needs its own batcher: a refused exchange must stay its sender's last until it is sent again.
            self._room_batcher = self._room_batcher or RequestBatcher(self.store, self.test_clock)
            with suppress(StoreError):
                return drive(self.callbacks.make_room(), self._room_batcher.call)
        return False

    def _within(self, transaction: object) -> CallerTransaction:
        return CallerTransaction(self.transaction_of(transaction), self.test_clock)

"""Celery's result backend, on duly's store. Each result is a record under its task's id."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic
from typing import Any, Final

from celery import states
from celery.backends.base import KeyValueStoreBackend
from celery.exceptions import TimeoutError as CeleryTimeout
from kombu.exceptions import EncodeError
from kombu.utils.encoding import ensure_bytes

from duly.client.core import Core
from duly.contrib.celery.commit import load, open_commit, store
from duly.contrib.celery.control import key_for, unfinished_jobs
from duly.model.clock import NEVER, after
from duly.model.errors import StoreUnavailable
from duly.model.writes import Delete, Put
from duly.runtime.threads import Wakeup

_FIRST_PAUSE: Final = 0.002
_LONGEST_PAUSE: Final = 0.1
_PAUSE_PER_RESULT: Final = 0.00005  # so that a wait for a large group spends little of its time reading


class Backend(KeyValueStoreBackend):
    """The result backend of an app that names no other. Thread-safe."""

    supports_native_join = supports_autoexpire = supports_result_compression = supports_failure_expires = True
    task_keyprefix, group_keyprefix = "result:", "group:"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.thread_safe = True
        failure_expires = self.app.conf.get("result_failure_expires")
        self._failure_expires = self.expires if failure_expires is None else self.prepare_expires(failure_expires)

    @property
    def _core(self) -> Core:
        return self.app.duly.core  # type: ignore[no-any-return]

    def as_uri(self, include_password: bool = False) -> str:
        return self._core.client.store.description

    # What Celery's key-value backend is built on

    def get(self, key: bytes) -> bytes | None:
        return self.mget([key])[0]

    def mget(self, keys: list[bytes]) -> list[bytes | None]:
        names = [key_for(key) for key in keys]
        return list(map(load(self._core, names).get, names))

    def set(self, key: bytes, value: str | bytes) -> None:
        self._set_with_state(key, value, states.SUCCESS)

    def delete(self, key: bytes) -> None:
        store(self._core, Delete(key_for(key)))

    def _set_with_state(self, key: bytes, value: str | bytes, state: str) -> None:
        core, seconds = self._core, self._failure_expires if state == states.FAILURE else self.expires
        if len(stored := ensure_bytes(value)) > core.max_size:
            raise EncodeError(f"the result takes {len(stored):,} bytes, over the limit of {core.max_size:,}.")
        store(core, Put(key_for(key), stored, expires=after(float(seconds)) if seconds else NEVER))

    def _store_result(
        self, task_id: str, result: Any, state: str, traceback: Any = None, request: Any = None, **options: Any
    ) -> Any:
        commit = open_commit(self._core)
        if not (commit and commit.run.label == task_id and state == states.SUCCESS):
            return super()._store_result(task_id, result, state, traceback, request, **options)
        # Celery first reads the result, to keep a success from being overwritten. A success needs no such care.
        meta = self._get_result_meta(result, state, traceback, request) | {"task_id": task_id}
        self._set_with_state(self.get_key_for_task(task_id), self.encode(meta), state)
        return result

    # Waiting

    def wait_for_pending(self, result: Any, callback: Any = None, propagate: bool = True, **options: Any) -> Any:
        self._ensure_not_eager()
        for _, meta in self.get_many({result.id}, **options):
            result._maybe_set_cache(meta)
        if on_interval := options.get("on_interval"):
            on_interval()  # it raises the error of a task that came before, as Celery's Redis backend has it do
        return result.maybe_throw(propagate=propagate, callback=callback)

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = 0.5,
        on_message: Callable[[Any], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        **options: Any,
    ) -> Iterator[tuple[str, Any]]:
        """Yield each task's id and result as it becomes ready."""
        deadline = inf if timeout is None else monotonic() + timeout
        waiting: dict[str, bytes | None] = dict.fromkeys(task_ids)  # with each one's last state, as stored
        interval, reads, wakeup = interval or 0.5, 0, Wakeup()
        if commit := open_commit(self._core):
            commit.store_now()  # the awaited tasks may be among its writes
        while True:
            for id, meta in self._changes(waiting):
                if on_message:
                    on_message(meta)
                if meta["status"] in states.READY_STATES:
                    del waiting[id]
                    yield id, meta
            if not waiting or (reads := reads + 1) == max_iterations:
                return
            if monotonic() >= deadline:
                raise CeleryTimeout("The operation timed out.")
            if timeout is None and self._core.client.test_clock:
                raise CeleryTimeout("The task is not ready. Call jobs.drain() or jobs.advance(...) to run it.")
            if on_interval:
                on_interval()
            earliest = monotonic() + _PAUSE_PER_RESULT * (len(waiting) - 1)
            with self._watching(next(iter(waiting)), wakeup) as is_watching:
                # A task that has yet to be sent, such as the end of a chain, has no job that could wake the caller.
                pause = interval if is_watching else min(_FIRST_PAUSE * 1.5 ** min(reads, 20), _LONGEST_PAUSE, interval)
                wakeup.wait(min(pause, deadline - monotonic()))
            Wakeup().wait(min(earliest, deadline) - monotonic())

    def _changes(self, last: dict[str, bytes | None]) -> Collection[tuple[str, Any]]:
        """Return the results that differ from the `last` that were seen, and update that. An outage changes none."""
        try:
            found = dict(zip(last, self.mget([self.get_key_for_task(id) for id in last]), strict=True))
        except StoreUnavailable:
            return ()
        changed = {id: stored for id, stored in found.items() if stored and stored != last[id]}
        last |= changed
        return [(id, self.decode_result(stored)) for id, stored in changed.items()]

    @contextmanager
    def _watching(self, task_id: str, wakeup: Wakeup) -> Iterator[bool]:
        """Have `wakeup` set when a task's job ends. Yield whether there is such a job."""
        client, jobs = self._core.client, []
        with suppress(StoreUnavailable):
            jobs = client.run(unfinished_jobs(task_id))

        def waiter(lookup: object) -> None:
            wakeup.set()

        for job in jobs:
            client.results.add(job, waiter)
        try:
            yield bool(jobs)
        finally:
            for job in jobs:
                client.results.discard(job, waiter)

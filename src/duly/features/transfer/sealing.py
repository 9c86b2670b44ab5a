"""The seal: a record that keeps workers off a store during a transfer, holds its progress, and stops a second one."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct, json
from msgspec.structs import replace

from duly.client.store_client import StoreClient
from duly.features.transfer.outcome import Moved, TransferError
from duly.features.transfer.snapshot import refuse_workers
from duly.model.reads import RecordsByKey, RecordsByPrefix
from duly.model.writes import ABSENT, Delete, Insert, Put, Write
from duly.runtime.procedures import Request, read
from duly.worker.leases import LEASE_KEY
from duly.worker.maintenance.seal import SEAL_KEY

Phase: TypeAlias = Literal[
    # Of a source:
    "copying",  # it has everything
    "emptying",  # the target has everything
    "emptied",
    # Of a target:
    "filling",
    "undoing",  # what it has is being discarded
    "full",  # it has everything, and the source may not
]


class SealState(Struct):
    """The stored progress of a transfer, at one of its ends."""

    token: str  # a file's checksum, or a random value that both ends of a move share
    phase: Phase
    notice: str  # what to tell anyone who finds the store sealed
    moved: Moved
    unfinished: int = 0  # how many of the jobs in `moved` are unfinished
    last_message: int = 0  # the highest message id that was copied
    finished: bool = False  # every finished job moves too


class Taken(TransferError):
    """The target already has a job with the id of one that is being imported."""

    def __init__(self, client: StoreClient, id: str) -> None:
        super().__init__(
            f"{client} already has the job {id}, and may have run it. Use an empty store or namespace, or discard "
            "what this one has with --replace."
        )
        self.id = id


class Seal:
    """A store's seal, as this process last read or wrote it. `found` is None if the store is not sealed.

    Every write is guarded by the seal's stamp, so it fails if another transfer has taken over.
    """

    def __init__(self, client: StoreClient) -> None:
        self.client = client
        records = client.run(read(RecordsByKey([SEAL_KEY])))
        self.found = json.decode(records[0].value, type=SealState) if records else None
        self._stamp = records[0].stamp if records else ABSENT

    @property
    def state(self) -> SealState:
        assert self.found is not None
        return self.found

    def set(self, state: SealState, writes: Sequence[Write] = ()) -> None:
        """Store a new state, together with `writes`. Raise afterwards if a worker has started meanwhile."""
        workers = self._commit(Put(SEAL_KEY, json.encode(state), self._stamp), writes)
        self.found = state
        if workers:
            refuse_workers(self.client)

    def update(self, writes: Sequence[Write] = (), **fields: Any) -> None:
        self.set(replace(self.state, **fields), writes)

    def lift(self, writes: Sequence[Write] = ()) -> None:
        self._commit(Delete(SEAL_KEY, self._stamp), writes)
        self.found, self._stamp = None, ABSENT

    def sealed_error(self) -> TransferError:
        return TransferError(f"{self.client} is sealed: {self.state.notice}")

    def _commit(self, guard: Write, writes: Sequence[Write]) -> bool:
        """Commit one change, and return whether any worker has a lease."""
        change = (guard, *writes)
        answer = self.client.batcher.call(Request([change], [RecordsByPrefix(LEASE_KEY, 1)]))
        if refusal := answer.refusals.get(0):
            if refusal.write == 0:
                raise TransferError(f"another export or import has taken over {self.client}. Let it finish.")
            if isinstance(job := change[refusal.write], Insert):
                raise Taken(self.client, job.id)
            raise TransferError(f"{self.client} is being changed by something else. Stop that, and run this again.")
        self._stamp = answer.stamp
        return bool(answer.reads[0])

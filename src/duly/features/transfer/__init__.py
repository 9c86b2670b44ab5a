"""Moves everything unfinished from one store to another, directly or through a file.

Jobs, records and messages are copied as they are, so every feature's state moves with them. A *seal* record keeps
workers off a store meanwhile and holds the progress, so the same call finishes a transfer that was cut short.

Read `sealing.py` first, then `direct.py`, which uses all the steps.

- `scanner.py` reads a store, and `snapshot.py` checks that it did not change meanwhile.
- `loader.py` fills the target, and `deletion.py` empties a store.
- `export_file.py` and `export_entries.py` are the file's format.
"""

from contextlib import closing
from tempfile import TemporaryFile
from typing import IO, Final

from duly.client.core import Core
from duly.client.jobs.audit import audit_writes
from duly.client.store_client import StoreClient
from duly.features.audit.recorder import Recorder
from duly.features.transfer import direct, export_file, loader
from duly.features.transfer.export_entries import FORMAT, Header
from duly.features.transfer.outcome import Moved, Progress, TransferError, silently
from duly.features.transfer.sealing import Seal, Taken
from duly.features.transfer.snapshot import Snapshot
from duly.model.clock import to_datetime
from duly.model.reads import RecordsByKey
from duly.model.writes import Put
from duly.runtime.procedures import read, write

__all__ = ["Moved", "Transfer", "TransferError"]

_RECEIPT: Final = "transfer:imported:"
_NOTICE: Final = (
    "an import is under way, or was cut short. Run the same `duly import` again to finish it, or `duly unseal` to "
    "undo it."
)


class Transfer:
    """`app.transfer`, which moves, exports and imports a store's contents.

    No worker may run on either store, and the target must be empty. `replace` first deletes the target's jobs and their
    state. A done or cancelled job goes along if something that moves names it, or with `finished`.
    """

    def __init__(self, core: Core) -> None:
        self._core = core

    def move(
        self,
        url: str,
        namespace: str | None = None,
        *,
        finished: bool = False,
        replace: bool = False,
        copy: bool = False,
        progress: Progress = silently,
    ) -> Moved:
        """Move to the store at `url`, in the same namespace unless one is given. Call it again if it is cut short.

        Once the target has everything, it is deleted here; with `copy`, it stays.
        """
        core, client = self._core, self._core.client
        namespace = client.namespace if namespace is None else namespace
        with closing(StoreClient(url, namespace, client.test_clock)) as other:
            target = Core(other, core.lease, core.keep, core.max_size)
            Recorder(target, always=False)
            return direct.DirectTransfer(core, target, progress).run(finished, replace, copy)

    def dump(self, file: IO[bytes], *, finished: bool = False, progress: Progress = silently) -> Moved:
        """Write a copy as JSON Lines. If this raises, what it has written is no file that `load` accepts."""
        core, client = self._core, self._core.client
        if (seal := Seal(client)).found:
            raise seal.sealed_error()
        snapshot = Snapshot(core, finished)
        writer = export_file.Writer(file, Header(FORMAT, to_datetime(client.clock()), str(client), snapshot.jobs))
        with progress("Exporting", snapshot.jobs) as advance:
            for items in snapshot.items():
                advance(writer.write(items))
        with progress("Checking", None):
            snapshot.confirm()
        if record := audit_writes(core, "store.exported", {"jobs": writer.moved.jobs}):
            client.run(write(record))
        writer.end()
        return writer.moved

    def load(
        self,
        file: IO[bytes],
        name: str = "the file",
        *,
        encoding: str | None = None,
        replace: bool = False,
        progress: Progress = silently,
    ) -> Moved:
        """Store what `dump` wrote, once all of it has been checked. Call it again if it is cut short."""
        with TemporaryFile() as scratch:
            reader = export_file.Reader(file, name, encoding, scratch)
            with progress("Checking", reader.header.jobs) as advance:
                reader.check(advance)
            return self._store(reader, replace, progress)

    def unseal(self) -> bool:
        """Give up a transfer that was cut short, and delete what it had imported here. False if there was none."""
        return direct.unseal(self._core)

    def _store(self, reader: export_file.Reader, discard: bool, progress: Progress) -> Moved:
        """Import a checked file, unless its receipt shows that it has been imported before."""
        client, receipt = self._core.client, _RECEIPT + reader.checksum
        # Read before the receipt, so that an import which finishes between the two reads refuses this one's writes.
        seal = Seal(client)
        under_way = seal.found is not None and seal.found.token == reader.checksum
        if not (discard or under_way) and client.run(read(RecordsByKey([receipt]))):
            return Moved(already=True)
        loader.prepare(seal, reader.checksum, _NOTICE, resume=True, discard=discard)
        try:
            with progress("Importing", reader.header.jobs) as advance:
                loader.fill(seal, reader.items(), advance)
        except Taken:
            loader.give_up(seal)
            raise
        moved = seal.state.moved
        details = {"jobs": moved.jobs, "source": reader.header.source, "sha256": reader.checksum, "replace": discard}
        seal.lift([Put(receipt, b""), *audit_writes(self._core, "store.imported", details)])
        return moved

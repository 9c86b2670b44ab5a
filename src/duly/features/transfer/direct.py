"""Moves a store's contents straight into another. At no moment may workers start on both.

Both are sealed. The target is filled, the source is confirmed unchanged and then emptied, and the seals are lifted.
Each step is recorded in the seals, so the same call finishes a move that was cut short anywhere.
"""

import os
from contextlib import suppress

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.jobs.audit import audit_writes
from duly.client.jobs.control import find_job
from duly.client.store_client import StoreClient
from duly.features.transfer import deletion, loader, scanner
from duly.features.transfer.outcome import Moved, Progress, TransferError
from duly.features.transfer.sealing import Seal, SealState, Taken
from duly.features.transfer.snapshot import Snapshot, refuse_workers
from duly.model.errors import DulyError


class DirectTransfer:
    """One move from store to store, which may be the continuation of one that was cut short."""

    def __init__(self, source: Core, target: Core, progress: Progress) -> None:
        self._cores = source, target
        self._progress = progress
        self._source = Seal(source.client)
        self._target_client: StoreClient = target.client
        self._route = f"from {source.client} to {target.client}"

    def run(self, finished: bool, discard: bool, copy: bool) -> Moved:
        """Do whichever steps the two seals show to be left."""
        source = self._source
        if source.found and source.found.phase not in ("copying", "emptying", "emptied"):
            raise source.sealed_error()
        if source.found is None and not next(scanner.everything(source.client, False, finished), None):
            return Moved()
        if source.found is None or source.found.phase == "copying":
            target = self._copy(finished, discard)
        else:
            target, copy = Seal(self._target_client), False
        target_is_ours = target.found is not None and target.found.token == source.state.token
        if source.state.phase != "emptied":
            if not target_is_ours or target.state.phase != "full":
                raise source.sealed_error()
            if not copy:
                self._empty(target.state)
        moved = target.state.moved if target_is_ours else source.state.moved
        details = {"jobs": moved.jobs, "source": str(source.client), "target": str(target.client)}
        if target_is_ours:
            source_core, target_core = self._cores
            target.lift(
                audit_writes(target_core, "store.imported", details)
                or audit_writes(source_core, "store.imported", details)
            )
        source.lift(audit_writes(self._cores[0], "store.exported", details))
        return replace(moved, left=0 if copy else scanner.count_jobs(source.client))

    def _copy(self, finished: bool, discard: bool) -> Seal:
        """Seal both stores and fill the target. Return the target's seal."""
        source = self._source
        refuse_workers(source.client)
        token = source.found.token if source.found else os.urandom(12).hex()
        notice = (
            f"a move {self._route} is under way, or was cut short. Run the same `duly export --to` again to finish it, "
            "or `duly unseal` to give it up."
        )
        try:
            source.set(SealState(token, "copying", notice, Moved(), finished=finished))
            target = Seal(self._target_client)
            if target.found and (target.found.token, target.found.phase) == (token, "copying"):
                raise TransferError(f"{source.client} and {target.client} are the same store.")
            snapshot = Snapshot(self._cores[0], finished)
            loader.prepare(target, token, notice, resume=False, discard=discard)
            self._fill(target, snapshot)
        except DulyError as error:
            with suppress(DulyError):
                source.lift()
                error.add_note("Nothing was moved: the source is as it was.")
            raise
        target.update(phase="full", last_message=snapshot.last_message)
        return target

    def _fill(self, target: Seal, snapshot: Snapshot) -> None:
        try:
            with self._progress("Copying", snapshot.jobs) as advance:
                loader.fill(target, snapshot.items(), advance)
            with self._progress("Checking", None):
                snapshot.confirm()
        except TransferError as error:
            loader.give_up(target)
            if isinstance(error, Taken) and target.found is None and not target.client.run(find_job(error.id)):
                raise snapshot.changed() from None  # the job had moved between lanes, and was read twice
            raise

    def _empty(self, full: SealState) -> None:
        """Delete what was copied from the source. `full` is the state of the target's seal."""
        source = self._source
        notice = f"its jobs have been moved, {self._route}. Run the same `duly export --to` again to finish that."
        source.update(phase="emptying", notice=notice, moved=full.moved, last_message=full.last_message)
        with self._progress("Emptying the source", full.moved.jobs) as advance:
            deletion.erase_copied(source, self._target_client, advance)
        source.update(phase="emptied")


def unseal(core: Core) -> bool:
    """Give up a transfer, and discard a partial import. False if the store is not sealed."""
    seal = Seal(core.client)
    if seal.found is None:
        return False
    if seal.found.phase == "emptying":
        raise seal.sealed_error()
    if seal.found.phase in ("filling", "undoing"):
        loader.undo(seal)
    seal.lift(audit_writes(core, "store.unsealed", {}))
    return True

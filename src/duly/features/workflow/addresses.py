"""An address says where a job must report its outcome. A job's notes list those of the steps that wait for it."""

from typing import Final, NamedTuple

from msgspec import json

from duly.features.workflow.history import Outcome
from duly.features.workflow.names import FAILED_STEP_NOTE, KEEPER_PREFIX, OUTCOME_MESSAGE, PARENT_NOTE, STEP_NOTE
from duly.model.notes import Notes
from duly.model.writes import Post, Put, Write

LARGEST_IN_MESSAGE: Final = 1024
"""The size in bytes up to which an outcome is also sent in the message that announces it."""


class Address(NamedTuple):
    """The place for one step's outcome: the record `key`, and the keeper (of `kind`) of the run whose id is `flow`."""

    kind: str
    flow: str
    key: str

    def deliver(self, outcome: Outcome) -> list[Write]:
        """Return the writes that store an outcome and tell the keeper.

        A small result goes in the message too, which saves the keeper a read. Other outcomes do not, since they can
        change.
        """
        stored = json.encode(outcome)
        copy = stored if outcome.state == "done" and len(stored) <= LARGEST_IN_MESSAGE else b""
        return [Put(self.key, stored), self.message(b"%b%b %b" % (OUTCOME_MESSAGE, self.key.encode(), copy))]

    def message(self, body: bytes) -> Post:
        """Return the write that sends `body` to the run's keeper."""
        return Post(self.kind, KEEPER_PREFIX + self.flow, body)

    @property
    def is_undo(self) -> bool:
        return self.key.endswith("u")


def addresses_in(notes: Notes, feature: str) -> list[Address]:
    """Return the addresses that a job's notes list under `STEP_NOTE` or `FAILED_STEP_NOTE`."""
    return [Address(*fields) for fields in notes.features.get(feature, ())]


def set_addresses(notes: Notes, feature: str, addresses: list[Address]) -> None:
    """Replace one list of addresses.

    The notes get a new dict, because a worker's plan shares the old one with its run.
    """
    notes.features = notes.features.copy()
    notes.features.pop(feature, None)
    if addresses:
        notes.features[feature] = list(dict.fromkeys(addresses))


def is_only_for(run: str, notes: Notes) -> bool:
    """Whether this run made the job, and no other run waits for it or has failed on it."""
    addresses = addresses_in(notes, STEP_NOTE) + addresses_in(notes, FAILED_STEP_NOTE)
    return notes.features.get(PARENT_NOTE) == run and all(address.flow == run for address in addresses)

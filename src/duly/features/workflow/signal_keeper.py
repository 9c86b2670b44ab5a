"""The keeper of one signal name and key. It pairs signals with waits, oldest first, so each signal is taken once."""

from itertools import chain, islice
from typing import Final

from msgspec import json

from duly.client.extend.keepers import Turn
from duly.features.unique import keys as unique
from duly.features.workflow.addresses import Address, addresses_in
from duly.features.workflow.history import History, Outcome
from duly.features.workflow.mailbox import Mailbox, sort_id
from duly.features.workflow.names import STEP_NOTE
from duly.features.workflow.signals import Answer, Returned, Sent, Waiting, Withdrawn, message
from duly.model.clock import NEVER, began_by
from duly.model.notes import decode_notes
from duly.model.reads import JobsById, RecordsByKey
from duly.runtime.procedures import Procedure, Request

_RUNS_PER_READ: Final = 200
_decode: Final = json.Decoder(Sent | Answer | Returned | Waiting | Withdrawn | None).decode
_decode_waits: Final = json.Decoder(list[Waiting]).decode


def run_turn(turn: Turn) -> Procedure[None]:
    """Take one turn. The keeper's state is the open waits, and signals that no wait takes go to its `Mailbox`.

    Messages are handled in the order of their times, so a worker that comes late decides as a punctual one would have.
    The wait of a stopped run takes no signal. It only stays until that run's keeper withdraws it.
    """
    waits = {wait.address: wait for wait in _decode_waits(turn.state or b"[]")}
    for wait in waits.values():
        if _restart_after_set_back(wait, turn.now):
            turn.add(message(turn.key, None, wait.until))
    soonest = 0  # no wait times out before this
    events = [(each, _decode(each.body)) for each in turn.messages]
    mailbox = Mailbox(turn, page_size=sum(isinstance(event, Waiting | Returned) for _, event in events))
    yield from mailbox.load(event.once for _, event in events if isinstance(event, Sent) and event.once)

    arriving = [event.address for _, event in events if isinstance(event, Waiting)]
    stopped: dict[str, bool] = {}

    def is_stopped(run: str) -> Procedure[bool]:
        if run not in stopped:
            unknown = (address.flow for address in chain(waits, arriving) if address.flow not in stopped)
            runs = {run, *islice(unknown, _RUNS_PER_READ)}
            found = yield from _stopped_among(runs)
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
        if isinstance(event, Sent):
            id, expires = sort_id(event.id or f"{at:013x}{each.id:016x}", event.carry_over), at + event.keep
            if event.once and mailbox.is_repeat(event.once, expires):
                continue
            for address in waits:
                if not (yield from is_stopped(address.flow)):
                    end(address, Outcome("done", at, result=event.value, signal=(id, expires)))
                    break
            else:
                mailbox.keep(id, bytes(event.value), expires)
        elif isinstance(event, Answer):
            if event.address in waits and not (yield from is_stopped(event.address.flow)):
                # It expires at once, so that if its wait loses a race and gives it back, no other wait takes it.
                end(event.address, Outcome("done", at, result=event.value, signal=(sort_id(f"{each.id:x}"), at)))
        elif isinstance(event, Returned):
            mailbox.keep(event.id, bytes(event.value), event.expires)
            for address in waits:
                if taken := (yield from mailbox.take(address.flow, at, is_stopped)):
                    end(address, taken)
                    break
        elif isinstance(event, Waiting):
            if taken := (yield from mailbox.take(event.address.flow, at, is_stopped)):
                end(event.address, taken)
            else:
                _restart_after_set_back(event, turn.now)
                waits[event.address], soonest = event, min(soonest, event.until)
                if event.until != NEVER:
                    turn.add(message(turn.key, None, event.until))
        elif event and event.address in waits:
            end(event.address, Outcome("cancelled", at))
    mailbox.save()
    turn.state = json.encode(list(waits.values())) if waits else b""


def _restart_after_set_back(wait: Waiting, now: int) -> bool:
    """Restart a wait's timeout if the clock has been set back to before the wait began. Return True if restarted."""
    if wait.until == NEVER or began_by(wait.since, now) == wait.since:
        return False
    wait.since, wait.until = now, now + wait.until - wait.since
    return True


def _stopped_among(runs: set[str]) -> Procedure[set[str]]:
    """Return those of these runs that were ended from outside, or that a stopped parent is about to cancel."""
    if not runs:
        return set()
    by_key = {History(run).stop_key: run for run in runs}
    records, jobs = (yield Request(reads=(RecordsByKey(list(by_key)), JobsById(list(runs))))).reads
    parents = {}
    for job in jobs:
        notes = decode_notes(job.notes)
        addresses = addresses_in(notes, STEP_NOTE)
        # An undo outlasts its parent's cancel, and so may a run with a key, since others can need it.
        if len(addresses) == 1 and not addresses[0].is_undo and unique.FEATURE not in notes.features:
            parents[job.id] = addresses[0].flow
    above = yield from _stopped_among(set(parents.values()))
    return {by_key[record.key] for record in records} | {run for run, parent in parents.items() if parent in above}

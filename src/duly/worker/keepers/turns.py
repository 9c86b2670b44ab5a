"""Gives claimed keepers their turns."""

from collections import deque
from typing import Final

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import ALREADY_REPORTED, log
from duly.client.extend.keepers import Turn
from duly.client.extend.plan import Cause
from duly.model.reads import Messages
from duly.model.rows import Inbox, Record
from duly.model.writes import Check, Refusal, Write
from duly.runtime.procedures import Procedure, Request, read, write
from duly.runtime.user_code_threads import UserCodeThreads
from duly.worker.completion.reporter import JobReporter
from duly.worker.keepers.inline.turns import InlineTurns, name_of
from duly.worker.keepers.slow_code import SlowCodeMonitor
from duly.worker.leases import WorkerInfo
from duly.worker.mode import EngineMode
from duly.worker.permits.handoff import PermitHandoff

_KEEPERS_PER_CLAIM: Final = 1000
_MOST_TRIES: Final = 20
_TRIES_SIDE_BY_SIDE: Final = 2
_OUTCOMES: Final[dict[str, Cause]] = {"job.done": "done", "job.dead": "dead", "job.cancelled": "cancel"}


class KeeperRunner:
    def __init__(
        self, core: Core, reporter: JobReporter, handoff: PermitHandoff, mode: EngineMode, worker: WorkerInfo
    ) -> None:
        self._runner = SlowCodeMonitor(core, worker).run if mode.slow_code_monitor else None
        self._core = core
        self._reporter = reporter
        self._committing = False
        self._aside = UserCodeThreads()
        self._next: dict[str, tuple[Inbox, int] | None] = {}  # for each keeper whose turn is under way
        self._contending: dict[str, deque[Procedure[None]]] = {}
        self.inline = InlineTurns(core, handoff, self._report, self._next, mode.read_ahead, self._runner)

    @property
    def room(self) -> int:
        """How many keepers to claim. None beside a commit: fewer and fuller turns cost less than overlapping ones."""
        committing, self._committing = self._committing, False
        return 0 if committing else _KEEPERS_PER_CLAIM

    def take(self, inbox: Inbox, now: int, keepers_claimed: int) -> Procedure[None]:
        """A keeper that is claimed again while its last turn is still under way has its next one after that.

        `crowd` is how many were claimed together.
        """
        key = inbox.record.key
        under_way, self._next[key] = key in self._next, (inbox, now)
        if not under_way:
            while claimed := self._next[key]:
                self._next[key] = None
                yield from self._take(*claimed, keepers_claimed, [])
            del self._next[key]

    def _take(
        self, inbox: Inbox, now: int, keepers_claimed: int, refused: list[tuple[Write, Refusal]]
    ) -> Procedure[None]:
        """A keeper that fails stays claimed for a few seconds; then its messages are delivered again."""
        while len(refused) < _MOST_TRIES:
            turn = Turn(
                inbox,
                now,
                refused,
                self._aside,
                keepers_claimed=max(keepers_claimed, len(self._next)),
                runner=self._runner,
            )
            try:
                yield from self._core.hooks.keepers[inbox.kind](turn)
            except BaseException as error:
                if isinstance(error, GeneratorExit) or (
                    self._core.client.test_clock and type(error) is KeyboardInterrupt
                ):
                    raise  # the worker has ended, or someone is stopping a test
                # If its claim has lapsed, it has read what later turns wrote, which need not fit its own state.
                if not (yield from write(Check(inbox.record.key, inbox.record.stamp))):
                    log.error("a keeper of the kind %s raised %s, and will be tried again", inbox.kind, locate(error))
                return
            if turn.is_postponed:
                return
            change, self._committing = turn.change(), True
            refusal = yield from self.inline.commit(turn, change)
            while turn.ran_user_code and refusal and (record := (yield from _only_claimed(inbox, refusal))):
                inbox = replace(inbox, record=record)
                change = (replace(change[0], expect=record.stamp), *change[1:])
                refusal = yield from self.inline.commit(turn, change)
            if refusal is None:
                self._report(turn)
                return
            if refusal.write == 0:  # its claim lapsed, and another worker has it
                alone = turn.outlasts_claim and turn.writes
                if alone and not (yield Request([tuple(turn.writes)], wake=turn.wake)).refusals:
                    self._report(turn)
                return
            refused.append((change[refusal.write], refusal))
            if len(refused) == _TRIES_SIDE_BY_SIDE:
                yield from self._one_at_a_time(
                    name_of(change[refusal.write]), self._take(inbox, now, keepers_claimed, refused)
                )
                return

    def _one_at_a_time(self, name: str, tries: Procedure[None]) -> Procedure[None]:
        """Run a turn's further tries after those of other turns that were refused for the same job or record.

        Hundreds of workflows may want to write to one shared job. Side by side, only one would succeed in each round.
        """
        if name in self._contending:
            return self._contending[name].append(tries)
        waiting = self._contending[name] = deque([tries])
        while waiting:
            yield from waiting.popleft()
        del self._contending[name]
        return None

    def _report(self, turn: Turn) -> None:
        for action in turn.afterwards:
            action()
        for name, data in turn.events:
            if cause := _OUTCOMES.get(name):
                self._reporter.count(data["queue"], data["task"], cause)
            if name == "job.dead":
                extra = {ALREADY_REPORTED: data["reason"] in ("FAILED", "ABORTED")}
                log.error("job %s of %s is dead: %s", data["id"], data["task"], data["reason"], extra=extra)
            self._reporter.emit(name, **data)


def _only_claimed(inbox: Inbox, refusal: Refusal) -> Procedure[Record | None]:
    """The keeper's record, if a turn was refused only because another worker has claimed it and committed nothing."""
    record, first = refusal.record, inbox.messages[:1]
    if refusal.write or record is None or record.value != inbox.record.value or not first:
        return None
    messages = yield from read(Messages(1, (record.key, first[0].due, first[0].id - 1)))
    return record if [(each.key, each.id) for each in messages] == [(record.key, first[0].id)] else None

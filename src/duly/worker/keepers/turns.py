"""Runs the turns of the keepers that a worker has claimed. `client/extend/keepers.py` says what a keeper is."""

from collections import deque
from collections.abc import Callable
from typing import Final, TypeAlias

from msgspec.structs import replace

from duly.client.core import Core
from duly.client.error_text import locate
from duly.client.extend.events import ALREADY_REPORTED, log
from duly.client.extend.keepers import CodeRunner, Turn
from duly.client.extend.plan import Cause
from duly.model.reads import Messages
from duly.model.rows import Inbox, Record
from duly.model.writes import Change, Check, Insert, Move, Refusal, Remove, Write
from duly.runtime.procedures import Procedure, Request, read, write
from duly.runtime.user_code_threads import UserCodeThreads
from duly.worker.completion.reporter import JobReporter

_KEEPERS_PER_CLAIM: Final = 1000
_MOST_TRIES: Final = 20
_TRIES_SIDE_BY_SIDE: Final = 2
_OUTCOMES: Final[dict[str, Cause]] = {"job.done": "done", "job.dead": "dead", "job.cancelled": "cancel"}

TurnCommit: TypeAlias = Callable[[Turn, Change], Procedure[Refusal | None]]
"""Sends the change that a turn has made, and returns its refusal, if any."""


class KeeperRunner:
    """Calls each claimed keeper's function, commits what it leaves, and tries again if the commit is refused.

    Only the worker's thread may use it.
    """

    def __init__(self, core: Core, reporter: JobReporter, code_runner: CodeRunner | None, commit: TurnCommit) -> None:
        self.code_runner = code_runner
        self.claimed: dict[str, tuple[Inbox, int] | None] = {}
        """The keys of keepers whose turns are under way, each with any further claim that has come since."""
        self._core = core
        self._reporter = reporter
        self._commit = commit
        self._is_committing = False
        self._user_code = UserCodeThreads()
        self._contending: dict[str, deque[Procedure[None]]] = {}

    def next_claim_size(self) -> int:
        """Return how many keepers the next claim asks for. That is 0 just after a turn, as fuller turns cost less."""
        was_committing, self._is_committing = self._is_committing, False
        return 0 if was_committing else _KEEPERS_PER_CLAIM

    def run(self, inbox: Inbox, now: int, keepers_claimed: int) -> Procedure[None]:
        """Give a claimed keeper its turn, after any turn of it that is still under way here.

        `keepers_claimed` is how many keepers were claimed together.
        """
        key = inbox.record.key
        is_under_way, self.claimed[key] = key in self.claimed, (inbox, now)
        if not is_under_way:
            while claim := self.claimed[key]:
                self.claimed[key] = None
                yield from self._run_turn(*claim, keepers_claimed, [])
            del self.claimed[key]

    def _run_turn(
        self, inbox: Inbox, now: int, keepers_claimed: int, refused: list[tuple[Write, Refusal]]
    ) -> Procedure[None]:
        """Run and commit a turn. After a failure, the claim lapses in a few seconds and the messages come again."""
        while len(refused) < _MOST_TRIES:
            in_hand = max(keepers_claimed, len(self.claimed))
            turn = Turn(inbox, now, refused, self._user_code, keepers_claimed=in_hand, runner=self.code_runner)
            try:
                yield from self._core.hooks.keepers[inbox.kind](turn)
            except BaseException as error:
                is_test_interrupted = self._core.client.test_clock and type(error) is KeyboardInterrupt
                if isinstance(error, GeneratorExit) or is_test_interrupted:
                    raise
                # Log it only if the claim still holds. Otherwise the keeper may just have read a later turn's writes.
                if not (yield from write(Check(inbox.record.key, inbox.record.stamp))):
                    log.error("a keeper of the kind %s raised %s, and will be tried again", inbox.kind, locate(error))
                return
            if turn.is_postponed:
                return
            change, self._is_committing = turn.change(), True
            refusal = yield from self._commit(turn, change)
            # Slow code may have outlasted the claim. Its work is kept, unless another worker has committed a turn.
            while turn.ran_user_code and refusal and (record := (yield from _record_if_only_claimed(inbox, refusal))):
                inbox = replace(inbox, record=record)
                change = (replace(change[0], expect=record.stamp), *change[1:])
                refusal = yield from self._commit(turn, change)
            if refusal is None:
                self.report(turn)
                return
            if refusal.write == 0:  # the keeper's record: the claim has lapsed, and another worker has it
                has_own_guards = turn.outlasts_claim and turn.writes
                if has_own_guards and not (yield Request([tuple(turn.writes)], wake=turn.wake)).refusals:
                    self.report(turn)
                return
            refused.append((change[refusal.write], refusal))
            if len(refused) == _TRIES_SIDE_BY_SIDE:
                tries = self._run_turn(inbox, now, keepers_claimed, refused)
                yield from self._one_at_a_time(name_of(change[refusal.write]), tries)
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

    def report(self, turn: Turn) -> None:
        """Run a committed turn's callbacks, and emit its events."""
        for action in turn.afterwards:
            action()
        for name, data in turn.events:
            if cause := _OUTCOMES.get(name):
                self._reporter.count(data["queue"], data["task"], cause)
            if name == "job.dead":
                extra = {ALREADY_REPORTED: data["reason"] in ("FAILED", "ABORTED")}
                log.error("job %s of %s is dead: %s", data["id"], data["task"], data["reason"], extra=extra)
            self._reporter.emit(name, **data)


def _record_if_only_claimed(inbox: Inbox, refusal: Refusal) -> Procedure[Record | None]:
    """Return the keeper's record, if the refusal is only because another worker has claimed it and changed nothing."""
    record, first = refusal.record, inbox.messages[:1]
    if refusal.write or record is None or record.value != inbox.record.value or not first:
        return None
    messages = yield from read(Messages(1, (record.key, first[0].due, first[0].id - 1)))
    return record if [(each.key, each.id) for each in messages] == [(record.key, first[0].id)] else None


def name_of(write: Write) -> str:
    """Return the id of the job, or the key of the record, that a write names."""
    if type(write) is Move or type(write) is Remove:
        return write.job.id
    return write.id if type(write) is Insert else write.key  # type: ignore[union-attr]

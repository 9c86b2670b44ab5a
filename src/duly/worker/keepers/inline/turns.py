"""Gives a keeper its turn in the commit that ends the jobs which it awaits, and so spares their messages."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container
from contextlib import closing
from functools import partial
from typing import Final, NamedTuple, TypeAlias

from duly.client.core import Core
from duly.client.extend.keepers import ANY_JOB, LONGEST_WATCH, CodeRunner, InlineContext, Turn
from duly.client.jobs.coalescing import commit_coalesced
from duly.model.clock import NEVER, NOW
from duly.model.rows import Inbox, Message, Record
from duly.model.writes import Change, Insert, Move, Post, Refusal, Remove, Write, writes_of
from duly.runtime.procedures import Answer, Procedure, Request, together
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.permits.handoff import PermitHandoff
from duly.worker.run import Run

_EXCHANGES_PER_TURN: Final = 2

_Refusals: TypeAlias = dict[int, Refusal]


class _CachedKeeper(NamedTuple):
    """A keeper as its last turn left it. That was `sent` at this instant of this worker's clock."""

    kind: str
    record: Record
    early: InlineContext
    sent: int


class InlineTurns:
    """It takes no claim. Any claim gives the keeper's record a new stamp, which refuses the whole commit.

    `claimed` has the keys of keepers that this worker has claimed.
    """

    def __init__(
        self,
        core: Core,
        handoff: PermitHandoff,
        report: Callable[[Turn], None],
        claimed: Container[str],
        reads_ahead: bool,
        runner: CodeRunner | None,
    ) -> None:
        self._runner = runner
        self._core = core
        self._handoff = handoff
        self._report = report
        self._claimed = claimed
        self._reads_ahead = reads_ahead
        self._resting: OrderedDict[str, _CachedKeeper] = OrderedDict()
        self._contested: set[str] = set()  # other workers claim these too often for an early turn to be worth a try
        self._contested_since = 0
        self.watches = 0
        """How many have been set, so far."""

    def commit(self, turn: Turn, change: Change) -> Procedure[Refusal | None]:
        """Commit a change that has a turn in it, and remember what that watches for."""
        sent, watch = self._core.client.clock(), turn.watch
        if watch and (not turn.state or (watch.head and not self._reads_ahead) or self._is_contested(turn.key, sent)):
            watch = None
        self._handoff.note_turn(turn)
        answer: Answer = yield Request([change], [watch.head] if watch and watch.head else (), turn.wake)
        self._resting.pop(turn.key, None)
        if answer.refusals or watch is None or answer.in_parts:  # the stamp may then be that of a later turn
            return answer.refusals.get(0)
        while self._resting and not 0 <= sent - next(iter(self._resting.values())).sent < LONGEST_WATCH:
            self._resting.popitem(last=False)
        record, head = Record(turn.key, answer.stamp, NEVER, value=turn.state), answer.reads[0] if watch.head else []
        self._resting[turn.key] = _CachedKeeper(turn.kind, record, InlineContext(watch, head, answer.now), sent)
        self.watches += 1
        return None

    def store_outcomes(self, claimed_jobs: ClaimedJobs, runs: list[Run]) -> Procedure[None]:
        taken: list[Turn] = []
        may_be_early = self._resting and not claimed_jobs.is_stopping  # or a turn would miss what has been handed back
        yield from claimed_jobs.store_outcomes(
            runs, partial(self._commit_endings, taken) if may_be_early else commit_coalesced
        )
        for turn in taken:  # after the endings that led to them
            self._report(turn)

    def _commit_endings(self, taken: list[Turn], endings: list[Change]) -> Procedure[_Refusals]:
        groups: dict[str, list[int]] = defaultdict(list)
        for index, ending in enumerate(endings):
            groups[self._awaiting(ending) if type(ending) is tuple else ""].append(index)
        others = groups.pop("", [])
        if not groups:
            return (yield from commit_coalesced(endings))
        for _ in range(_EXCHANGES_PER_TURN):  # a message now would bring another claim, and so on without end
            if not others and all(key in self._claimed for key in groups):
                yield Request()
        commits, parts = [], []
        for key, indices in groups.items():
            part, rest = [endings[index] for index in indices], self._resting.pop(key, None)
            if rest and key not in self._claimed and (early := self._early_turn(rest, part)):
                commits.append(self._commit_early(*early, part, taken))
                parts.append(indices)
            else:
                others += indices
        if others:
            commits.append(commit_coalesced([endings[index] for index in others]))
            parts.append(others)
        outcomes = zip(parts, (yield from together(commits)), strict=True)
        return {indices[index]: refusal for indices, refusals in outcomes for index, refusal in refusals.items()}

    def _awaiting(self, ending: tuple[Write, ...]) -> str:
        """The key of the first resting keeper that watches for this ending, or ""."""
        for write in ending:
            rest = self._resting.get(write.key) if type(write) is Post else None
            if rest and ((job := rest.early.watch.job) == ANY_JOB or job == name_of(ending[0])):
                return rest.record.key
        return ""

    def _early_turn(self, rest: _CachedKeeper, endings: list[Change]) -> tuple[Turn, Change] | None:
        """The turn, and the endings with that in place of their messages. None if those must go the usual way."""
        age = self._core.client.clock() - rest.sent
        if not 0 <= age < rest.early.watch.lasts:
            return None
        now = rest.early.at + age  # never behind the store's clock, so no delay is cut short
        writes, messages = [], []
        for ending in endings:
            for write in writes_of(ending):
                if type(write) is Post and write.key == rest.record.key and NOW <= write.due <= now:
                    messages.append(Message(0, now, write.body))
                else:
                    writes.append(write)
        if not messages:
            return None
        turn = Turn(Inbox(rest.kind, rest.record, messages), now, [], inline=rest.early, runner=self._runner)
        try:
            with closing(self._core.hooks.keepers[rest.kind](turn)) as keeping:
                if next(keeping, None) is not None or not turn.messages:  # a read would not see the endings
                    return None
        except Exception:  # the usual turn will meet it again, and log it
            return None
        change = (*writes, *turn.change())
        names = [name_of(write) for write in change if type(write) is not Post]
        return (turn, change) if len(set(names)) == len(names) else None

    def _commit_early(
        self, turn: Turn, change: Change, endings: list[Change], taken: list[Turn]
    ) -> Procedure[_Refusals]:
        if (yield from self.commit(turn, change)):
            self._contested.add(turn.key)
            return (yield from commit_coalesced(endings))
        taken.append(turn)
        return {}

    def _is_contested(self, key: str, now: int) -> bool:
        if not 0 <= now - self._contested_since < LONGEST_WATCH:
            self._contested.clear()
            self._contested_since = now
        return key in self._contested


def name_of(write: Write) -> str:
    """The id of the job, or the key of the record, that a write names."""
    if isinstance(write, (Move, Remove)):
        return write.job.id
    return write.id if isinstance(write, Insert) else write.key

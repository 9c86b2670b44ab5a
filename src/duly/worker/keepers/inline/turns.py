"""Runs a keeper in the commit that finishes its jobs, to save a round trip."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec import Struct

from duly.client.core import Core
from duly.client.extend.keepers import ANY_JOB, InlineContext, Turn
from duly.client.jobs.coalescing import commit_coalesced
from duly.model.clock import NEVER, NOW, SECOND
from duly.model.rows import Inbox, Message, Record
from duly.model.writes import Change, Post, Refusal, Write, writes_of
from duly.runtime.procedures import Answer, Procedure, Request, together
from duly.worker.claimed_jobs import ClaimedJobs
from duly.worker.completion.commit import Refusals
from duly.worker.keepers.turns import KeeperRunner, name_of
from duly.worker.run import Run

_EXCHANGES_PER_TURN: Final = 2
_STORE_TIME_LASTS: Final = SECOND  # for so long, this worker's clock is trusted to keep pace with the store's
_CONTEST_LASTS: Final = SECOND


class _CachedKeeper(Struct, gc=False):
    """A keeper as its last turn in this worker left it."""

    kind: str
    record: Record
    context: InlineContext
    sent: int  # when that turn was sent, by this worker's clock

    def is_watching(self, now: int) -> bool:
        return 0 <= now - self.sent < self.context.watch.lasts


class InlineTurns:
    """Remembers keepers that watch for outcomes, and runs their next turns in place of the outcomes' messages.

    An inline turn has no claim on its keeper. It is guarded by the stamp of the keeper's record, which every claim
    changes. So if any worker has claimed the keeper meanwhile, the commit is refused, and the outcomes are sent again
    with their messages.
    """

    def __init__(self, core: Core, keepers: KeeperRunner, on_commit: Callable[[Turn], None], reads_ahead: bool) -> None:
        self.watches = 0
        """How many turns have left a watch, so far."""
        self._core = core
        self._keepers = keepers
        self._on_commit = on_commit
        self._reads_ahead = reads_ahead
        self._cache: OrderedDict[str, _CachedKeeper] = OrderedDict()
        self._contested: set[str] = set()  # other workers claim these keepers too often for an inline turn to succeed
        self._contested_since = 0
        self._sent = self._store_time = 0  # when the latest turn was sent, and the store's time in its answer

    def commit(self, turn: Turn, change: Change) -> Procedure[Refusal | None]:
        """Commit a claimed turn."""
        return (yield from self._commit_turns([turn], [change])).get(0)

    def _commit_turns(self, turns: list[Turn], changes: list[Change]) -> Procedure[Refusals]:
        """Commit turns, each with its change. Remember the keepers that leave a watch, for an inline turn."""
        sent, heads, wake = self._core.client.clock(), [], []
        self._forget_expired(sent)
        for turn in turns:
            watch = turn.watch
            if watch and (not turn.state or (watch.head and not self._reads_ahead) or turn.key in self._contested):
                turn.watch = None
            elif watch and watch.head:
                heads.append(watch.head)
            wake += turn.wake
            self._on_commit(turn)
        answer: Answer = yield Request(changes, heads, wake)
        lines = iter(answer.reads)
        for index, turn in enumerate(turns):
            self._cache.pop(turn.key, None)
            if watch := turn.watch:
                context = InlineContext(watch, next(lines) if watch.head else [], answer.now)
                if index not in answer.refusals and not answer.in_parts:  # or the stamp may be that of a later turn
                    record = Record(turn.key, answer.stamp, NEVER, value=turn.state)
                    self._cache[turn.key] = _CachedKeeper(turn.kind, record, context, sent)
                    self._sent, self._store_time = sent, answer.now
                    self.watches += 1
        return answer.refusals

    def store_outcomes(self, claimed_jobs: ClaimedJobs, runs: list[Run]) -> Procedure[None]:
        """Store outcomes as `ClaimedJobs.store_outcomes` does, with an inline turn for each keeper that watches."""
        committed: list[Turn] = []
        # A stopping worker hands jobs back, and an inline turn would not see those.
        may_inline = self._cache and not claimed_jobs.is_stopping
        commit = partial(self._commit_outcomes, committed) if may_inline else commit_coalesced
        yield from claimed_jobs.store_outcomes(runs, commit)
        for turn in committed:  # after the outcomes that led to them
            self._keepers.report(turn)

    def _commit_outcomes(self, committed: list[Turn], outcomes: list[Change]) -> Procedure[Refusals]:
        """Commit each keeper's outcomes with its inline turn, and the rest as usual. Add those turns to `committed`."""
        groups: dict[str, list[int]] = defaultdict(list)
        for index, outcome in enumerate(outcomes):
            groups[self._watching_keeper(outcome) if type(outcome) is tuple else ""].append(index)
        others = groups.pop("", [])
        if not groups:
            return (yield from commit_coalesced(outcomes))
        # Let claimed turns finish first. A message now would cause another claim, and no turn would ever be inline.
        for _ in range(_EXCHANGES_PER_TURN):
            if not others and all(key in self._keepers.claimed for key in groups):
                yield Request()
        turns, changes, parts = [], [], []
        for key, indices in groups.items():
            part, cached = [outcomes[index] for index in indices], self._cache.pop(key, None)
            if cached and key not in self._keepers.claimed and (planned := self._plan_turn(cached, part)):
                turns.append(planned[0])
                changes.append(planned[1])
                parts.append(indices)
            else:
                others += indices
        refused, refusals = yield from together([self._commit_turns(turns, changes), _commit_some(outcomes, others)])
        committed += [turn for index, turn in enumerate(turns) if index not in refused]
        self._contested.update(turns[index].key for index in refused)
        return refusals | (yield from _commit_some(outcomes, [each for index in refused for each in parts[index]]))

    def _watching_keeper(self, outcome: tuple[Write, ...]) -> str:
        """Return the key of the first cached keeper that watches for this outcome, or ""."""
        for write in outcome:
            cached = self._cache.get(write.key) if type(write) is Post else None
            if cached and ((job := cached.context.watch.job) == ANY_JOB or job == name_of(outcome[0])):
                return cached.record.key
        return ""

    def _plan_turn(self, cached: _CachedKeeper, outcomes: list[Change]) -> tuple[Turn, Change] | None:
        """Run the keeper. Return its turn and one change for both that and the outcomes, or None to send messages."""
        clock = self._core.client.clock()
        if not (cached.is_watching(clock) and 0 <= clock - self._sent < _STORE_TIME_LASTS):
            return None
        now = self._store_time + clock - self._sent  # never behind the store's clock, so no delay is cut short
        writes, messages = [], []
        for outcome in outcomes:
            for write in writes_of(outcome):
                if type(write) is Post and write.key == cached.record.key and NOW <= write.due <= now:
                    messages.append(Message(0, now, write.body))
                else:
                    writes.append(write)
        if not messages:
            return None
        inbox = Inbox(cached.kind, cached.record, messages)
        turn = Turn(inbox, now, [], inline=cached.context, runner=self._keepers.code_runner)
        try:
            procedure = self._core.hooks.keepers[cached.kind](turn)
            if next(procedure, None) is not None or not turn.messages:  # a read would not see the outcomes
                procedure.close()
                return None
        except Exception:  # the normal turn will raise it again, and log it
            return None
        change = (*writes, *turn.change())
        names = [name_of(write) for write in change if type(write) is not Post]
        return (turn, change) if len(set(names)) == len(names) else None  # a change may name each only once

    def _forget_expired(self, now: int) -> None:
        while self._cache and not next(iter(self._cache.values())).is_watching(now):
            self._cache.popitem(last=False)
        if not 0 <= now - self._contested_since < _CONTEST_LASTS:
            self._contested.clear()
            self._contested_since = now


def _commit_some(outcomes: list[Change], indices: list[int]) -> Procedure[Refusals]:
    """Commit the outcomes at these indices, with their messages. The refusals have the same indices."""
    refusals = yield from commit_coalesced([outcomes[index] for index in indices])
    return {indices[position]: refusal for position, refusal in refusals.items()}

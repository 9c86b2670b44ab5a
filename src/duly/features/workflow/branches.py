"""Runs a workflow's coroutines side by side, one at a time and without an event loop.

Nothing here reads the store or a clock. The code does the same whenever its steps are given the same outcomes in the
same order, and `order.py` stores that order.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from contextvars import Context
from traceback import walk_tb
from typing import Any, Final, Literal, TypeAlias

from duly.features.workflow.history import StepRecord
from duly.features.workflow.step import Step
from duly.model.errors import DulyError, JobCancelled

Code: TypeAlias = Coroutine[Any, Any, Any]
Until: TypeAlias = Literal["first end", "first error", "last end"]
"""What ends a fork before all of its branches have ended, if anything does."""

_MOST_FORCED_EXITS: Final = 100


class ForeignAwait(Exception):
    """The code has used asyncio, or has awaited something that is not from its `flow`."""


class Branch:
    """One coroutine of a run: the workflow's own function, or an item of a fork."""

    code: Code

    def __init__(self, name: str, context: Context, now: int) -> None:
        self.name = name
        self.context = context
        self.now = now
        self.steps: list[Step[Any]] = []  # those that are dropped if it is cancelled
        self.outer: Fork | None = None  # the fork that it is a branch of
        self.inner: Fork | None = None  # the fork that it awaits
        self.is_over = False
        self.steps_made = self.forks_made = 0
        self.latest_index = -1  # the highest index among the steps whose ends it has seen
        self.after_dropped = 0  # its next steps wait until this many of the run's dropped steps are cleaned up

    def see(self, at: int, index: int) -> None:
        """Note that the step with this index has ended, at this instant."""
        if at > self.now:
            self.now = at
        if index > self.latest_index:
            self.latest_index = index

    def follow(self, other: "Branch") -> None:
        """Note that this branch goes on from where another is."""
        self.see(other.now, other.latest_index)
        self.after_dropped = max(self.after_dropped, other.after_dropped)

    def close(self) -> None:
        if not self.is_over:
            self.is_over = True
            with suppress(BaseException):
                self.context.run(self.code.close)


class Fork:
    """The branches of one `flow.all` or `flow.race`. Awaiting it runs them, at most `limit` at a time.

    It gives their results in order, or with "first end", a list of the one result.
    """

    def __init__(self, scheduler: "Scheduler", items: list[Step[Any] | Code], until: Until, limit: int | None) -> None:
        self.parent = parent = scheduler.current
        self.running: dict[Branch, int] = {}  # each with its place among the items
        self.steps: list[Step[Any]] = []  # those of its branches that are over
        self.listed = [item for item in items if isinstance(item, Step)]
        parent.forks_made += 1
        self._scheduler = scheduler
        self._name = f"{parent.name}/{parent.forks_made}" if parent.name else str(parent.forks_made)
        self._until = until
        self._limit = limit or len(items)
        self._unstarted = deque(enumerate(items))
        self._results: list[Any] = [None] * len(items)
        self._error: BaseException | None = None
        self._ended: list[Branch] = []

    def __await__(self) -> Generator[Any, None, list[Any]]:
        scheduler, parent = self._scheduler, self.parent
        try:
            if not scheduler.is_advancing:
                scheduler.refuse_await()
            scheduler.begin_fork()
            parent.inner = self
            scheduler.races += self._until == "first end"
            self._start_branches()
            yield self
        finally:
            scheduler.races -= parent.inner is self and self._until == "first end"
            parent.inner = None
            self._close()
        if self._error:
            raise self._error
        return self._results

    def end_branch(self, branch: Branch, result: Any, error: BaseException | None) -> bool:
        """Take a branch's result or error. Return whether that ends the fork."""
        self._results[self.running.pop(branch)] = result if error is None else error
        self.steps += branch.steps
        self._ended.append(branch)
        if self._until == "first end":
            self._results, self._error = [result], error
        elif error is not None and (self._until == "first error" or not isinstance(error, Exception)):
            self._error = error
        else:
            self._start_branches()
            if self.running:
                return False
        for each in self._ended:
            self.parent.follow(each)
        self._cancel_rest()
        if self.parent.name:
            self.parent.steps += self.steps
        return True

    def _start_branches(self) -> None:
        parent = self.parent
        while self._unstarted and len(self.running) < self._limit:
            place, item = self._unstarted.popleft()
            branch = Branch(f"{self._name}.{place + 1}", parent.context.copy(), parent.now)
            branch.code, branch.outer = _awaiting(item) if isinstance(item, Step) else item, self
            branch.follow(parent)
            self.running[branch] = place
            self._scheduler.start(branch)

    def _cancel_rest(self) -> None:
        """Close the branches that have not ended, at any depth, and drop their steps."""
        steps: list[Step[Any]] = []
        forks = [self]
        for fork in forks:
            steps += [step for step in fork.listed if step.ended is None]
            for branch in fork.running:
                steps += branch.steps
                if branch.inner:
                    steps += branch.inner.steps
                    forks.append(branch.inner)
        scheduler = self._scheduler
        scheduler.while_closing(self._close)
        if steps:
            used = {step for step in self.steps if step.ended}  # a step may be listed in several branches
            steps = [step for step in steps if step.is_dropped or step not in used]
            scheduler.drop(steps, self.parent, by_failure=self._until != "first end")
            self.steps += steps

    def _close(self) -> None:
        for branch in self.running:
            self._scheduler.forced_exits = 0
            branch.close()
        close_unstarted(item for _, item in self._unstarted)
        self.running.clear()
        self._unstarted.clear()


class Scheduler:
    """The branches and steps of one execution of a workflow's code."""

    def __init__(self, started: int) -> None:
        self.root = self.current = Branch("", Context(), started)
        self.steps: list[Step[Any]] = []
        self.unmatched: deque[Step[Any]] = deque()  # the steps that have not been looked for in the history
        self.open_steps = 0  # how many steps the code has not seen end
        self.failures: list[Step[Any]] = []  # the steps whose errors have been raised in the code
        self.awaited: dict[Step[Any], list[Branch]] = {}
        self.newly_awaited: list[Step[Any]] = []  # kept only once the code has forked
        self.dropped: list[Step[Any]] = []
        """The steps of cancelled branches, and waits that were never awaited, in the order in which to clean up."""
        self.has_forked = False
        self.steps_before_fork = 0
        self.races = 0  # how many are undecided
        self.end: tuple[Any, BaseException | None] | None = None  # the root's result or error
        self._runnable = deque([self.root])
        self.is_advancing = False  # the code is being run, and not closed
        self.forced_exits = 0

    def advance(self) -> None:
        """Run branches until each has ended or awaits something. Raises `ForeignAwait`."""
        self.is_advancing = True
        try:
            while self._runnable:
                branch = self.current = self._runnable.popleft()
                if not branch.is_over and (end := self._run(branch)):
                    branch.is_over = True
                    if branch.outer is None:
                        self.end = end
                    elif branch.outer.end_branch(branch, *end):
                        self._runnable.appendleft(branch.outer.parent)
        finally:
            self.is_advancing = False

    def _run(self, branch: Branch) -> tuple[Any, BaseException | None] | None:
        """Run a branch until it awaits something. If it ends instead, return its result and its error."""
        try:
            awaited = branch.context.run(branch.code.send, None)
        except StopIteration as end:
            return end.value, None
        except BaseException as error:
            if _is_from_asyncio(error):
                raise ForeignAwait from None
            return None, error
        if isinstance(awaited, Step) and awaited.scheduler is self:
            self.awaited.setdefault(awaited, []).append(branch)
            if self.has_forked:
                self.newly_awaited.append(awaited)
        elif branch.inner is None or awaited is not branch.inner:
            raise ForeignAwait
        return None

    def add(self, step: Step[Any]) -> None:
        """Number a step that the code has made, and take it. One from code that is being closed is never begun."""
        branch = self.current
        step.serial, step.branch = len(self.steps), branch.name
        step.index, step.position = (-1, branch.steps_made) if self.has_forked else (step.serial, None)
        step.after_index, step.after_dropped = branch.latest_index, branch.after_dropped
        if self.is_advancing:
            self.steps.append(step)
            self.unmatched.append(step)
            self.open_steps += 1
            branch.steps_made += 1
            if branch.name:
                branch.steps.append(step)

    def note_seen(self, step: Step[Any], at: int, has_failed: bool) -> None:
        """Note that the current branch has been given the result or the error of a step, which ended at `at`."""
        self.current.see(at, step.index)
        if has_failed:
            self.failures.append(step)

    def end_step(self, step: Step[Any], at: int, result: Any, error: DulyError | None) -> None:
        """Give a step its result or error. The branches that await it go on at the next `advance`."""
        step.ended = at, result, error
        self.open_steps -= 1
        self._runnable += self.awaited.pop(step, ())

    def begin_fork(self) -> None:
        if not self.has_forked:
            self.has_forked, self.steps_before_fork = True, len(self.steps)

    def start(self, branch: Branch) -> None:
        self._runnable.append(branch)

    def drop(self, steps: list[Step[Any]], branch: Branch, by_failure: bool = False) -> None:
        """Give up these steps, from the last to the first. The branch's next steps wait for any cleanup."""
        for step in sorted(steps, key=lambda step: -step.serial):
            if step.is_dropped or (step.ended and not step.undo):
                continue
            step.is_dropped, step.is_dropped_by_failure = True, by_failure
            self.dropped.append(step)
            if step.ended is None:
                step.is_lost = True
                text = f"the step ({StepRecord(step.kind, 0, step.name)}) lost a race, or its branch was cancelled."
                self.end_step(step, branch.now, None, JobCancelled(text))
        if any(step.needs_cleanup for step in steps):
            branch.after_dropped = len(self.dropped)

    def while_closing(self, close: Callable[[], None]) -> None:
        """Call a function that closes branches. Their `finally` blocks can neither make steps nor await any."""
        self.is_advancing = False
        close()
        self.is_advancing = True

    def refuse_await(self) -> None:
        """Stop a `finally` block that awaits a step while its coroutine is being closed."""
        if self.forced_exits < _MOST_FORCED_EXITS:
            self.forced_exits += 1  # or a loop around a bare `except` would keep the thread for ever
            raise GeneratorExit


def close_unstarted(items: Iterable[object]) -> None:
    """Close the coroutines among these items, so that Python does not warn that they were never awaited."""
    for item in items:
        if isinstance(item, Coroutine):
            item.close()


async def _awaiting(step: Step[Any]) -> Any:
    return await step


def _is_from_asyncio(error: BaseException) -> bool:
    """Whether asyncio raised this. Some of its parts, such as task groups, fail before they touch the loop."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return bool(frame.f_globals.get("__package__") == "asyncio")

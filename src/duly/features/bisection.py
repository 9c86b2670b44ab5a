"""Chooses the sizes of the parts in which a failed batch is sent again. Fusion and the buffer share it."""

from typing import Final

from msgspec import Struct

# The search gives up after this many single items have failed in a row. Each success allows more, up to a limit.
_SINGLE_FAILURES: Final = 8
_MORE_FOR_EACH_SUCCESS: Final = 4
_MOST_SINGLE_FAILURES: Final = 24


class Bisection(Struct, array_like=True):
    """The search for the items that make a batch fail. Parts are tried one at a time.

    Parts shrink fast while they fail and double while they succeed. A bad item is found in a few calls, and a service
    that is down gets a number of calls that hardly grows with the batch.
    """

    size: int = 0  # of the next part; 0 until the batch has failed
    failures: int = 0  # in a row
    single_failures: int = 0  # how many of those were of a single item
    successes: int = 0
    is_likely_down: bool = False  # the search before this one was hopeless, so this one gives up sooner

    def failed(self, count: int) -> None:
        """Record that a part of `count` items has failed."""
        self.failures += 1
        self.single_failures += count == 1
        self.size = max(1, count >> self.failures)

    def succeeded(self) -> None:
        self.failures = self.single_failures = 0
        self.successes += 1
        self.size *= 2

    @property
    def is_hopeless(self) -> bool:
        """Whether so many items in a row have failed alone that the fault cannot lie with the items."""
        if self.is_likely_down and not self.successes:
            return self.single_failures > 1
        return self.single_failures >= min(
            _SINGLE_FAILURES + _MORE_FOR_EACH_SUCCESS * self.successes, _MOST_SINGLE_FAILURES
        )

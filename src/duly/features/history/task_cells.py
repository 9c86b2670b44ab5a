"""The stored form of one task's figures for one stretch of time. Its fields and their order are part of the format."""

from collections.abc import Iterable
from operator import mul
from typing import Final, TypeVar

from msgspec import DecodeError, Struct, msgpack

from duly.model.stats import Durations, RunStats

T = TypeVar("T")


class Cell(Struct, array_like=True, gc=False):
    """The runs of a task that ended from the second `at` on.

    A run's *level* is the number of its running time's bucket, which is in effect a logarithm. `levels` and `squares`
    are the sums of the levels of the `runs` and of their squares. The last three fields stay encoded until they are
    needed, because a list of a thousand tasks shows few of them.
    """

    task: str
    at: int
    done: int
    failed: int
    dead: int
    runs: int
    levels: int
    squares: int
    waited: bytes
    ran: bytes
    jobs: bytes

    @classmethod
    def of(cls, task: str, at: int, stats: RunStats) -> "Cell":
        counts = stats.ran.counts
        levels = range(stats.ran.first, stats.ran.first + len(counts))
        weighted = list(map(mul, counts, levels))
        sums = sum(counts), sum(weighted), sum(map(mul, weighted, levels))
        encoded = map(msgpack.encode, (stats.waited, stats.ran, (stats.slowest, stats.failed_jobs)))
        return cls(task, at, *stats.attempts(), *sums, *encoded)

    def stats(self) -> RunStats:
        outcomes = {"done": self.done, "retry": self.failed, "dead": self.dead}
        return RunStats(outcomes, sum_durations([self.waited]), sum_durations([self.ran]), *self.examples())

    def examples(self) -> tuple[list[tuple[int, str]], list[str]]:
        """Return the `slowest` and the `failed_jobs`, as a `RunStats` has them."""
        return _decoded(_JOBS, self.jobs) or ([], [])


_CELLS: Final = msgpack.Decoder(list[Cell])
_DURATIONS: Final = msgpack.Decoder(Durations)
_JOBS: Final = msgpack.Decoder(tuple[list[tuple[int, str]], list[str]])


def decode_cells(stored: bytes) -> list[Cell]:
    return _decoded(_CELLS, stored) or []


def sum_durations(encoded: Iterable[bytes]) -> Durations:
    """Add up the `waited` or the `ran` of some cells. If one is damaged, the sum is empty."""
    try:
        return Durations.sum(map(_DURATIONS.decode, encoded))
    except DecodeError:
        return Durations()


def _decoded(decoder: "msgpack.Decoder[T]", stored: bytes) -> T | None:
    """Decode a value. A damaged one counts as empty, so the next write mends it."""
    try:
        return decoder.decode(stored)
    except (DecodeError, UnicodeError):
        return None

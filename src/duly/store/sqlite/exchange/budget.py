"""This module counts the bytes of a reply against the budget of its exchange."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")


class ByteBudget:
    """The bytes that one part of a reply may still take. `has_cut` says that something has been left out."""

    def __init__(self, size: int) -> None:
        self.left = size
        self.has_cut = False

    def take(self, items: list[T], sizes: Sequence[int]) -> list[T]:
        """Spend the budget on the first items, and return them. The item that uses it up is included."""
        totals = list(accumulate(sizes, initial=0))
        count = min(bisect_left(totals, self.left), len(items))
        self.left -= totals[count]
        self.has_cut |= count < len(items)
        return items[:count]

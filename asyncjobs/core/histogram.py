"""Lengths of time in buckets, which can be added up across runners and minutes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, compress
from operator import add

# The upper bound of each bucket in seconds, from 0.1 ms to 92 days. Stored data depends on them.
_STEPS = ("1", "1.25", "1.6", "2", "2.5", "3.2", "4", "5", "6.3", "8")
BOUNDS = (*(float(f"{step}e{power}") for power in range(-4, 7) for step in _STEPS), math.inf)


class Histogram:
    """How many lengths of time fell into each bucket, with their sum and the longest."""

    __slots__ = ("buckets", "longest", "total")

    def __init__(self) -> None:
        self.buckets = [0] * len(BOUNDS)
        self.total = self.longest = 0.0

    @property
    def count(self) -> int:
        return sum(self.buckets)

    def observe(self, seconds: Sequence[float]) -> None:
        # Sorted, so that Python takes a step for each bucket and not for each value.
        ordered, position = sorted(seconds), 0
        while position < len(ordered):
            bucket = bisect_left(BOUNDS, ordered[position])
            end = bisect_right(ordered, BOUNDS[bucket], position)
            self.buckets[bucket] += end - position
            position = end
        if ordered:
            self.total += sum(ordered)
            self.longest = max(self.longest, ordered[-1])

    def packed(self) -> list[float]:
        """As few numbers: the sum, the longest, the first bucket in use, and counts from there."""
        used = list(compress(range(len(BOUNDS)), self.buckets)) or [0]
        counts = self.buckets[used[0] : used[-1] + 1]
        return [round(self.total, 6), round(self.longest, 6), used[0], *counts]

    def add(self, packed: Sequence[float]) -> None:
        """Add what `packed` gave for another histogram."""
        first = int(packed[2])
        end = first + len(packed) - 3
        self.buckets[first:end] = map(add, self.buckets[first:end], packed[3:])
        self.total += packed[0]
        if packed[1] > self.longest:
            self.longest = packed[1]

    def percentiles(self, *percents: int) -> list[float]:
        """Each is off by at most 15% or 0.1 ms. The histogram must not be empty."""
        ranks = list(accumulate(self.buckets))
        found = []
        for percent in percents:
            rank = math.ceil(ranks[-1] * percent / 100)
            bucket = bisect_left(ranks, rank)
            middle = ((BOUNDS[bucket - 1] if bucket else 0) + BOUNDS[bucket]) / 2
            found.append(self.longest if rank == ranks[-1] else min(round(middle, 6), self.longest))
        return found

    def at_most(self, bounds: Sequence[float]) -> list[int]:
        """How many are no longer than each of these, which are among `BOUNDS`."""
        ranks = list(accumulate(self.buckets))
        return [ranks[bisect_left(BOUNDS, bound)] for bound in bounds]

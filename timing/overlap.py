"""How much time a set of intervals covers."""

from collections.abc import Iterable
from typing import TypeVar

Time = TypeVar("Time", int, float)


def covered(intervals: Iterable[tuple[Time, Time]], start: Time) -> Time:
    """The time from `start` on that is inside at least one (start, end) interval."""
    total, reached = start - start, start
    for low, high in sorted(intervals):
        if high > reached:
            total += high - max(low, reached)
            reached = high
    return total

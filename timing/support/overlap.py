"""How much time a set of intervals covers."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import TypeVar

Time = TypeVar("Time", int, float)
Interval = tuple[int, int]
_REMEMBERED = 8192


def covered(intervals: Iterable[tuple[Time, Time]], start: Time) -> Time:
    """The time from `start` on that is inside at least one (start, end) interval."""
    total, reached = start - start, start
    for low, high in sorted(intervals):
        if high > reached:
            total += high - (low if low > reached else reached)
            reached = high
    return total


def covered_by_both(some: list[Interval], others: list[Interval]) -> int:
    return covered(some, 0) + covered(others, 0) - covered(some + others, 0)


def overlaps_any(periods: Iterable[Sequence[float]], start: int, end: int) -> bool:
    """Whether any of the periods, each a start and an end, overlaps the time from `start` to `end`."""
    return any(since < end and start < until for since, until in periods)


def merged(intervals: list[Interval]) -> list[int]:
    """Return the union of some intervals as a flat list of *edges*: start, end, start, end and so on."""
    edges: list[int] = []
    reached = -1
    for low, high in sorted(intervals):
        if low > reached:
            edges += (low, high)
            reached = high
        elif high > reached:
            edges[-1] = reached = high
    return edges


class Coverage:
    """The union of the latest intervals, so that time in which several streams ran is counted once.

    Its methods take edges, as `merged` returns them.
    """

    def __init__(self) -> None:
        self._edges: list[int] = []

    def _around(self, edges: list[int]) -> slice:
        """Return the slice of the known edges whose intervals overlap the span of `edges`."""
        first, last = bisect_left(self._edges, edges[0]), bisect_right(self._edges, edges[-1])
        return slice(first - first % 2, last + last % 2)

    def during(self, edges: list[int]) -> list[Interval]:
        """Return the known intervals that overlap the span of `edges`."""
        known = self._edges[self._around(edges)] if edges else []
        return list(zip(known[::2], known[1::2], strict=True))

    def _with_known(self, edges: list[int]) -> list[int]:
        both = self._edges[self._around(edges)] + edges
        return merged(list(zip(both[::2], both[1::2], strict=True)))

    def uncovered(self, edges: list[int]) -> int:
        """How much of these intervals' time is not covered yet."""
        if not edges or not self._edges or edges[0] > self._edges[-1]:
            return length_of(edges)
        return length_of(self._with_known(edges)) - length_of(self._edges[self._around(edges)])

    def add(self, edges: list[int]) -> None:
        if not edges or not self._edges or edges[0] > self._edges[-1]:
            self._edges += edges
        else:
            self._edges[self._around(edges)] = self._with_known(edges)
        if len(self._edges) > 4 * _REMEMBERED:
            del self._edges[: -2 * _REMEMBERED]


def length_of(edges: list[int]) -> int:
    """Return the total length of the intervals with these edges."""
    return edges[1] - edges[0] if len(edges) == 2 else sum(edges[1::2]) - sum(edges[::2])

"""How much time a set of intervals covers."""

import threading
from bisect import bisect_left
from collections.abc import Iterable
from typing import TypeVar

Time = TypeVar("Time", int, float)
_REMEMBERED = 8192


def covered(intervals: Iterable[tuple[Time, Time]], start: Time) -> Time:
    """The time from `start` on that is inside at least one (start, end) interval."""
    total, reached = start - start, start
    for low, high in sorted(intervals):
        if high > reached:
            total += high - max(low, reached)
            reached = high
    return total


class Coverage:
    """The union of the latest intervals, so that time in which several streams ran is counted once."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start: int, end: int) -> int:
        """Add an interval, and return how much of it was not covered before."""
        starts, ends = self._starts, self._ends
        if len(starts) > 2 * _REMEMBERED:
            del starts[:_REMEMBERED], ends[:_REMEMBERED]
        if not ends or start > ends[-1]:
            starts.append(start)
            ends.append(end)
            return end - start
        first = last = bisect_left(ends, start)
        new, low, high = end - start, start, end
        while last < len(starts) and starts[last] <= end:
            new -= min(end, ends[last]) - max(start, starts[last])
            low, high = min(low, starts[last]), max(high, ends[last])
            last += 1
        starts[first:last], ends[first:last] = [low], [high]
        return new


class BusyTime:
    """How long at least one thread has been at work, including work that is still going on."""

    def __init__(self) -> None:
        self.workers = 0
        self._since = 0
        self._lock = threading.RLock()

    def begin(self, now: int) -> None:
        with self._lock:
            if not self.workers:
                self._since = now
            self.workers += 1

    def take(self, now: int, finished: bool = False) -> int:
        """The busy time since it was last taken. With `finished`, one worker has just stopped."""
        with self._lock:
            length = max(0, now - self._since) if self.workers else 0
            self._since += length
            self.workers -= finished
            return length

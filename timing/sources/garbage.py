"""Times garbage collections without running any Python in them.

A Python function in `gc.callbacks` would swallow a Ctrl-C that arrived during the collection, and `torch.compile`
would trace it. So the callback is put together from functions that are written in C.
"""

import gc
from collections import deque
from collections.abc import Callable
from functools import partial

from timing.support.overlap import Interval


def _appending_time(times: deque[int], now: Callable[[], int]) -> property:
    """A property which, each time that it is read, appends `now()` to `times`."""
    return property(partial(next, map(times.append, iter(now, None))))


def take_collections(collections: deque[Interval], since: int, until: int) -> int:
    """How long the collections took that lay between two times. Earlier ones are forgotten."""
    total = 0
    while collections and collections[0][1] <= until:
        start, end = collections.popleft()
        total += end - start if start >= since else 0
    return total


class GarbageClock:
    def __init__(self, now: Callable[[], int]) -> None:
        self._starts: deque[int] = deque()
        self._ends: deque[int] = deque()
        stages = {"start": _appending_time(self._starts, now), "stop": _appending_time(self._ends, now)}
        # The collector calls `callback(stage, information)`, which here reads the property that is named `stage`.
        self._callback = partial(getattr, type("Stages", (), stages)())
        self._ended: deque[Interval] = deque()
        gc.callbacks.append(self._callback)

    @property
    def has_any(self) -> bool:
        return bool(self._ends or self._ended)

    def take_ended(self) -> list[Interval]:
        """The collections that have ended since the last time."""
        starts, ends, ended = self._starts, self._ends, []
        while ends:
            start = end = ends.popleft()
            while starts and starts[0] <= end:
                start = starts.popleft()
            ended.append((start, end))
        return ended

    def take(self, since: int, until: int) -> int:
        self._ended += self.take_ended()
        return take_collections(self._ended, since, until)

    def close(self) -> None:
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)

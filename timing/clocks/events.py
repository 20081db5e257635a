"""Pairs of CUDA events, and their times on the host's clock."""

import ctypes
import functools
import threading
from time import perf_counter_ns as now
from typing import NamedTuple

from timing.clocks import driver

_ALIGNMENT_TRIES = 8


class Event(NamedTuple):
    handle: int
    issued: int
    """When the host recorded the event."""


class EventPool:
    """The events of one context, and the last one whose time on the host's clock is known."""

    def __init__(self, context: int) -> None:
        self.context = context
        self._free: list[int] = []
        self._base_lock = threading.RLock()
        """Guards the base and the probe. It is reentrant, since a finalizer may free an array at any point."""
        with driver.in_context(context):
            self.card = driver.get("cuCtxGetDevice")
            self._own_stream = driver.new_stream()
            self._base, self._base_time = driver.get("cuEventCreate", 0), 0
            self._probe = driver.get("cuEventCreate", 0)

    def align(self) -> None:
        """Tie the two clocks together, on a stream that waits for none of the program's work."""
        with self._base_lock, driver.in_context(self.context):
            driver.call("cuEventRecord", self._base, self._own_stream)
            self._base_time = min(self._latest_base_time() for _ in range(_ALIGNMENT_TRIES))

    def _latest_base_time(self) -> int:
        """A host time by which the base event had happened. It is late by however long waking takes."""
        seen = driver.finishing_time(self._own_stream, "cuEventRecord", self._probe, self._own_stream)
        return seen - (_elapsed(self._base, self._probe) or 0)

    def record(self, stream: int) -> Event:
        try:
            handle = self._free.pop()
        except IndexError:
            with driver.in_context(self.context):
                handle = driver.get("cuEventCreate", 0)
        issued = now()
        # The listener sees these records, so that it can say when one met a full queue.
        if stream > driver.PER_THREAD_STREAM:
            driver.check(driver.attempt_traced("cuEventRecord", handle, stream))
        else:  # A default stream has the same handle in every context.
            with driver.in_context(self.context):
                driver.check(driver.attempt_traced("cuEventRecord", handle, stream))
        return Event(handle, issued)

    def read(self, first: Event, second: Event) -> tuple[int, int] | None:
        """Return when the device passed the two events and recycle them, or None if the second is still pending."""
        if (length := _elapsed(first.handle, second.handle)) is None:
            return None
        with self._base_lock:
            # Elapsed times are float32, so each is taken from the previous event and never from one origin.
            start = self._base_time + (_elapsed(self._base, first.handle) or 0)
            # The two clocks drift. An event cannot pass before it was recorded, nor after it was seen to have passed.
            start = min(max(start, first.issued, second.issued - length), now() - length)
            used, self._base, self._base_time = self._base, second.handle, start + length
        self._free += (used, first.handle)
        return start, start + length


def _elapsed(first: int, second: int) -> int | None:
    milliseconds = ctypes.c_float()
    status = driver.attempt("cuEventElapsedTime", ctypes.addressof(milliseconds), first, second)
    if status == driver.NOT_READY:
        return None
    driver.check(status)
    return round(milliseconds.value * 1e6)


@functools.cache
def pool_of(context: int) -> EventPool:
    return EventPool(context)

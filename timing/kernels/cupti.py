"""Kernel times from CUPTI, which sees inside graphs and conditional nodes."""

import time
from typing import Any

from timing.kernels.collector import Collector

_BUFFER_BYTES = 8 << 20
_KEPT_STALLS = 10_000
_COPIES = {1: "copy, host to device", 2: "copy, device to host", 8: "copy, device to device"}


class Unavailable(Exception):
    """CUPTI is not installed, or will not start."""


class CuptiCollector(Collector):
    source = "CUPTI"
    sees_graphs = True

    def __init__(self) -> None:
        super().__init__()
        try:
            from cupti import cupti
        except ImportError:
            raise Unavailable("install the cupti extra to see more") from None
        self._cupti, self._since = cupti, 0
        kind = cupti.ActivityKind
        self._kinds = (kind.CONCURRENT_KERNEL, kind.MEMCPY, kind.MEMSET, kind.OVERHEAD)
        try:
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._take)
            self._offset = min(self._clock_pair() for _ in range(20))[1]
            for each in self._kinds:
                cupti.activity_enable(each)
        except Exception as error:  # its loader and its library raise unrelated types
            raise Unavailable(f"CUPTI would not start: {error}") from None

    def _clock_pair(self) -> tuple[int, int]:
        """How long reading CUPTI's clock took, and the host's clock minus it."""
        before, theirs, after = time.perf_counter_ns(), self._cupti.get_timestamp(), time.perf_counter_ns()
        return after - before, (before + after) // 2 - theirs

    def _take(self, activities: list[Any]) -> None:
        kernel, copy, fill, overhead = self._kinds
        for activity in activities:
            kind, start, length = activity.kind, activity.start + self._offset, activity.end - activity.start
            if start < self._since:
                continue
            if kind == kernel:
                self.add(activity.name, length, start, activity.stream_id)
            elif kind == copy:
                name = _COPIES.get(int(activity.copy_kind), "copy, other")
                self.add(name, length, start, activity.stream_id, activity.bytes)
            elif kind == fill:
                self.add("memset", length, start, activity.stream_id)
            elif kind == overhead and len(self.queue_full) < _KEPT_STALLS:
                full = self._cupti.ActivityOverheadKind.COMMAND_BUFFER_FULL
                self.queue_full += [(start, start + length)] * (activity.overhead_kind == full)

    def restart(self) -> None:
        self._since = time.perf_counter_ns()  # a flush here would slow the first measured frame
        super().restart()

    def close(self) -> None:
        self._cupti.activity_flush_all(1)
        for each in self._kinds:
            self._cupti.activity_disable(each)

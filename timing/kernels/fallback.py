"""Kernel times without CUPTI. Neither source can see inside a graph."""

import time
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import warp as wp

from timing.kernels.collector import Collector
from timing.own_calls import own_calls
from timing.sources.patches import Patches
from timing.sources.warp_host import native_library

_COPIES = {
    "memcpy HtoD": ("wp_memcpy_h2d", "copy, host to device"),
    "memcpy DtoH": ("wp_memcpy_d2h", "copy, device to host"),
    "memcpy DtoD": ("wp_memcpy_d2d", "copy, device to device"),
}


class CpuCollector(Collector):
    source = "the host's clock"
    limits = "A graph shows as one entry. Work launched without a graph shows kernel by kernel, and runs slower."
    readback_name = "copy, host to host"

    def add_run(self, name: str, start: int, end: int, nbytes: int | None) -> None:
        self.add(name, start, end - start, nbytes=nbytes)


class WarpCollector(Collector):
    source = "Warp's activity timing"
    has_start_times = False

    def __init__(self, reason: str) -> None:
        super().__init__()
        self.limits = (
            "Only Warp's work is here. A graph shows as one entry (our examples therefore use none), and each frame "
            "synchronizes: the phases above are not those of a normal run. Times include launch latency, and there "
            f"are no start times for the trace or the critical path ({reason})."
        )
        self._bytes: Counter[str] = Counter()
        self._patches = Patches()
        for entry, name in _COPIES.values():
            self._patches.wrap(native_library(), entry, partial(self._counting, name=name))
        wp.timing_begin(synchronize=False)

    def _counting(self, original: Any, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            self._bytes[name] += arguments[3]
            return original(*arguments)

        return call

    def _take(self) -> None:
        with own_calls:
            results = wp.timing_end()
        now = time.perf_counter_ns()  # they are filed under the time at which they were collected
        for result in results:
            name = _COPIES[result.name][1] if result.name in _COPIES else result.name
            self.add(name, now, round(result.elapsed * 1e6), nbytes=self._bytes.pop(name, None))

    def collect(self) -> None:
        self._take()
        wp.timing_begin(synchronize=False)

    def close(self) -> None:
        with suppress(RuntimeError):  # the device has failed, and that is already being reported
            self._take()
        self._patches.undo()

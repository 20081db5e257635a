"""Kernel times without CUPTI. Neither source can see inside a graph."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import warp as wp

from timing.clocks import calls
from timing.kernels.collector import Collector

_COPIES = {
    "memcpy HtoD": ("wp_memcpy_h2d", "copy, host to device"),
    "memcpy DtoH": ("wp_memcpy_d2h", "copy, device to host"),
    "memcpy DtoD": ("wp_memcpy_d2d", "copy, device to device"),
}


class CpuCollector(Collector):
    source = "the host's clock"
    limits = "A graph shows as one entry. Work launched without a graph shows kernel by kernel, and runs slower."

    def __init__(self) -> None:
        super().__init__()
        self._patches = calls.watch_cpu(lambda name, start, end, size: self.add(name, end - start, start, 0, size))

    def close(self) -> None:
        self._patches.undo()


class WarpCollector(Collector):
    source = "Warp's activity timing"

    def __init__(self, reason: str) -> None:
        super().__init__()
        self.limits = (
            "A graph shows as one entry (our examples therefore use none), and each frame synchronizes: the phases "
            "above are not those of a normal run. Times include launch latency, and there are no start times for "
            f"the trace or the critical path ({reason})."
        )
        self._bytes: Counter[str] = Counter()
        self._patches = calls.Patches()
        for entry, name in _COPIES.values():
            self._patches.wrap(calls.native_library(), entry, partial(self._counting, name=name))
        wp.timing_begin(synchronize=False)

    def _counting(self, original: Any, name: str) -> Any:
        def call(*args: Any) -> Any:
            self._bytes[name] += args[3]
            return original(*args)

        return call

    def _take(self) -> None:
        for result in wp.timing_end():
            name = _COPIES[result.name][1] if result.name in _COPIES else result.name
            self.add(name, round(result.elapsed * 1e6), nbytes=self._bytes.pop(name, None))

    def frame_ended(self) -> None:
        self._take()
        wp.timing_begin(synchronize=False)

    def restart(self) -> None:
        self.frame_ended()
        super().restart()

    def close(self) -> None:
        with suppress(RuntimeError):  # the device has failed, and that is already being reported
            self._take()
        self._patches.undo()

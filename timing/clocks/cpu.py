"""The clock of the plain CPU device, where a launch has finished when it returns."""

import sys
import time
from typing import Any

import psutil
import warp as wp

from timing.clocks.copies import HostBuffers, device_of
from timing.clocks.protocol import Copy, Lane
from timing.errors import CaptureError
from timing.graphs.ring import Ring
from timing.log.machine import processor_name


class CpuClock:
    shallowest_queue = 0
    counts_idle_time = False
    now = staticmethod(time.perf_counter_ns)

    def __init__(self) -> None:
        self._device = wp.get_device("cpu")
        self._buffers = HostBuffers()

    def describe(self) -> dict[str, Any]:
        return {"device": "cpu", "device_name": processor_name(), "queued": False, "emulated": False}

    def close(self) -> None:
        self._buffers = HostBuffers()

    def lane(self, device: Any, stream: Any) -> Lane | None:
        if stream is not None or (device is not None and wp.get_device(device).is_cuda):
            raise ValueError('this recorder times the CPU; make it with device="cuda" to time a GPU')
        if self._device.is_capturing:
            raise CaptureError
        return None

    def is_capturing(self, lane: Lane) -> bool:
        return False

    def mark(self, lane: Lane) -> Any:
        return self.now()

    def read(self, start: Any, end: Any) -> tuple[int, int] | None:
        return start, end - start

    def wait(self, mark: Any) -> None:
        """Nothing is ever queued."""

    def drain(self, array: Any = None) -> None:
        if array is not None:
            wp.synchronize_device(device_of(array))

    def hold(self, lane: Lane) -> None:
        """Nothing is ever queued."""

    def release(self) -> bool:
        return True

    def stamp_ring(self, lane: Lane | None) -> Ring | None:
        from timing.graphs import cpu_stamps  # it has a kernel, which a program that loads them all would compile

        return cpu_stamps.of_this_process().ring

    def stamp(self, lane: Lane, number: int) -> None:
        from timing.graphs import cpu_stamps

        cpu_stamps.of_this_process().write(number)

    def copy(self, array: Any, reuse: bool) -> Copy:
        return self._buffers.copy(array, reuse)

    def peak_memory(self) -> int | None:
        """The whole process's peak, since the CPU device has no memory of its own."""
        if sys.platform == "win32":
            return int(psutil.Process().memory_info().peak_wset)
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, psutil.Process().memory_info().rss)

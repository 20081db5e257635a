"""Stamps on the CPU, where Warp replays a graph in native code.

The kernel reads the clock behind `time.perf_counter_ns` through Python's C interface. A call back into Python
would do that too, but it would swallow a Ctrl-C.
"""

import ctypes
import functools
import sys

import numpy as np
import warp as wp

from timing.clocks.stamps.ring import NUMBER_BITS, SLOTS, Ring

wp.set_module_options({"enable_backward": False})

_CLOCK_NAME = "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounterWithInfo"


@wp.func_native(f"""
#ifndef __CUDA_ARCH__
    long long now = 0;
    using Clock = wp::int32 (*)(long long*, void*);
    reinterpret_cast<Clock>(clock)(&now, nullptr);
    long long position = __atomic_fetch_add(reinterpret_cast<long long*>(written), 1, __ATOMIC_RELAXED);
    long long* slot = reinterpret_cast<long long*>(ring) + 2 * (position % {SLOTS});
    slot[1] = now;
    __atomic_store_n(slot, ((position / {SLOTS} + 1) << {NUMBER_BITS}) | number, __ATOMIC_RELEASE);
#endif
""")
def _write_stamp(clock: wp.uint64, written: wp.uint64, ring: wp.uint64, number: wp.int64) -> None:
    """Write one stamp into the ring. `clock`, `written` and `ring` are addresses."""


@wp.kernel
def timing_stamp(clock: wp.uint64, written: wp.uint64, ring: wp.uint64, number: wp.int64) -> None:
    _write_stamp(clock, written, ring, number)


class CpuStamps:
    card = 0

    def __init__(self) -> None:
        self.ring = Ring()
        self._written = np.zeros(1, np.int64)

    def capture(self, number: int) -> None:
        """Add a stamp to the graph that is being captured."""
        clock = ctypes.cast(getattr(ctypes.pythonapi, _CLOCK_NAME), ctypes.c_void_p).value
        with wp.ScopedLogLevel(wp.LOG_WARNING):
            arguments = [clock, self._written.ctypes.data, self.ring.slots.ctypes.data, number]
            wp.launch(timing_stamp, 1, arguments, device="cpu", record_tape=False)

    def clock_offset(self) -> int:
        """Return 0, since CPU stamps are on the host's clock already."""
        return 0


@functools.cache
def of_this_process() -> CpuStamps:
    return CpuStamps()

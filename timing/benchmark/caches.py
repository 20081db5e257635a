"""Empties the L2 cache by reading a larger buffer.

Writing one would leave the cache full of changed lines, and the timed call would pay for writing those back.
"""

from collections.abc import Callable

import numpy as np
import warp as wp

from timing.clocks import driver

_CPU_BYTES = 64 << 20  # over any core's L2
_CACHES_READ = 4  # a cache does not evict strictly by age, so once through would leave some of it


def cache_flusher(device: wp.Device) -> Callable[[], None]:
    if device.is_cpu:
        on_host = np.ones(_CPU_BYTES // 8, np.int64)
        return lambda: on_host.max()
    from timing.benchmark.kernels import read_all

    cache_bytes = driver.l2_cache_bytes(device.ordinal)
    with wp.ScopedLogLevel(wp.LOG_WARNING):
        wp.load_module(read_all.module, device=device)
    zeros = wp.zeros(_CACHES_READ * cache_bytes // 4, wp.int32, device=device)

    def flush() -> None:
        wp.synchronize_device(device)  # the set-up may still be running on another stream
        wp.launch(read_all, zeros.size, [zeros], device=device, record_tape=False)

    return flush

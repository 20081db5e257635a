"""A kernel of a known length, for probes, tests and benchmarks."""

import warp as wp

wp.set_module_options({"enable_backward": False})


@wp.func_native("""
#ifdef __CUDA_ARCH__
    long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    return 0;
#endif
""")
def device_time() -> wp.int64:
    """The device's wall clock [ns]."""


@wp.kernel
def spin(duration: wp.int64) -> None:
    """Keep one device thread busy for `duration` [ns]. CUDA only."""
    deadline = device_time() + duration
    while device_time() < deadline:
        pass

"""Kernels that only pass time: the gate, and work of a known length."""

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


@wp.func_native("return *(volatile int*)(words.data + index);")
def peek(words: wp.array[wp.int32], index: int) -> wp.int32:
    """Read a word that the host may be changing."""


@wp.kernel
def timing_gate(words: wp.array[wp.int32], ticket: int, patience: wp.int64) -> None:
    """Spin until the host writes `ticket` to word 0; after `patience` [ns], say so in word 1 and stop."""
    deadline = device_time() + patience
    while peek(words, 0) - ticket < 0:
        if device_time() > deadline:
            words[1] = ticket
            return


@wp.kernel
def spin(duration: wp.int64) -> None:
    """Keep one device thread busy for `duration` [ns]. CUDA only."""
    deadline = device_time() + duration
    while device_time() < deadline:
        pass

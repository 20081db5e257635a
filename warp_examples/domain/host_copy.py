"""The few numbers that the host and the device pass back and forth."""

import numpy as np
import warp as wp


class HostCopy:
    """A copy of a small device array in the host's memory, pinned for a GPU.

    Transfers are queued, and can be part of a graph, so several share one wait. `array.numpy()` and `array.assign()`
    each take the host longer than a step takes a GPU.
    """

    values: np.ndarray
    """The host's copy. Read or write it only once the device has finished the last transfer."""

    def __init__(self, like: wp.array) -> None:
        self._memory = wp.zeros(like.shape, like.dtype, device="cpu", pinned=like.device.is_cuda)
        self.values = self._memory.numpy()
        self.on_device = wp.array(ptr=self._memory.ptr, dtype=like.dtype, shape=like.shape, device=like.device)
        """The same memory, for a kernel to read or write where it is."""

    def launch_read(self, array: wp.array) -> None:
        wp.copy(self._memory, array)

    def launch_write(self, array: wp.array) -> None:
        wp.copy(array, self._memory)

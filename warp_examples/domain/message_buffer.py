"""Buffers that kernels fill and MPI sends, with one segment for each rank.

The buffers are in the host's memory, pinned for a GPU. Kernels read and write them where they are, so any MPI can take
them.
"""

from typing import Any

import numpy as np
import warp as wp

from warp_examples.core.capacity import capacity_for


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Return where each of the consecutive segments with these lengths begins."""
    return np.asarray(np.cumsum(counts) - counts)


class MessageBuffer:
    """Items of one type, of which each takes `width` elements of the array. An item's size is a multiple of 8 bytes."""

    def __init__(self, dtype: Any, device: wp.Device, width: int = 1) -> None:
        self._dtype, self._device, self._width = dtype, device, width
        self._capacity = 0
        self.lay_out(np.zeros(0, int))

    def lay_out(self, counts: np.ndarray) -> bool:
        """Make a segment of this many items for each rank. Return whether `on_device` is a new array."""
        self.count = int(counts.sum())
        capacity = capacity_for(self.count, self._capacity)
        is_new = capacity != self._capacity
        if is_new:
            self._allocate(capacity)
        self.by_rank = {
            rank: self._words[start : start + count]
            for rank, (start, count) in enumerate(zip(starts_of(counts).tolist(), counts.tolist(), strict=True))
            if count
        }
        """Each rank's segment, as 64-bit words."""
        return is_new

    def _allocate(self, capacity: int) -> None:
        wp.synchronize_device(self._device)  # a kernel may still be reading the old memory
        self._capacity, length = capacity, capacity * self._width
        words = self._width * wp.types.type_size_in_bytes(self._dtype) // 8
        self._memory = wp.empty((capacity, words), wp.int64, device="cpu", pinned=self._device.is_cuda)
        self._words = self._memory.numpy()
        self.on_device = wp.array(ptr=self._memory.ptr, dtype=self._dtype, shape=length, device=self._device)

    def fill(self, items: np.ndarray) -> None:
        """Write all the items from the host."""
        if self.count:
            self._words[: self.count] = np.ascontiguousarray(items).reshape(self.count, -1).view(np.int64)

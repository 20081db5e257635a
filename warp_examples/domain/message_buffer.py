"""Buffers that kernels fill and ranks send, with one segment for each rank.

A buffer for MPI is in the host's memory, pinned for a GPU. Kernels read and write it where it is, so any MPI can take
it. A buffer for NCCL is in the device's memory.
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

    def __init__(self, dtype: Any, device: wp.Device, width: int = 1, on_host: bool = True) -> None:
        self._dtype, self._device, self._width, self._on_host = dtype, device, width, on_host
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
        """Each rank's segment, as 64-bit words: a NumPy array on the host, or else a Warp array."""
        return is_new

    def _allocate(self, capacity: int) -> None:
        wp.synchronize_device(self._device)  # a kernel may still be reading the old memory
        self._capacity, length = capacity, capacity * self._width
        words = self._width * wp.types.type_size_in_bytes(self._dtype) // 8
        place = {"device": "cpu", "pinned": self._device.is_cuda} if self._on_host else {"device": self._device}
        self._memory = wp.empty((capacity, words), wp.int64, **place)
        self._words = self._memory.numpy() if self._on_host else self._memory
        self.on_device = wp.array(ptr=self._memory.ptr, dtype=self._dtype, shape=length, device=self._device)

    def fill(self, items: np.ndarray) -> None:
        """Write all the items from the host."""
        if self.count:
            self._words[: self.count] = np.ascontiguousarray(items).reshape(self.count, -1).view(np.int64)

"""Device-to-host copies through buffers that are kept between frames."""

import weakref
from dataclasses import dataclass

import numpy as np
import warp as wp

from timing.clocks.calls import native_library
from timing.errors import DeviceError


@dataclass(slots=True)
class BufferedCopy:
    source: wp.array
    target: wp.array
    shared: bool
    """Whether the next readback writes to `target` too."""
    nbytes: int

    def run(self) -> None:
        source, device = self.source, self.source.device
        if device.is_cuda and source.is_contiguous and self.nbytes:  # wp.copy's checks outlast a small copy
            core, stream = native_library(), device.stream.cuda_stream
            queued = core.wp_memcpy_d2h(device.context, self.target.ptr, source.ptr, self.nbytes, stream)
            if not (queued and core.wp_cuda_stream_synchronize(stream)):
                raise DeviceError(f"the copy from {device} failed")
        else:
            wp.copy(self.target, source)
            wp.synchronize_stream(device)

    def result(self) -> np.ndarray:
        view = np.asarray(self.target) if self.nbytes else self.target.numpy()
        return view.copy() if self.shared else view


class HostBuffers:
    """One pinned staging buffer for all arrays, and one buffer for each array read with `reuse`."""

    def __init__(self) -> None:
        self._staging: wp.array | None = None
        self._own: dict[int, wp.array] = {}

    def copy(self, array: wp.array, reuse: bool) -> BufferedCopy:
        if not isinstance(array, wp.array):
            raise TypeError(f"readback takes a Warp array, not {type(array).__name__}")
        nbytes = array.size * wp.types.type_size_in_bytes(array.dtype)
        pinned = array.device.is_cuda and nbytes > 0
        if reuse:
            if id(array) not in self._own:
                self._own[id(array)] = wp.empty(array.shape, array.dtype, device="cpu", pinned=pinned)
                weakref.finalize(array, self._own.pop, id(array), None)
            return BufferedCopy(array, self._own[id(array)], False, nbytes)
        if not pinned:
            return BufferedCopy(array, wp.empty(array.shape, array.dtype, device="cpu"), False, nbytes)
        if self._staging is None or self._staging.capacity < nbytes:
            self._staging = None
            self._staging = wp.empty((-(-nbytes // 4096), 4096), wp.uint8, device="cpu", pinned=True)
        view = wp.array(ptr=self._staging.ptr, dtype=array.dtype, shape=array.shape, device="cpu")
        return BufferedCopy(array, view, True, nbytes)

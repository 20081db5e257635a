"""Device-to-host copies of Warp, PyTorch and CuPy arrays, through buffers that are kept between frames."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import warp as wp

from timing.clocks import driver

_DLPACK_CUDA = (2, 13)  # device memory and managed memory


def device_of(array: Any) -> wp.Device:
    if isinstance(array, wp.array):
        return array.device
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"readback takes a Warp, PyTorch or CuPy array, not {type(array).__name__}")
    kind, ordinal = array.__dlpack_device__()
    return wp.get_device(f"cuda:{ordinal}" if kind in _DLPACK_CUDA else "cpu")


@dataclass(slots=True)
class BufferedCopy:
    """A device-to-host copy whose buffers are ready, so that `run` is the transfer alone."""

    run: Callable[[], None]
    view: np.ndarray
    shared: bool
    """Whether the next readback writes to the view's memory too."""
    nbytes: int

    def result(self) -> np.ndarray:
        return self.view.copy() if self.shared else self.view


def _transfer(source: object, address: int, target: np.ndarray, device: wp.Device) -> Callable[[], None]:
    """Return a function that copies contiguous device memory. `wp.copy`'s checks would outlast a small copy."""

    def run(keep_alive: object = source) -> None:
        with driver.in_context(device.context):
            driver.call("cuMemcpyDtoH_v2", target_address, address, target.nbytes)

    target_address = target.ctypes.data
    return run


def _copy_with_warp(target: wp.array, source: wp.array) -> None:
    wp.copy(target, source)
    wp.synchronize_device(source.device)


def _contiguous(array: Any) -> Any:
    """A PyTorch or CuPy array with its values in plain row order, copied only if they are not."""
    if hasattr(array, "detach"):
        return array.detach().resolve_conj().resolve_neg().contiguous()
    return array if array.flags.c_contiguous else array.copy(order="C")


def _numpy_type(array: Any) -> np.dtype:
    name = str(array.dtype).removeprefix("torch.")
    try:
        return array.dtype if isinstance(array.dtype, np.dtype) else np.dtype(name)
    except TypeError:
        raise TypeError(f"NumPy has no {name}; convert the array to float32 before the readback") from None


def _pinned_bytes(nbytes: int) -> np.ndarray:
    pages = -(-nbytes // 4096)  # each of a Warp array's dimensions must stay below 2³¹
    return np.asarray(wp.empty((pages, 4096), wp.uint8, device="cpu", pinned=True)).reshape(-1)


class HostBuffers:
    """One pinned staging buffer for all arrays, and one buffer for each array read with `reuse`."""

    def __init__(self) -> None:
        self._staging: np.ndarray = np.empty(0, np.uint8)
        self._own: dict[int, np.ndarray] = {}
        self._repeats: dict[int, tuple[object, BufferedCopy]] = {}

    def copy(self, array: Any, reuse: bool) -> BufferedCopy:
        if not isinstance(array, wp.array):
            return self._copy_foreign(array, reuse)
        layout = (array.ptr, array.shape, array.strides, array.dtype)
        if reuse and (repeat := self._repeats.get(id(array))) and repeat[0] == layout:
            return repeat[1]
        nbytes = array.size * wp.types.type_size_in_bytes(array.dtype)
        if not nbytes:
            return BufferedCopy(lambda: None, wp.empty(array.shape, array.dtype, device="cpu").numpy(), False, 0)
        memory = self._memory_for(array, nbytes, array.device, reuse)
        target = wp.array(ptr=memory.ctypes.data, dtype=array.dtype, shape=array.shape, device="cpu")
        typed = np.asarray(target)
        view = memory[:nbytes].view(typed.dtype).reshape(typed.shape)  # this view keeps the memory alive
        shared = memory is self._staging
        if array.device.is_cpu or not array.is_contiguous:
            return BufferedCopy(partial(_copy_with_warp, target, array), view, shared, nbytes)
        copy = BufferedCopy(_transfer(None, array.ptr, view, array.device), view, shared, nbytes)
        if reuse:
            self._repeats[id(array)] = layout, copy
        return copy

    def _copy_foreign(self, array: Any, reuse: bool) -> BufferedCopy:
        device, dtype = device_of(array), _numpy_type(array)
        nbytes = math.prod(array.shape) * dtype.itemsize
        if not nbytes:
            return BufferedCopy(lambda: None, np.empty(tuple(array.shape), dtype), False, 0)
        memory = self._memory_for(array, nbytes, device, reuse)
        view = memory[:nbytes].view(dtype).reshape(tuple(array.shape))
        source = _contiguous(array)
        if device.is_cpu:
            return BufferedCopy(partial(np.copyto, view, np.asarray(source)), view, False, nbytes)
        driver.synchronize(device.context)  # Making the array contiguous may have launched a kernel.
        address = source.__cuda_array_interface__["data"][0]
        return BufferedCopy(_transfer(source, address, view, device), view, memory is self._staging, nbytes)

    def _memory_for(self, array: Any, nbytes: int, device: wp.Device, reuse: bool) -> np.ndarray:
        allocate = _pinned_bytes if device.is_cuda else partial(np.empty, dtype=np.uint8)
        if reuse:
            key = id(array)
            if key not in self._own:
                weakref.finalize(array, _forget, key, self._own, self._repeats)
            if key not in self._own or self._own[key].size < nbytes:
                self._own[key] = allocate(nbytes)
            return self._own[key]
        if device.is_cpu:
            return allocate(nbytes)
        if self._staging.size < nbytes:
            self._staging = np.empty(0, np.uint8)  # free the old buffer first
            self._staging = allocate(nbytes)
        return self._staging


def _forget(key: int, *tables: dict[int, Any]) -> None:
    for table in tables:
        table.pop(key, None)

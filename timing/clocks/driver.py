"""The few CUDA driver calls that timing needs.

Warp's own wrappers hide errors: a failed event reads as "not finished" for ever, and its elapsed
time as 0. These return the driver's status.
"""

import ctypes
import functools
import sys

from timing.errors import DeviceError

NOT_READY = 600
_NO_DEVICE = 100


@functools.cache
def library() -> ctypes.CDLL:
    cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    pointer = ctypes.c_void_p
    for name, count in (
        ("cuEventRecord", 2),
        ("cuEventSynchronize", 1),
        ("cuEventElapsedTime", 3),
        ("cuStreamIsCapturing", 2),
        ("cuMemHostGetFlags", 2),
    ):
        getattr(cuda, name).argtypes = [pointer] * count
    return cuda


@functools.cache
def no_gpu() -> bool:
    """True when there is no driver, or a driver with no card."""
    try:
        return bool(library().cuInit(0) == _NO_DEVICE)
    except OSError:
        return True


def check(status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        library().cuGetErrorString(status, ctypes.byref(text))
        raise DeviceError(f"the device failed: {(text.value or b'unknown').decode()} (CUDA error {status})")


def is_pinned(address: int) -> bool:
    return bool(library().cuMemHostGetFlags(ctypes.byref(ctypes.c_uint()), address) == 0)


def is_capturing(stream: int | None) -> bool:
    status = ctypes.c_int()
    return bool(library().cuStreamIsCapturing(stream, ctypes.byref(status)) or status.value)

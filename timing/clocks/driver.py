"""The CUDA driver, through `cuda-bindings`. Import this only where there is a GPU.

Warp's own wrappers hide errors: a failed event reads as "not finished" for ever, and its elapsed
time as 0. The driver's calls return their status.
"""

from typing import Any

from cuda.bindings import driver as cuda

from timing.errors import DeviceError
from timing.own_calls import own_calls

NOT_READY = cuda.CUresult.CUDA_ERROR_NOT_READY
INVALID_HANDLE = cuda.CUresult.CUDA_ERROR_INVALID_HANDLE
LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
_RELAXED = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_MEMORY_TYPE = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
_HOST_MEMORY = int(cuda.CUmemorytype.CU_MEMORYTYPE_HOST)


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status. Raises `DeviceError` if it failed."""
    if status := result[0]:
        text = cuda.cuGetErrorString(status)[1] or b"unknown"
        raise DeviceError(f"the device failed: {text.decode()} (CUDA error {int(status)})")
    return result[-1]


class InContext:
    """Inside this, calls go to `context`, are not heard by sources, and cannot break a graph capture."""

    __slots__ = ("_context", "_mode")

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        checked(cuda.cuCtxPushCurrent(self._context))
        self._mode = cuda.cuThreadExchangeStreamCaptureMode(_RELAXED)[1]
        own_calls.depth += 1

    def __exit__(self, *exception: object) -> None:
        own_calls.depth -= 1
        if self._mode is not None:  # it is None once the device has failed
            cuda.cuThreadExchangeStreamCaptureMode(self._mode)
        cuda.cuCtxPopCurrent()


def memory_kind(address: int) -> str:
    """`device`, `pinned` or `pageable`. Managed memory counts as the device's."""
    status, kind = cuda.cuPointerGetAttribute(_MEMORY_TYPE, address)
    if status:
        return "pageable"
    return "pinned" if int(kind) == _HOST_MEMORY else "device"


def is_capturing(stream: Any) -> bool:
    """Whether the stream is being captured, or cannot be used because of a capture."""
    status, capture = cuda.cuStreamIsCapturing(stream)
    return bool(capture) or status == cuda.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT

"""The CUDA driver, through `cuda-bindings`. Import this only where there is a GPU.

Warp's own wrappers hide errors: a failed event reads as "not finished" for ever, and its elapsed
time as 0. The driver's calls return their status.
"""

from typing import Any

from cuda.bindings import driver as cuda

from timing.errors import DeviceError
from timing.own_calls import own_call, own_calls

NOT_READY = cuda.CUresult.CUDA_ERROR_NOT_READY
INVALID_HANDLE = cuda.CUresult.CUDA_ERROR_INVALID_HANDLE
LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
_RELAXED = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_RECORDING = cuda.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
_PTX_HEADER = ".version 7.0\n.target sm_52\n.address_size 64\n"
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


def stream_handle(stream: Any) -> int:
    """The driver's handle of a Warp, PyTorch or CuPy stream."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1] or 0)
    for attribute in ("cuda_stream", "ptr"):  # older PyTorch and CuPy
        if hasattr(stream, attribute) and hasattr(stream, "wait_event"):
            return int(getattr(stream, attribute) or 0)
    raise TypeError(f"stream takes a Warp, PyTorch or CuPy stream, not {type(stream).__name__}")


def is_capturing(stream: Any) -> bool:
    """Whether the stream is being captured, or cannot be used because of a capture."""
    status, capture = cuda.cuStreamIsCapturing(stream)
    return bool(capture) or status == cuda.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT


def is_recording(stream: int) -> bool:
    """Whether a launch on the stream would go into a graph. It would not if the capture has failed."""
    status, capture = cuda.cuStreamIsCapturing(stream)
    return not status and capture == _RECORDING


def load_kernel(ptx: str, name: str) -> Any:
    """Compile one of the timer's own kernels, for the current context."""
    module = checked(cuda.cuModuleLoadData((_PTX_HEADER + ptx).encode() + b"\0"))
    return checked(cuda.cuModuleGetFunction(module, name.encode()))


def launch_one_thread(kernel: Any, stream: Any, arguments: int = 0) -> None:
    """`arguments` is the address of a list of the addresses of the kernel's arguments."""
    checked(own_call(cuda.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))


def mapped_memory(nbytes: int) -> tuple[int, int]:
    """Allocate host memory that the device can reach, and return its addresses on the host and on the device."""
    memory = checked(cuda.cuMemHostAlloc(nbytes, cuda.CU_MEMHOSTALLOC_DEVICEMAP))
    return int(memory), int(checked(cuda.cuMemHostGetDevicePointer(memory, 0)))

"""The few CUDA driver calls that the timer makes. Importing this loads nothing, and neither does it start CUDA.

Warp's own wrappers hide errors, and `cuda-bindings` is tied to one major version of CUDA. These calls are the same in
CUDA 12 and 13, and all their arguments are integers or addresses.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns as now
from typing import Any, NamedTuple
from uuid import UUID

from timing.support.errors import DeviceError

NOT_READY = 600
LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
_NO_DEVICE = 100
_CAPTURE_IMPLICIT = 906
_RELAXED_CAPTURE = 2
_RECORDING = 1
_NON_BLOCKING = 1
_MAPPED = 2
_MEMORY_TYPE, _HOST_MEMORY = 2, 1
_KERNEL_EXEC_TIMEOUT, _L2_CACHE_SIZE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 17, 38, 75, 76
_PTX_HEADER = ".version 7.0\n.target sm_52\n.address_size 64\n"
_Arguments = ctypes.c_uint64 * 11

uses_wddm = sys.platform == "win32" or os.path.exists("/dev/dxg")
"""Whether this is Windows's driver model, which WSL 2 shares. Launches and events can then wait in a batch."""
call_untraced: Callable[[int, Any], int] | None = None
"""Makes a call that CUPTI's listener ignores. The listener sets this when it is loaded."""
call_and_wait: Callable[..., int] | None = None
"""Does the work of `finishing_time` in native code. `GpuCalls.start` sets this if there is a listener."""


class Card(NamedTuple):
    alias: str
    name: str
    uuid: str


@functools.cache
def library() -> ctypes.CDLL | None:
    """Load the driver, or return None where there is none."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


@functools.cache
def address_of(name: str) -> int:
    return ctypes.cast(getattr(library(), name), ctypes.c_void_p).value or 0


def attempt_traced(name: str, *arguments: int) -> int:
    """Make a call that the listener takes for the program's, and return its status."""
    return int(getattr(library(), name)(*map(ctypes.c_uint64, arguments)))


def attempt(name: str, *arguments: int) -> int:
    """Make a call, and return its status."""
    if call_untraced:
        return call_untraced(address_of(name), _Arguments(*arguments))
    return attempt_traced(name, *arguments)


def check(status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        attempt("cuGetErrorString", status, ctypes.addressof(text))
        raise DeviceError(f"the device failed: {(text.value or b'unknown').decode()} (CUDA error {status})")


def call(name: str, *arguments: int) -> None:
    """Make a call, and raise `DeviceError` if it fails."""
    check(attempt(name, *arguments))


def get(name: str, *arguments: int) -> int:
    """Make a call whose first argument is the address of its result, and return that result."""
    result = ctypes.c_uint64()
    call(name, ctypes.addressof(result), *arguments)
    return result.value


def finishing_time(stream: int, name: str, *arguments: int) -> int:
    """Make a call that queues work on the stream, and return a host time by which that work had finished.

    The time is late by however long waking takes. Python code would wake only once it had the GIL back, which a busy
    thread keeps for 5 ms.
    """
    if call_and_wait is None:
        call(name, *arguments)
        call("cuStreamSynchronize", stream)
        return now()
    wait, time = address_of("cuStreamSynchronize"), ctypes.c_int64()
    check(call_and_wait(address_of(name), _Arguments(*arguments), wait, stream, ctypes.byref(time)))
    return time.value


def version() -> int:
    """The newest CUDA that the driver runs, such as 13000, or 0 if there is no driver."""
    found = ctypes.c_int()
    return found.value if library() and not attempt("cuDriverGetVersion", ctypes.addressof(found)) else 0


def has_no_gpu() -> bool:
    """True when there is no driver, or a driver with no card. Asking starts CUDA."""
    return library() is None or attempt("cuInit", 0) == _NO_DEVICE


def is_started() -> bool:
    """Whether anything in this process has started CUDA."""
    count = ctypes.c_int()
    return library() is not None and not attempt("cuDeviceGetCount", ctypes.addressof(count))


def current_context() -> int:
    """This thread's context, or 0."""
    context = ctypes.c_uint64()
    return context.value if library() and not attempt("cuCtxGetCurrent", ctypes.addressof(context)) else 0


def describe_card(ordinal: int) -> Card:
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    call("cuDeviceGetName", ctypes.addressof(name), len(name), ordinal)
    call("cuDeviceGetUuid_v2", ctypes.addressof(uuid), ordinal)
    return Card(f"cuda:{ordinal}", name.value.decode(), f"GPU-{UUID(bytes=uuid.raw)}")


def architectures() -> list[int]:
    """Each card's compute capability, such as 86. There are none unless CUDA has started."""
    attribute = functools.partial(get, "cuDeviceGetAttribute")
    cards = range(get("cuDeviceGetCount") if is_started() else 0)
    return [10 * attribute(_CAPABILITY_MAJOR, card) + attribute(_CAPABILITY_MINOR, card) for card in cards]


def l2_cache_bytes(ordinal: int) -> int:
    return get("cuDeviceGetAttribute", _L2_CACHE_SIZE, ordinal)


def has_watchdog(ordinal: int) -> bool:
    """Whether the system stops work that keeps this card busy for too long, as it does on a card with a display."""
    return bool(get("cuDeviceGetAttribute", _KERNEL_EXEC_TIMEOUT, ordinal))


@contextmanager
def in_context(context: int) -> Iterator[None]:
    """Make `context` current in the block, in a mode in which calls cannot break another thread's graph capture."""
    mode, popped = ctypes.c_int(_RELAXED_CAPTURE), ctypes.c_uint64()
    call("cuCtxPushCurrent_v2", context)
    try:
        attempt("cuThreadExchangeStreamCaptureMode", ctypes.addressof(mode))
        yield
    finally:
        attempt("cuThreadExchangeStreamCaptureMode", ctypes.addressof(mode))
        attempt("cuCtxPopCurrent_v2", ctypes.addressof(popped))


def synchronize(context: int) -> None:
    with in_context(context):
        call("cuCtxSynchronize")


def node_types(graph: int) -> list[int]:
    """The `CUgraphNodeType` of each of a graph's own nodes."""
    count, node_type, types = ctypes.c_size_t(), ctypes.c_int(), []
    call("cuGraphGetNodes", graph, 0, ctypes.addressof(count))
    nodes = (ctypes.c_uint64 * count.value)()
    call("cuGraphGetNodes", graph, ctypes.addressof(nodes), ctypes.addressof(count))
    for node in nodes:
        call("cuGraphNodeGetType", node, ctypes.addressof(node_type))
        types.append(node_type.value)
    return types


def context_of(stream: int) -> int:
    context = ctypes.c_uint64()
    call("cuStreamGetCtx", stream, ctypes.addressof(context))
    return context.value


def kernel_name(kernel: int) -> str:
    name = ctypes.c_char_p()
    if not hasattr(library(), "cuFuncGetName") or attempt("cuFuncGetName", ctypes.addressof(name), kernel):
        return "kernel"
    return (name.value or b"kernel").decode(errors="replace")


def new_stream() -> int:
    """A stream of the current context that waits for no other."""
    return get("cuStreamCreate", _NON_BLOCKING)


def memory_kind(address: int) -> str:
    """Return `device`, `pinned` or `pageable`. Managed memory counts as the device's."""
    kind = ctypes.c_uint()
    if attempt("cuPointerGetAttribute", ctypes.addressof(kind), _MEMORY_TYPE, address):
        return "pageable"
    return "pinned" if kind.value == _HOST_MEMORY else "device"


def stream_handle(stream: Any) -> int:
    """The driver's handle of a Warp, PyTorch or CuPy stream."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1] or 0)
    for attribute in ("cuda_stream", "ptr"):  # Older PyTorch and CuPy have these.
        if hasattr(stream, attribute) and hasattr(stream, "wait_event"):
            return int(getattr(stream, attribute) or 0)
    raise TypeError(f"stream takes a Warp, PyTorch or CuPy stream, not {type(stream).__name__}")


def _capture_status(stream: int) -> tuple[int, int]:
    capture = ctypes.c_int()
    return attempt("cuStreamIsCapturing", stream, ctypes.addressof(capture)), capture.value


def is_capturing(stream: int) -> bool:
    """Whether the stream is being captured, or cannot be used because of a capture."""
    status, capture = _capture_status(stream)
    return bool(capture) or status == _CAPTURE_IMPLICIT


def is_recording(stream: int) -> bool:
    """Whether a launch on the stream would go into a graph. It would not if the capture has failed."""
    return _capture_status(stream) == (0, _RECORDING)


def flush(context: int, stream: int) -> None:
    """Send the device whatever the driver is holding back for a batch. A query does that, and never waits."""
    if uses_wddm:
        with in_context(context):
            if not is_capturing(stream):  # A query would spoil a capture.
                attempt("cuStreamQuery", stream)


def load_kernel(ptx: str, name: str) -> int:
    """Compile one of the timer's own kernels, for the current context."""
    source, entry = (ctypes.create_string_buffer(text.encode()) for text in (_PTX_HEADER + ptx, name))
    return get("cuModuleGetFunction", get("cuModuleLoadData", ctypes.addressof(source)), ctypes.addressof(entry))


@contextmanager
def arguments_for_one_thread(kernel: int, stream: int, *arguments: int) -> Iterator[tuple[int, ...]]:
    """Yield the arguments of `cuLaunchKernel` for one thread. The kernel's parameters must all be 64-bit integers."""
    values = [ctypes.c_uint64(argument) for argument in arguments]
    addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    yield kernel, 1, 1, 1, 1, 1, 1, 0, stream, ctypes.addressof(addresses), 0


def launch_one_thread(kernel: int, stream: int, *arguments: int) -> None:
    with arguments_for_one_thread(kernel, stream, *arguments) as launch:
        call("cuLaunchKernel", *launch)


def mapped_memory(nbytes: int) -> tuple[int, int]:
    """Allocate host memory that the device can reach, and return its addresses on the host and on the device."""
    memory = get("cuMemHostAlloc", nbytes, _MAPPED)
    return memory, get("cuMemHostGetDevicePointer_v2", memory, 0)

"""The driver calls that CUPTI is asked to report, and how to read the arguments of each.

CUPTI hands over a call's arguments as a C struct. Here that is read as 8-byte words, since every
argument that matters is a pointer or a size. The layouts are those of CUPTI's generated_cuda_meta.h.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import partial

from timing.clocks import driver
from timing.clocks.driver import cuda
from timing.own_calls import own_calls
from timing.sources import call_hooks
from timing.sources.call_hooks import Finish
from timing.sources.protocol import Call, Launch, Listener

Words = ctypes.Array[ctypes.c_uint64]
words_at = (ctypes.c_uint64 * 10).from_address
Handler = Callable[[Listener, int, Words, int], Finish]
"""Takes the listener, the context, the arguments, and the stream that a handle of 0 stands for."""

# The word that holds the stream; None where the call has no such argument and uses the default stream.
_QUEUED_WORK = {
    "cuLaunchHostFunc": 0,
    "cuMemcpyDtoDAsync_v2": 3,
    "cuMemcpyDtoD_v2": None,
    "cuMemcpyPeerAsync": 5,
    "cuMemcpyPeer": None,
    "cuMemcpy3DPeerAsync": 1,
    "cuMemcpy3DPeer": None,
    "cuMemcpyAtoA_v2": None,
    "cuMemcpyAtoD_v2": None,
    "cuMemcpyDtoA_v2": None,
    "cuMemcpyBatchAsync": 8,
    "cuMemcpyBatchAsync_v2": 7,
    "cuMemcpy3DBatchAsync": 4,
    "cuMemcpy3DBatchAsync_v2": 3,
    **{f"cuMemsetD{bits}Async": 3 for bits in (8, 16, 32)},
    **{f"cuMemsetD2D{bits}Async": 5 for bits in (8, 16, 32)},
    **{f"cuMemsetD{bits}_v2": None for bits in (8, 16, 32)},
    **{f"cuMemsetD2D{bits}_v2": None for bits in (8, 16, 32)},
}
_HOST_CALLS = {
    Call.SYNC: ("cuCtxSynchronize", "cuCtxSynchronize_v2", "cuEventSynchronize"),
    Call.POLL: ("cuEventQuery", "cuStreamQuery"),
    Call.MAY_WAIT: (
        *("cuMemFree_v2", "cuMemFreeHost", "cuMemHostUnregister", "cuMemUnmap", "cuMemPoolTrimTo"),
        *("cuArrayDestroy", "cuMipmappedArrayDestroy", "cuDeviceGraphMemTrim"),
        *("cuStreamCreate", "cuStreamCreateWithPriority", "cuCtxSetLimit"),
        *("cuGraphicsMapResources", "cuGraphicsUnmapResources", "cuGraphicsUnregisterResource"),
        *("cuMemcpyHtoA_v2", "cuMemcpyHtoAAsync_v2", "cuMemcpyAtoH_v2", "cuMemcpyAtoHAsync_v2"),
    ),
    Call.COMPILE: (
        *("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", "cuModuleGetFunction"),
        *("cuLibraryLoadData", "cuLibraryLoadFromFile", "cuLibraryGetKernel", "cuGraphUpload"),
    ),
}
_GRAPH_BUILDS = ("cuGraphInstantiate_v2", "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams")
_CAPTURE_BEGINNINGS = ("cuStreamBeginCapture", "cuStreamBeginCapture_v2", "cuStreamBeginCaptureToGraph")
_CONFIGURED_STREAM_WORD = 4  # in a CUlaunchConfig


def _queued(position: int | None, listener: Listener, context: int, words: Words, default: int) -> Finish:
    return call_hooks.launch(listener, context, default if position is None else words[position] or default)


def _host_call(kind: Call, listener: Listener, context: int, words: Words, default: int) -> Finish:
    return call_hooks.call(listener, kind)


def _stream_synchronize(listener: Listener, context: int, words: Words, default: int) -> Finish:
    return call_hooks.call(listener, Call.SYNC, context, words[0] or default)


def _event_record(listener: Listener, context: int, words: Words, default: int) -> Finish:
    return call_hooks.event(listener, context, words[1] or default, words[0])


def _flat_copy(waits: bool, listener: Listener, context: int, words: Words, default: int) -> Finish:
    target, source, nbytes = words[0], words[1], words[2]
    stream = default if waits else words[3] or default
    kinds = driver.memory_kind(source), driver.memory_kind(target)
    return call_hooks.copy(listener, context, stream, *kinds, nbytes, waits)


def _side_of_block(kind: int, host: int, device: int) -> str:
    if kind == cuda.CUmemorytype.CU_MEMORYTYPE_HOST:
        return driver.memory_kind(int(host))
    return driver.memory_kind(int(device)) if kind == cuda.CUmemorytype.CU_MEMORYTYPE_UNIFIED else "device"


def _block_copy(layout: type, waits: bool, listener: Listener, context: int, words: Words, default: int) -> Finish:
    block = layout(_ptr=words[0])
    source = _side_of_block(block.srcMemoryType, block.srcHost, block.srcDevice)
    target = _side_of_block(block.dstMemoryType, block.dstHost, block.dstDevice)
    nbytes = block.WidthInBytes * block.Height * getattr(block, "Depth", 1)
    stream = default if waits else words[1] or default
    return call_hooks.copy(listener, context, stream, source, target, nbytes, waits)


def _stream_destroy(listener: Listener, context: int, words: Words, default: int) -> None:
    call_hooks.stream_closing(listener, words[0])


def _graph_destroy(listener: Listener, context: int, words: Words, default: int) -> Finish:
    return call_hooks.graph_closing(listener, words[0])


def _begin_capture(listener: Listener, context: int, words: Words, default: int) -> Finish:
    listener.end_spans()
    listener.capturing.setdefault(words[0] or default, threading.get_ident())
    return partial(_forget_capture_if_over, listener, words[0] or default)


def _end_capture(listener: Listener, context: int, words: Words, default: int) -> Finish:
    return partial(_forget_capture_if_over, listener, words[0] or default)


def _forget_capture_if_over(listener: Listener, stream: int) -> None:
    """Ask the driver, since it can refuse to begin a capture or to end one."""
    if not driver.is_capturing(stream):
        listener.capturing.pop(stream, None)


class DriverCalls:
    """The handlers, and what they have learned of the program's kernels and graphs."""

    def __init__(self) -> None:
        self._loaded_kernels: set[int] = set()
        self.graphs_built: set[int] = set()
        self.older_graph_launches = 0
        """Launches of graphs that are not in `graphs_built`."""

    def handlers(self, events: bool) -> dict[str, Handler]:
        """By the driver's name for each call. With `events`, the program's own event records are heard too."""
        table: dict[str, Handler] = {
            "cuLaunchKernel": self._kernel,
            "cuLaunchCooperativeKernel": self._kernel,
            "cuLaunchKernelEx": self._configured_kernel,
            "cuGraphLaunch": self._graph,
            "cuStreamSynchronize": _stream_synchronize,
            "cuStreamDestroy_v2": _stream_destroy,
            "cuGraphExecDestroy": _graph_destroy,
            "cuStreamEndCapture": _end_capture,
            "cuModuleUnload": self._unload,
            "cuLibraryUnload": self._unload,
            "cuMemcpy2D_v2": partial(_block_copy, cuda.CUDA_MEMCPY2D, True),
            "cuMemcpy2DUnaligned_v2": partial(_block_copy, cuda.CUDA_MEMCPY2D, True),
            "cuMemcpy2DAsync_v2": partial(_block_copy, cuda.CUDA_MEMCPY2D, False),
            "cuMemcpy3D_v2": partial(_block_copy, cuda.CUDA_MEMCPY3D, True),
            "cuMemcpy3DAsync_v2": partial(_block_copy, cuda.CUDA_MEMCPY3D, False),
        }
        table |= dict.fromkeys(("cuMemcpy", "cuMemcpyDtoH_v2", "cuMemcpyHtoD_v2"), partial(_flat_copy, True))
        queued_copies = ("cuMemcpyAsync", "cuMemcpyDtoHAsync_v2", "cuMemcpyHtoDAsync_v2")
        table |= dict.fromkeys(queued_copies, partial(_flat_copy, False))
        table |= {name: partial(_queued, position) for name, position in _QUEUED_WORK.items()}
        table |= {name: partial(_host_call, kind) for kind, names in _HOST_CALLS.items() for name in names}
        table |= dict.fromkeys(_GRAPH_BUILDS, self._build_graph)
        table |= dict.fromkeys(_CAPTURE_BEGINNINGS, _begin_capture)
        if events:
            table |= dict.fromkeys(("cuEventRecord", "cuEventRecordWithFlags"), _event_record)
        return table

    def _kernel(self, listener: Listener, context: int, words: Words, default: int) -> Finish:
        if words[0] not in self._loaded_kernels:
            self._load(listener, words[0])
        return call_hooks.launch(listener, context, words[5] or default)

    def _configured_kernel(self, listener: Listener, context: int, words: Words, default: int) -> Finish:
        if words[1] not in self._loaded_kernels:
            self._load(listener, words[1])
        return call_hooks.launch(listener, context, words_at(words[0])[_CONFIGURED_STREAM_WORD] or default)

    def _load(self, listener: Listener, kernel: int) -> None:
        """Load a kernel now. The driver would do that inside its first launch, and wait for the device there."""
        self._loaded_kernels.add(kernel)
        status, is_loaded = cuda.cuFuncIsLoaded(kernel)
        if is_loaded:
            return
        finish = call_hooks.call(listener, Call.COMPILE)
        with own_calls:
            # The handle is a module's function or, from the runtime API, a library's kernel.
            (cuda.cuKernelGetFunction if status == driver.INVALID_HANDLE else cuda.cuFuncLoad)(kernel)
        assert finish is not None
        finish()

    def _unload(self, listener: Listener, context: int, words: Words, default: int) -> Finish:
        self._loaded_kernels.clear()  # the driver may reuse their handles
        return call_hooks.call(listener, Call.MAY_WAIT)

    def _graph(self, listener: Listener, context: int, words: Words, default: int) -> Finish:
        if words[0] not in self.graphs_built:
            self.older_graph_launches += 1
        return call_hooks.launch(listener, context, words[1] or default, Launch.GRAPH, graph=words[0])

    def _build_graph(self, listener: Listener, context: int, words: Words, default: int) -> Finish:
        result = ctypes.c_uint64.from_address(words[0]) if words[0] else None
        finish_compiling = call_hooks.call(listener, Call.COMPILE)

        def finish() -> None:
            if result is not None:
                self.graphs_built.add(result.value)
            assert finish_compiling is not None
            finish_compiling()

        return finish

"""The driver calls that the listener sees, and where each has its stream and its size among its arguments.

CUPTI hands over a call's arguments as a C struct, which the listener reads as 8-byte words. The layouts are those of
CUPTI's generated_cuda_meta.h.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from timing.clocks import driver
from timing.sources.calls import Kind

_NONE = -1
_IN_LAUNCH_CONFIG = -2


class Special(IntEnum):
    """Kinds that the listener deals with itself. A copy's direction is known only from its activity record."""

    BLOCKING_COPY = 32
    QUEUED_COPY = 33
    HOST_FUNCTION = 34
    BEGIN_CAPTURE = 35
    END_CAPTURE = 36
    DESTROY_STREAM = 37
    BUILD_GRAPH = 38
    UPLOAD_GRAPH = 39
    DESTROY_GRAPH = 40
    ADD_CONDITION = 41


class Rule(NamedTuple):
    kind: int
    stream_word: int = _NONE
    size_word: int = _NONE
    default_stream: int = driver.LEGACY_STREAM
    """The stream that a handle of 0 stands for."""


_RULES = {
    "cuLaunch(Cooperative)?Kernel": Rule(Kind.LAUNCH, 5),
    "cuLaunchKernelEx": Rule(Kind.LAUNCH, _IN_LAUNCH_CONFIG),
    "cuGraphLaunch": Rule(Kind.GRAPH, 1),
    r"cuMemsetD\d+_v2": Rule(Kind.LAUNCH, size_word=2),
    r"cuMemsetD\d+Async": Rule(Kind.LAUNCH, 3, 2),
    r"cuMemsetD2D\d+_v2": Rule(Kind.LAUNCH, size_word=4),
    r"cuMemsetD2D\d+Async": Rule(Kind.LAUNCH, 5, 4),
    "cuMemcpy|cuMemcpy[HD]to[HD]_v2": Rule(Special.BLOCKING_COPY, size_word=2),
    r"cuMemcpy(\wtoA|Ato\w|[23]D|2DUnaligned)_v2|cuMemcpy(3D)?Peer": Rule(Special.BLOCKING_COPY),
    "cuMemcpyAsync|cuMemcpy[HD]to[HD]Async_v2": Rule(Special.QUEUED_COPY, 3, 2),
    "cuMemcpy(HtoA|AtoH)Async_v2": Rule(Special.QUEUED_COPY, 4, 3),
    "cuMemcpyWithAttributesAsync": Rule(Special.QUEUED_COPY, 4, 2),
    "cuMemcpy[23]DAsync_v2|cuMemcpy3DPeerAsync": Rule(Special.QUEUED_COPY, 1),
    "cuMemcpy3DWithAttributesAsync": Rule(Special.QUEUED_COPY, 2),
    "cuMemcpyPeerAsync": Rule(Special.QUEUED_COPY, 5, 4),
    "cuMemcpyBatchAsync": Rule(Special.QUEUED_COPY, 8),
    "cuMemcpyBatchAsync_v2": Rule(Special.QUEUED_COPY, 7),
    "cuMemcpy3DBatchAsync": Rule(Special.QUEUED_COPY, 4),
    "cuMemcpy3DBatchAsync_v2": Rule(Special.QUEUED_COPY, 3),
    "cuLaunchHostFunc(_v2)?|cuStreamAddCallback": Rule(Special.HOST_FUNCTION, 0),
    "cuMemBatchDecompressAsync": Rule(Kind.LOST),
    "cuMem(DiscardAnd)?Prefetch(Batch)?Async(_v2)?": Rule(Kind.LOST),
    "cu(Ctx|Stream|Event)Synchronize(_v2)?": Rule(Kind.WAIT),
    "cu(Stream|Event)Query": Rule(Kind.POLL),
    "cuEventElapsedTime(_v2)?": Rule(Kind.STOPWATCH),
    "cuEventRecord(WithFlags)?|cuStreamWaitEvent": Rule(Kind.ORDERING),
    "cuMem(Alloc_v2|AllocHost_v2|HostAlloc|HostRegister_v2|AllocManaged|Create|Alloc(FromPool)?Async)": Rule(
        Kind.ALLOCATE, size_word=1
    ),
    "cuMemAllocPitch_v2|cuArray(3D)?Create_v2|cuMemMap|cuMemSetAccess": Rule(Kind.ALLOCATE),
    "cuMem(Free_v2|FreeHost|FreeAsync|HostUnregister|Unmap|Release|PoolTrimTo)": Rule(Kind.FREE),
    "cu(Mipmapped)?ArrayDestroy|cuDeviceGraphMemTrim": Rule(Kind.FREE),
    "cuStreamCreate(WithPriority)?|cuCtxSetLimit|cu(Module|Library)Unload": Rule(Kind.MAY_WAIT),
    "cuGraphics(Map|Unmap)Resources|cuGraphicsUnregisterResource": Rule(Kind.MAY_WAIT),
    "cuModuleLoad(Data|DataEx|FatBinary)?|cuLibraryLoad(Data|FromFile)|cuFuncLoad": Rule(Kind.COMPILE),
    "cuModuleGetFunction|cuKernelGetFunction|cuLibraryGetModule": Rule(Kind.COMPILE),
    "cuGraphInstantiate(_v2|WithFlags|WithParams)": Rule(Special.BUILD_GRAPH),
    "cuGraphConditionalHandleCreate": Rule(Special.ADD_CONDITION),
    "cuGraphUpload": Rule(Special.UPLOAD_GRAPH),
    "cuGraphExecDestroy": Rule(Special.DESTROY_GRAPH),
    "cuStreamBeginCapture(_v2|ToGraph)?": Rule(Special.BEGIN_CAPTURE, 0),
    "cuStreamEndCapture": Rule(Special.END_CAPTURE, 0),
    "cuStreamDestroy_v2": Rule(Special.DESTROY_STREAM, 0),
}
_NAME = re.compile(
    "(?:"
    + "|".join(f"(?P<rule{index}>{names})" for index, names in enumerate(_RULES))
    + ")(?P<per_thread>_pt[sd][zs])?"
)


def rule_for(name: str) -> Rule | None:
    """Return the listener's rule for a driver call, or None if the timer need not see that call."""
    if not (match := _NAME.fullmatch(name)):
        return None
    rule = next(rule for index, rule in enumerate(_RULES.values()) if match[f"rule{index}"])
    return rule._replace(default_stream=driver.PER_THREAD_STREAM) if match["per_thread"] else rule

"""Where there is no CUPTI: hears Warp's own calls into its native library, and no other library's."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import warp as wp

from timing.clocks import driver
from timing.own_calls import own_calls
from timing.sources import call_hooks
from timing.sources.call_hooks import Finish
from timing.sources.patches import Patches
from timing.sources.protocol import Call, Launch, Listener, Source
from timing.sources.warp_host import native_library

KNOWN_VERSIONS = ("1.17", "1.18", "1.19", "1.20")
"""Streams are picked out of private calls by position, which is safe only where that has been checked."""

_CURRENT_STREAM = 0xFFFF_FFFF_FFFF_FFFF  # how Warp says "the context's current stream"
_STREAM_ARGUMENT = {
    "wp_cuda_launch_kernel": 9,
    "wp_memcpy_d2d": 4,
    "wp_memcpy_p2p": 5,
    "wp_memcpy_batch": 5,
    "wp_memset_device": 4,
    "wp_texture_copy_device": 12,
}
_BUILT_IN_WORK = re.compile(
    r"wp_(memtile|array_\w+|\w+_sort_pairs_\w+|runlength_\w+|bsr_\w+|\w+_(refit|update|set_points))_device"
)
_BUILDS = re.compile(r"wp_((mesh|bvh|volume)_(create|rebuild)|volume_(\w*from_\w+|get_tiles|get_voxels))_device")
_HOST_CALLS = {
    Call.SYNC: re.compile(r"wp_cuda_(context_check|(context|stream|event)_synchronize)"),
    Call.POLL: re.compile(r"wp_cuda_(stream|event)_query"),
    Call.MAY_WAIT: re.compile(
        r"wp_(free_device_default|free_pinned|\w+_(destroy|reserve)_device|texture_create_device"
        r"|cuda_(stream_create|unload_module|graphics_(map|unmap)))"
    ),
    Call.COMPILE: re.compile(r"wp_(cuda_(get_kernel|graph_create_exec)|apic_get_cuda_graph(_exec)?)"),
}
Report = Callable[[Listener, tuple[Any, ...]], Finish]


def knows_this_warp() -> bool:
    return ".".join(wp.__version__.split(".")[:2]) in KNOWN_VERSIONS and native_library() is not None


def _integer(argument: Any) -> int:
    return getattr(argument, "value", argument) or 0


def _place(stream: Any = _CURRENT_STREAM) -> tuple[int, int]:
    """The current context, and the driver's handle of a stream argument."""
    device, handle = wp.get_device("cuda"), _integer(stream)
    return device.context, _integer(device.stream.cuda_stream) if handle == _CURRENT_STREAM else handle


def _launch(position: int, listener: Listener, arguments: tuple[Any, ...]) -> Finish:
    return call_hooks.launch(listener, *_place(arguments[position]))


def _graph_launch(listener: Listener, arguments: tuple[Any, ...]) -> Finish:
    graph, stream = arguments
    return call_hooks.launch(listener, *_place(stream), Launch.GRAPH, graph=_integer(graph))


def _host_copy(listener: Listener, arguments: tuple[Any, ...]) -> Finish:
    _, target, source, nbytes, stream = arguments
    kinds = driver.memory_kind(_integer(source)), driver.memory_kind(_integer(target))
    return call_hooks.copy(listener, *_place(stream), *kinds, _integer(nbytes), waits=False)


class WarpCalls:
    """Reports Warp's calls to the source's listeners until it is closed."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._used: set[str] = set()
        self._patches = Patches()
        core = native_library()
        for name in list(vars(core)):
            if report := self._report_for(name):
                self._patches.wrap(core, name, partial(self._wrapper, report))

    def _report_for(self, name: str) -> Report | None:
        if name in _STREAM_ARGUMENT:
            return partial(_launch, _STREAM_ARGUMENT[name])
        if name == "wp_cuda_graph_launch":
            return _graph_launch
        if name in ("wp_memcpy_d2h", "wp_memcpy_h2d"):
            return _host_copy
        if name == "wp_cuda_stream_destroy":
            return lambda listener, arguments: call_hooks.stream_closing(listener, _integer(arguments[1]))
        if name == "wp_cuda_graph_exec_destroy":
            return lambda listener, arguments: call_hooks.graph_closing(listener, _integer(arguments[1]))
        if name == "wp_cuda_graph_begin_capture":
            return lambda listener, _: listener.end_spans()
        if _BUILDS.fullmatch(name):
            return lambda listener, _: call_hooks.launch(listener, *_place(), Launch.BUILD)
        if _BUILT_IN_WORK.fullmatch(name):
            return partial(self._built_in, name)
        for kind, names in _HOST_CALLS.items():
            if names.fullmatch(name):
                return lambda listener, _, kind=kind: call_hooks.call(listener, kind)  # type: ignore[misc]
        return None

    def _built_in(self, name: str, listener: Listener, arguments: tuple[Any, ...]) -> Finish:
        kind = Launch.WORK if name in self._used else Launch.BUILD  # the first use loads its kernels, and waits
        self._used.add(name)
        return call_hooks.launch(listener, *_place(), kind)

    def _wrapper(self, report: Report, original: Any) -> Any:
        def call(*arguments: Any) -> Any:
            listener = None if own_calls.depth else self._source.listener()
            finish = report(listener, arguments) if listener else None
            try:
                return original(*arguments)
            finally:
                if finish:
                    finish()

        return call

    def close(self) -> None:
        self._patches.undo()

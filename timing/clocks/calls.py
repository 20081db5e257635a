"""Watches Warp's calls into its native library, to tell why the host stalled.

From outside, a full queue, a hidden `.numpy()` and a `sleep` are all just a slow scope. They differ
in where the host was: in a launch, in a synchronization, or in neither.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns
from typing import Any

import warp._src.context

from timing.clocks import driver
from timing.clocks.protocol import Call, Lane, Listener

CURRENT_STREAM = 0xFFFF_FFFF_FFFF_FFFF  # how Warp says "the context's current stream"
_STREAM_ARGUMENT = {
    "wp_cuda_launch_kernel": 9,
    "wp_cuda_graph_launch": 1,
    "wp_memcpy_d2d": 4,
    "wp_memcpy_d2h": 4,
    "wp_memcpy_h2d": 4,
    "wp_memset_device": 4,
}
_BUILT_IN_LAUNCHES = ("memtile", "array_", "sort_pairs", "runlength", "_refit", "_rebuild", "_update", "bsr_")
_SYNCS = (
    "wp_cuda_context_synchronize",
    "wp_cuda_context_check",
    "wp_cuda_stream_synchronize",
    "wp_cuda_event_synchronize",
    "wp_free_device_default",
    "wp_free_pinned",
)
_COMPILES = ("wp_cuda_compile_program", "wp_cuda_load_module", "wp_cuda_graph_create_exec")
_SLOWEST_USUAL_NS = 200_000
_STAGED_UPLOAD_BYTES = 64 * 1024  # the driver queues a pageable upload up to this size without waiting


class Patches:
    """Replaces attributes, and puts them back."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        self._saved.append((owner, name, original))
        setattr(owner, name, wrapper(original))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        wrappers = [(owner, name, getattr(owner, name)) for owner, name, _ in self._saved]
        for original in reversed(self._saved):
            setattr(*original)
        try:
            yield
        finally:
            for wrapper in wrappers:
                setattr(*wrapper)

    def undo(self) -> None:
        while self._saved:
            setattr(*self._saved.pop())


def native_library() -> Any:
    return warp._src.context.runtime.core


def _copy_kind(name: str, args: tuple[Any, ...]) -> Call:
    """A copy to or from pageable memory waits for the stream; one with pinned memory is queued."""
    if name == "wp_memcpy_d2h":
        return Call.LAUNCH if driver.is_pinned(args[1]) else Call.SYNC
    return Call.LAUNCH if args[3] <= _STAGED_UPLOAD_BYTES or driver.is_pinned(args[2]) else Call.SYNC


def watch(listener: Listener, lane_of: Callable[[Any], Lane | None], launches_block: bool) -> Patches:
    """Report this thread's driver calls to `listener`; `lane_of` turns a stream handle into a lane."""
    core, patches, thread = native_library(), Patches(), threading.get_ident()

    def report(name: str, usual: Call) -> None:
        position = _STREAM_ARGUMENT.get(name)
        crosses_bus = name in ("wp_memcpy_d2h", "wp_memcpy_h2d")

        def wrapper(original: Any) -> Any:
            quickest = _SLOWEST_USUAL_NS

            def call(*args: Any) -> Any:
                nonlocal quickest
                if threading.get_ident() != thread:
                    return original(*args)
                kind, lane = _copy_kind(name, args) if crosses_bus else usual, None
                if kind is Call.LAUNCH:
                    stream = CURRENT_STREAM if position is None else args[position]
                    lane = lane_of(getattr(stream, "value", stream))
                listener.before_call(kind, lane)
                start = perf_counter_ns()
                result = original(*args)
                end = perf_counter_ns()
                if end - start < quickest:
                    quickest = end - start
                listener.after_call(Call.SYNC if launches_block and lane else kind, start, end, quickest)
                return result

            return call

        patches.wrap(core, name, wrapper)

    def closing(original: Any) -> Any:
        def call(context: Any, stream: Any) -> Any:
            if threading.get_ident() == thread and (lane := lane_of(stream)):
                listener.lane_closing(lane)
            return original(context, stream)

        return call

    for name in list(vars(core)):
        built_in = name.endswith("_device") and any(part in name for part in _BUILT_IN_LAUNCHES)
        if built_in or name in _STREAM_ARGUMENT:
            report(name, Call.LAUNCH)
        elif name in _SYNCS:
            report(name, Call.SYNC)
        elif name in _COMPILES:
            report(name, Call.COMPILE)
    patches.wrap(core, "wp_cuda_stream_destroy", closing)
    return patches


def watch_cpu(report: Callable[[str, int, int, int | None], None]) -> Patches:
    """Call `report(name, start, end, bytes copied)` after each kernel, graph or copy that runs on the CPU."""
    core, patches, context = native_library(), Patches(), warp._src.context

    def timed(describe: Callable[..., tuple[str, int | None]]) -> Callable[[Any], Any]:
        def wrapper(original: Any) -> Any:
            def call(*args: Any) -> Any:
                start = perf_counter_ns()
                result = original(*args)
                end = perf_counter_ns()
                if not context.runtime.cpu_device.is_capturing:
                    name, nbytes = describe(*args)
                    report(name, start, end, nbytes)
                return result

            return call

        return wrapper

    patches.wrap(context, "invoke", timed(lambda kernel, _, __, adjoint: (kernel.key + " (backward)" * adjoint, None)))
    patches.wrap(core, "wp_apic_cpu_replay_state", timed(lambda *_: ("graph", None)))
    patches.wrap(core, "wp_memcpy_h2h", timed(lambda _, __, nbytes: ("copy, host to host", nbytes)))
    for name in list(vars(core)):
        if name.endswith("_host") and any(part in name for part in (*_BUILT_IN_LAUNCHES, "memset")):
            patches.wrap(core, name, timed(lambda *_, name=name: (name[3:-5], None)))
    return patches

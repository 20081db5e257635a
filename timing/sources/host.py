"""What no driver can see: Warp's compiling, its work on the CPU, and the waits of JAX."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns as now
from typing import Any

from timing.sources import sites
from timing.sources.calls import Activity, Call, Kind
from timing.sources.jax_waits import announce_jax_waits
from timing.sources.libraries import warp_internals, warp_library, warp_runtime
from timing.sources.protocol import Source
from timing.support.patches import Patches

_HOST_WORK = re.compile(
    r"wp_(memset|memtile|array_\w+|\w+_sort_pairs_\w+|runlength_\w+|bsr_\w+"
    r"|(mesh|bvh|hash_grid)_(create|refit|rebuild|update|set_points)"
    r"|volume_(create|\w*from_\w+|get_tiles|get_voxels)|texture_create)_host"
)
_GRAPH_REPLAYS = ("wp_apic_cpu_replay_state", "wp_apic_cpu_replay_graph")
_NEVER = 1 << 62
Describe = Callable[..., tuple[str, int | None]]
"""Gives a call's name and the bytes that it copies, from its arguments."""


def _kernel(kernel: Any, *arguments: Any) -> tuple[str, None]:
    is_backward = arguments[-1] is True
    return getattr(kernel, "key", "kernel") + (" (backward)" if is_backward else ""), None


class HostCalls(Source):
    """Wraps only the names that it finds, so a newer Warp can make it see less but cannot break it."""

    def __init__(self) -> None:
        super().__init__()
        self.sees_kernels = False
        self.compile_time: Counter[int] = Counter()
        """How long each thread has spent in Warp's compiler."""
        self._patches = Patches()
        self._calls: deque[Call] = deque()
        self._activities: deque[Activity] = deque()
        self._working: dict[int, int] = {}
        """For each thread that is running CPU work, the time from which that work is still unreported."""

    def start(self) -> None:
        self._patches.undo()  # A forked child inherits its parent's patches.
        self._calls.clear()
        self._activities.clear()
        announce_jax_waits(self.report)
        self.watch_warp()

    def watch_warp(self) -> None:
        """Wrap Warp's compiler and CPU work. This does nothing until Warp has started."""
        if self._patches or not self.sinks or warp_runtime() is None:
            return
        import warp as wp

        self._cpu = wp.get_device("cpu")
        patches, internals, core = self._patches, warp_internals(), warp_library()
        patches.wrap(getattr(internals, "Module", None), "load", self._loading)
        self.sees_kernels = patches.wrap(internals, "invoke", self._running(_kernel))
        patches.wrap(internals, "invoke_cpu_blocks", self._running(_kernel))
        patches.wrap(core, "wp_memcpy_h2h", self._running(lambda *arguments: ("copy, host to host", arguments[-1])))
        for name in _GRAPH_REPLAYS:
            patches.wrap(core, name, self._running(lambda *_: ("graph", None)))
        for name in list(vars(core)) if core else ():
            if match := _HOST_WORK.fullmatch(name):
                patches.wrap(core, name, self._running(lambda *_, work=match[1]: (work, None)))
        # A CPU device keeps its own references to two of those calls.
        patches.wrap(self._cpu, "memset", self._running(lambda *_: ("memset", None)))
        patches.wrap(self._cpu, "memtile", self._running(lambda *_: ("memtile", None)))

    def stop(self) -> None:
        self._patches.undo()

    def report(self, kind: Kind, start: int, nbytes: int = 0) -> None:
        """Report a call of this thread's that has just returned."""
        if self.sinks:
            end, site = now(), 0 if kind in (Kind.BOOKKEEPING, Kind.COMPILE) else sites.here()
            self._calls.append(Call(kind, get_ident(), start, end, site, nbytes))

    def add(self, call: Call) -> None:
        self._calls.append(call)

    def gather(self, ready: list[Call], until: int, is_urgent: bool) -> int:
        for thread, since in list(self._working.items()) if self._working else ():
            if since < until and thread != get_ident() and thread in self._working:  # The work goes on past `until`.
                self._working[thread] = until
                ready.append(Call(Kind.CPU_WORK, thread, since, until))
        while self._calls:
            ready.append(self._calls.popleft())
        if self._activities:
            self.give_kernels([self._activities.popleft() for _ in range(len(self._activities))], on_gpu=False)
        return until

    def _running(self, describe: Describe) -> Callable[[Any], Any]:
        def wrapper(original: Any) -> Any:
            def run(*arguments: Any, **options: Any) -> Any:
                thread = get_ident()
                if thread in self._working or self._cpu.is_capturing or not self.sinks:
                    return original(*arguments, **options)
                name, nbytes = describe(*arguments)
                site, start = sites.here() if name == "graph" else 0, now()
                try:
                    self._working[thread] = _NEVER if site else start  # A graph is reported in one piece.
                    return original(*arguments, **options)
                finally:
                    since = self._working.pop(thread, start)
                    self._calls.append(Call(Kind.CPU_WORK, thread, start if site else since, end := now(), site))
                    if any(sink.wants_kernels for sink in self.sinks):
                        self._activities.append(Activity(name, 0, start, end, nbytes))

            return run

        return wrapper

    def _loading(self, original: Any) -> Any:
        def load(module: Any, *arguments: Any, **options: Any) -> Any:
            if _is_loaded(module, *arguments, **options):
                return original(module, *arguments, **options)
            start = now()
            try:
                return original(module, *arguments, **options)
            finally:
                self.compile_time[get_ident()] += now() - start
                self.report(Kind.COMPILE, start)

        return load


def _is_loaded(module: Any, device: Any = None, block_dim: int | None = None, *_: Any, **__: Any) -> bool:
    """Whether `load`, which Warp calls at every launch, will return at once."""
    try:
        block_dim = module.options["block_dim"] if block_dim is None else block_dim
        loaded = module.execs.get((device.context, block_dim))
        # A module that has gained a kernel has no hash until it is loaded again.
        return loaded is not None and loaded.module_hash == module.hashers[block_dim].get_hash()
    except (AttributeError, KeyError):
        return False


host_calls = HostCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=host_calls.forget_sinks)
    os.register_at_fork(after_in_child=host_calls._working.clear)

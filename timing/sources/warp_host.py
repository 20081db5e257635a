"""What Warp does on the host, where no driver can see it: compiling, and running work on the CPU."""

import re
import sys
from collections.abc import Callable
from typing import Any

import warp as wp

from timing.own_calls import own_calls
from timing.sources.patches import Patches
from timing.sources.protocol import Call, Listener, Source

_HOST_WORK = re.compile(
    r"wp_(memset|memtile|array_\w+|\w+_sort_pairs_\w+|runlength_\w+|bsr_\w+"
    r"|(mesh|bvh|hash_grid)_(create|refit|rebuild|update|set_points)"
    r"|volume_(create|\w*from_\w+|get_tiles|get_voxels)|texture_create)_host"
)
_GRAPH_REPLAYS = ("wp_apic_cpu_replay_state", "wp_apic_cpu_replay_graph")
Describe = Callable[..., tuple[str, int | None]]
"""Gives a call's name and the bytes that it copies, from its arguments."""


def warp_internals() -> Any:
    """Warp's private `context` module, or None on a Warp that has moved it."""
    return sys.modules.get("warp._src.context")


def native_library() -> Any:
    return getattr(getattr(warp_internals(), "runtime", None), "core", None)


def _kernel(kernel: Any, *arguments: Any) -> tuple[str, None]:
    is_backward = arguments[-1] is True
    return getattr(kernel, "key", "kernel") + (" (backward)" if is_backward else ""), None


class WarpHost(Source):
    """It wraps only the names that it finds, so a newer Warp can make it see less but cannot break it."""

    def __init__(self) -> None:
        super().__init__()
        self._patches = Patches()
        self.sees_kernels = False

    def attach(self, listener: Listener) -> None:
        """Every listener of a real device attaches here, so this is where they learn of each other."""
        with self._changing:
            for other in self.listeners:
                other.add_rival(listener)
                listener.add_rival(other)
            super().attach(listener)

    def detach(self, listener: Listener) -> None:
        super().detach(listener)
        for other in self.listeners:
            other.remove_rival(listener)

    def start(self) -> None:
        self._patches.undo()  # a forked child inherits its parent's
        self._cpu = wp.get_device("cpu")
        patches, internals, core = self._patches, warp_internals(), native_library()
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

    def _running(self, describe: Describe) -> Callable[[Any], Any]:
        def wrapper(original: Any) -> Any:
            def run(*arguments: Any, **options: Any) -> Any:
                if own_calls.depth or self._cpu.is_capturing or not (listener := self.listener()):
                    return original(*arguments, **options)
                name, nbytes = describe(*arguments)
                with own_calls:
                    start = listener.before_cpu_work()
                    try:
                        return original(*arguments, **options)
                    finally:
                        listener.after_cpu_work(name, start, listener.clock.now(), nbytes)

            return run

        return wrapper

    def _loading(self, original: Any) -> Any:
        def load(module: Any, *arguments: Any, **options: Any) -> Any:
            if own_calls.depth or _is_loaded(module, *arguments, **options) or not (listener := self.listener()):
                return original(module, *arguments, **options)
            entered = listener.clock.now()
            listener.before_call(Call.COMPILE)
            start = listener.clock.now()
            try:
                with own_calls:
                    return original(module, *arguments, **options)
            finally:
                listener.after_call(Call.COMPILE, entered, start, listener.clock.now())

        return load


def _is_loaded(module: Any, device: Any = None, block_dim: int | None = None, *_: Any, **__: Any) -> bool:
    """Warp calls `load` at every launch. This is whether that will return at once."""
    try:
        block_dim = module.options["block_dim"] if block_dim is None else block_dim
        loaded = module.execs.get((device.context, block_dim))
        # A module that has gained a kernel has no hash until it is loaded again.
        return loaded is not None and loaded.module_hash == module.hashers[block_dim].get_hash()
    except (AttributeError, KeyError):
        return False

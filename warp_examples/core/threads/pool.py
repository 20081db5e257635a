"""The process's one pool of CPU threads: starting them, and what becomes of them at a fork and at exit.

They are Python threads that spend their whole life in one call of the code in `native.py`, and so never take the GIL.
"""

import atexit
import ctypes
import os
import sys
import threading
from contextlib import suppress

import warp as wp

from warp_examples.core.threads import native

_ADDRESS = ctypes.c_void_p


class _Pool:
    def __init__(self) -> None:
        addresses = wp.zeros(len(native.FUNCTIONS), wp.uint64, device="cpu")
        # Warp unloads a module's code once nothing refers to it, and this object does.
        self._finding = wp.launch(native.find_pool_functions, 1, [addresses], device="cpu", record_cmd=True)
        self._finding.launch()
        reset, launch, serve, close = addresses.numpy().tolist()
        self.launch = ctypes.CFUNCTYPE(None, _ADDRESS, _ADDRESS)(launch)
        """What Warp is to call in the place of a kernel whose first argument is a `Share`."""
        self._reset = ctypes.CFUNCTYPE(None, *[_ADDRESS] * 4)(reset)
        self._serve, self._close = ctypes.CFUNCTYPE(None, ctypes.c_int)(serve), ctypes.CFUNCTYPE(None)(close)
        self.forget_threads()
        atexit.register(self._end_threads)

    def forget_threads(self) -> None:
        """Start with no threads. The locks are Python's own, which work alike on every system and need no GIL."""
        if sys.platform == "win32":
            offer_core = ctypes.windll.kernel32.SwitchToThread
        else:
            offer_core = ctypes.CDLL(None).sched_yield
        api = ctypes.pythonapi
        self._reset(api.PyThread_allocate_lock, api.PyThread_acquire_lock, api.PyThread_release_lock, offer_core)
        self._threads: list[threading.Thread] = []

    def grow(self, threads: int) -> None:
        """Start threads until there are this many, counting the caller."""
        with suppress(RuntimeError):  # If the system allows no more threads, the others do their work.
            for number in range(len(self._threads) + 1, threads):
                thread = threading.Thread(target=self._serve, args=(number,), name=f"kernels {number}", daemon=True)
                self._threads.append(thread)  # This comes first, so that a Ctrl-C cannot leave two with one number.
                thread.start()

    def _end_threads(self) -> None:
        """Have the threads leave the native code before the exiting process unloads it."""
        self._close()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()


_pool: _Pool | None = None
_changing = threading.Lock()


def pool_with(threads: int) -> _Pool:
    """Return the pool, with at least this many threads. The first call must not be made during a graph's capture."""
    global _pool
    with _changing:
        _pool = _pool or _Pool()
        _pool.grow(threads)
        return _pool


def compile_pool(device: wp.Device) -> None:
    """Compile or load the pool's code now, if the device is a CPU."""
    if device.is_cpu:
        wp.load_module(native, device=device, block_dim=1)


def _after_fork() -> None:
    """A child has none of its parent's threads. It starts its own at its first launch outside an inherited graph."""
    global _changing
    _changing = threading.Lock()
    if _pool:
        _pool.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Launching a kernel on several CPU threads. `share.py` says what such a kernel must look like.

The launch is Warp's own, with the pool's function in the place of the compiled kernel. So a graph records it, and the
timer sees it, as one launch of that kernel, which returns when every thread has finished.
"""

import copy
import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import warp as wp

from warp_examples.core import launching
from warp_examples.core.threads.native import MOST_ARGUMENT_BYTES, PIECES_EACH
from warp_examples.core.threads.pool import pool_with
from warp_examples.core.threads.share import Share

_WHOLE_LAUNCH = Share()


@functools.cache
def _size_of(types: tuple[type, ...]) -> int:
    """The size of a C struct with fields of these types [bytes]."""
    fields = [(f"field{index}", kind) for index, kind in enumerate(types)]
    return ctypes.sizeof(type("Arguments", (ctypes.Structure,), {"_fields_": fields}))


class Threads:
    """Launches kernels on `count` CPU threads. With one, as for a GPU, a launch is a plain `wp.launch`.

    A CPU graph keeps one function for each kernel, so within a graph a kernel must always be launched by one `Threads`.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.tasks = 1 if count == 1 else count * PIECES_EACH
        """How many tasks to launch of a CPU kernel that divides its work by `items_of`."""
        if count > 1:
            pool_with(count)

    def launch(
        self,
        kernel: wp.Kernel,
        tasks: int,
        inputs: Sequence[Any],
        starts: wp.array | None = None,
        alone: bool = False,
        **options: Any,
    ) -> None:
        """Launch a kernel. `inputs` are its arguments after the `Share`, and `options` are those of `wp.launch`.

        Args:
            starts: `count` + 1 rising numbers, which are read when the launch runs. One thread then takes the tasks
                from each number up to the next, in order. Those beyond the last number may or may not run.
            alone: Whether one thread must take all the tasks.
        """
        if self.count == 1 or tasks == 0:
            launching.launch(kernel, tasks, [_WHOLE_LAUNCH, *inputs], **options)
            return
        assert not launching.is_taping(), "a world that shares its launches must have one thread"
        share = Share()
        launch = wp.launch(kernel, tasks, [share, *inputs], record_cmd=True, **options)
        share.argument_bytes = _size_of(tuple(map(type, launch.params[1:])))  # The first is the launch's bounds.
        share.threads = 1 if alone or share.argument_bytes > MOST_ARGUMENT_BYTES else self.count
        share.kernel = ctypes.cast(launch.hooks.forward, ctypes.c_void_p).value
        share.starts = 0 if starts is None else starts.ptr
        launch.set_param_at_index(0, share)
        launch.hooks = copy.copy(launch.hooks)
        launch.hooks.forward = pool_with(self.count).launch
        launch.launch()

"""Launching two kernels so that a GPU may run them at once."""

import ctypes
from collections.abc import Callable

import warp as wp

from timing.clocks import driver
from warp_examples.core.launching import put_on_tape

_FREES_ON_LAUNCH, _USES_PRIORITIES = 1, 8  # flags of a CUDA graph; Warp sets only the first


class Fork:
    """One of many `worlds` seldom launches anything by itself, so it goes without a stream of its own.

    A GPU starts a kernel only once it has started every block of earlier ones, unless that kernel `is_urgent`. In a
    graph, that needs `with_priorities`.
    """

    def __init__(self, device: wp.Device, worlds: int = 1, is_urgent: bool = False) -> None:
        self._device = device
        self._side = wp.Stream(device, priority=-int(is_urgent)) if device.is_cuda and worlds == 1 else None

    def side_by_side(self, first: Callable[[], None], second: Callable[[], None]) -> None:
        """Launch two branches, which both follow all earlier launches and precede all later ones.

        The second is on the fork's own stream, and so is the one that may be urgent.
        """
        if put_on_tape(Fork.side_by_side, (), first, second):
            return
        if self._side is None:
            first()
            second()
            return
        self._side.wait_stream(self._device.stream)
        first()
        with wp.ScopedStream(self._side, sync_enter=False, sync_exit=True):
            second()


def with_priorities(graph: wp.Graph) -> wp.Graph:
    """Make a graph that has not yet been launched heed the priorities of the streams that it was captured from."""
    if graph.device.is_cuda:
        handle, flags = ctypes.c_void_p(), _FREES_ON_LAUNCH | _USES_PRIORITIES
        with driver.in_context(graph.device.context):
            driver.check(
                driver.attempt_traced("cuGraphInstantiateWithFlags", ctypes.addressof(handle), graph.graph.value, flags)
            )
        graph.graph_exec = handle
    return graph

"""Times the graphs of Warp's that CUPTI cannot record as a whole.

CUPTI would trace each of their kernels. That adds 0.3 to 0.8 µs to a node, and far more in the body of a conditional
node, whose kernels it does not even join to their launch. So all but small, plain graphs go between events.
"""

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from timing.clocks import driver
from timing.sources import native
from timing.sources.event_pairs import EventPairs
from timing.sources.libraries import warp_library
from timing.sources.warp_cuda import GRAPH_LAUNCH, as_integer, graph_between_events
from timing.support.errors import DeviceError
from timing.support.patches import Patches

_WORKING_NODES = {0, 1, 2}  # These are a graph's kernels, copies and fills.
_INSTANT_NODES = {5, 10, 11}  # These are its empty nodes, allocations and frees.
_LARGE_GRAPH = 100  # Below this many nodes, tracing costs the program less time than events do.
_small_and_plain: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def _is_small_and_plain(graph: Any) -> bool:
    """Whether the graph is small, and does only work of which CUPTI makes a record."""
    if graph not in _small_and_plain:
        try:
            nodes = driver.node_types(as_integer(graph.graph))
        except DeviceError:  # Some drivers will not name a conditional node.
            nodes = []
        is_plain = bool(set(nodes) & _WORKING_NODES) and set(nodes) <= _WORKING_NODES | _INSTANT_NODES
        _small_and_plain[graph] = is_plain and len(nodes) < _LARGE_GRAPH
    return _small_and_plain[graph]


def time_warps_graphs(
    patches: Patches, pairs: EventPairs, listener: native.Listener, before_events: Callable[[], None]
) -> None:
    """Wrap Warp's graph launch. `before_events` is called before each launch that goes between events."""

    def wrapper(original: Any) -> Any:
        with_events = graph_between_events(pairs, original)

        def launch(handle: Any, stream: Any) -> Any:
            method = listener.prepare_for_graph(as_integer(handle))
            if method == native.BY_ITS_KERNELS:
                graph = sys._getframe(1).f_locals.get("graph")  # The caller is `wp.capture_launch`.
                cupti_times_it = getattr(graph, "graph_exec", None) is handle and _is_small_and_plain(graph)
            else:
                cupti_times_it = method == native.AS_A_WHOLE
            if cupti_times_it:
                return original(handle, stream)
            listener.time_by_events(as_integer(handle))
            before_events()
            return with_events(handle, stream)

        return launch

    patches.wrap(warp_library(), GRAPH_LAUNCH, wrapper)

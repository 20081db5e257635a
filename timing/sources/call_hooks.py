"""Turns one call into the CUDA driver into what its listener must hear, before the call and after it.

Each function runs before the call. It returns what to run after the call, or None.
"""

from collections.abc import Callable
from time import perf_counter_ns as now

from timing.clocks import driver
from timing.clocks.driver import InContext, cuda
from timing.sources.protocol import Call, Launch, Listener

Finish = Callable[[], None] | None
_SLOWEST_USUAL_NS = 200_000
_STAGED_UPLOAD_BYTES = 64 * 1024  # the driver queues a pageable upload up to this size without waiting
_quickest: dict[Launch, int] = dict.fromkeys(Launch, _SLOWEST_USUAL_NS)
_SLOWEST_GRAPH_NS = 2_000_000  # about what it takes to fill the whole queue
_GRAPH_SLOT_NS = 10_000
_quickest_by_graph: dict[int, int] = {}


def launch(
    listener: Listener, context: int, stream: int, kind: Launch = Launch.WORK, copied: int = 0, graph: int = 0
) -> Finish:
    """`graph` is the handle of the graph, if it launches one."""
    entered = now()
    lane = listener.clock.lane_at(context, stream)
    span = lane and listener.before_launch(lane, kind, copied)
    if span is None:
        return None

    def finish() -> None:
        end = now()
        usual, slots = _quickest[kind], 1
        if end - start < usual:
            _quickest[kind] = end - start
        if graph and (own_usual := _usual_for_graph(graph, end - start)):
            usual, slots = own_usual, max(1, own_usual // _GRAPH_SLOT_NS)
        listener.after_launch(span, entered, start, end, usual, slots)

    start = now()
    return finish


def _usual_for_graph(graph: int, took: int) -> int | None:
    """The graph's quickest launch; None at its first, which uploads it and so says nothing of the others.

    A graph can take one slot of the queue or hundreds, and the driver does not say how many. Each costs the host a few
    microseconds, so this gives a lower bound.
    """
    quickest = _quickest_by_graph.get(graph)
    _quickest_by_graph[graph] = min(took, quickest or _SLOWEST_GRAPH_NS)
    return None if quickest is None else _quickest_by_graph[graph]


def graph_closing(listener: Listener, graph: int) -> Finish:
    _quickest_by_graph.pop(graph, None)  # the driver may give its handle to another
    return call(listener, Call.MAY_WAIT)


def event(listener: Listener, context: int, stream: int, handle: int) -> Finish:
    entered = now()
    lane = listener.clock.lane_at(context, stream)
    span = lane and listener.before_launch(lane, Launch.EVENT)
    if span is None:
        return None

    def finish() -> None:
        # The driver refuses to read an event that only orders streams.
        is_timer = cuda.cuEventElapsedTime(handle, handle)[0] != driver.INVALID_HANDLE
        listener.after_event(span, entered, is_timer)

    return finish


def call(listener: Listener, kind: Call, context: int = 0, stream: int | None = None, nbytes: int = 0) -> Finish:
    entered = now()
    listener.before_call(kind, None if stream is None else listener.clock.lane_at(context, stream))
    start = now()
    return lambda: listener.after_call(kind, entered, start, now(), nbytes)


def copy(listener: Listener, context: int, stream: int, source: str, target: str, nbytes: int, waits: bool) -> Finish:
    """`source` and `target` are kinds of memory. With `waits`, the call returns only once the host's side is done."""
    if source == "device" and target == "device":
        return launch(listener, context, stream)
    if source == "device" and target == "pinned" and not waits:
        return launch(listener, context, stream, copied=nbytes)
    if target == "device" and not waits and (source == "pinned" or nbytes <= _STAGED_UPLOAD_BYTES):
        return launch(listener, context, stream)
    if driver.is_capturing(stream):
        return None
    if source != "device":
        return call(listener, Call.MAY_WAIT, context, stream)
    # The call will wait for its stream and then copy. Doing that wait first tells the two apart, and adds nothing.
    finish_waiting = call(listener, Call.SYNC, context, stream)
    with InContext(context):
        cuda.cuStreamSynchronize(stream)  # a failure is the program's to meet, in its own call
    assert finish_waiting is not None
    finish_waiting()
    return call(listener, Call.READBACK, context, stream, nbytes)


def stream_closing(listener: Listener, stream: int) -> None:
    listener.end_spans()
    listener.clock.forget(stream)

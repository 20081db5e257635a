"""Kernel times from CUPTI's activity records, which see inside graphs and conditional nodes."""

import ctypes
import time
from typing import Any

from timing.kernels.collector import Collector
from timing.sources.cupti import Unavailable, load_cupti
from timing.sources.gpu import GpuCalls
from timing.units import counted

_BUFFER_BYTES = 8 << 20
_KEPT_STALLS = 10_000
_FLUSH_UNFINISHED_TOO = 1
_COPIES = {1: "copy, host to device", 2: "copy, device to host", 8: "copy, device to device", 10: "copy, peer to peer"}


class CuptiCollector(Collector):
    source = "CUPTI"
    sees_graphs = True

    def __init__(self, calls: GpuCalls) -> None:
        # Holding the one subscription proves that no other client's records would be taken from it.
        if calls.subscription is None:
            raise Unavailable(calls.no_cupti)
        if calls.before_giving_way:
            raise Unavailable("another recorder is timing kernels")
        super().__init__()
        self._calls, self._graphs = calls, calls.subscription.calls
        self._graphs.graphs_built.clear()
        self._graphs.older_graph_launches = self._unfinished = 0
        cupti = self._cupti = load_cupti()
        kind = cupti.ActivityKind
        self._kinds = (kind.CONCURRENT_KERNEL, kind.MEMCPY, kind.MEMCPY2, kind.MEMSET, kind.OVERHEAD)
        try:
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._take)
            self._offset = min(self._clock_pair() for _ in range(20))[1]
            for each in self._kinds:
                cupti.activity_enable(each)
        except cupti.cuptiError as error:
            raise Unavailable(f"CUPTI would not start: {error}") from None
        calls.before_giving_way.append(self._give_way)

    def _clock_pair(self) -> tuple[int, int]:
        """How long reading CUPTI's clock took, and the host's clock minus it."""
        before, theirs, after = time.perf_counter_ns(), self._cupti.get_timestamp(), time.perf_counter_ns()
        return after - before, (before + after) // 2 - theirs

    def _take(self, activities: list[Any]) -> None:
        kernel, copy, peer_copy, fill, overhead = self._kinds
        for activity in activities:
            kind = activity.kind
            if kind not in self._kinds:
                continue
            began, ended = activity.start, activity.end
            start, length = began + self._offset, ended - began
            if kind == overhead:
                is_full = activity.overhead_kind == self._cupti.ActivityOverheadKind.COMMAND_BUFFER_FULL
                if is_full and length >= 0 and len(self.queue_full) < _KEPT_STALLS:
                    self.queue_full.append((start, start + length))
            elif not began or length < 0:  # a forced flush also hands over work that has not finished
                self._unfinished += 1
            elif kind == kernel:
                self.add(activity.name, start, length, activity.stream_id)
            elif kind in (copy, peer_copy):
                name = _COPIES.get(int(activity.copy_kind), "copy, other")
                self.add(name, start, length, activity.stream_id, activity.bytes)
            elif kind == fill:
                self.add("memset", start, length, activity.stream_id)

    def add_readback(self, start: int, end: int, nbytes: int) -> None:
        """CUPTI has a record of it."""

    def _give_way(self, profiler: str) -> None:
        self.close()
        self.incomplete.append(f"it ends where {profiler} took CUPTI over")

    def close(self) -> None:
        if self._give_way not in self._calls.before_giving_way:
            return
        self._calls.before_giving_way.remove(self._give_way)
        cupti, dropped = self._cupti, ctypes.c_size_t()
        cupti.activity_flush_all(_FLUSH_UNFINISHED_TOO)
        cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        for each in self._kinds:
            cupti.activity_disable(each)
        if lost := dropped.value + self._unfinished:
            self.incomplete.append(f"CUPTI lost {counted(lost, 'record')}")
        if self._graphs.older_graph_launches:
            self.incomplete.append(
                "a graph was built before kernel timing began, and CUPTI undercounts the loops in such a graph; "
                "open the recorder before the graph's first launch"
            )

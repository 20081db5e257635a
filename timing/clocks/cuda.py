"""The clock of CUDA devices: pooled events, placed on the host's timeline."""

import threading
import time
from collections import defaultdict
from typing import Any

import warp as wp

from timing.clocks import driver
from timing.clocks.copies import HostBuffers, device_of
from timing.clocks.driver import InContext, checked, cuda
from timing.clocks.gate import Gate
from timing.clocks.protocol import Copy, Lane
from timing.errors import CaptureError
from timing.graphs import cuda_stamps
from timing.graphs.ring import Ring
from timing.own_calls import own_call

_EVENT_BATCH = 64
_POLLING_NS = 200_000
_ALIGNMENT_TRIES = 8
_EMPTY_PTX = ".visible .entry timing_empty() { ret; }"
_idle_cards: defaultdict[int, list["_Card"]] = defaultdict(list)
"""By context. A closed clock leaves its cards to the next, since freeing a gate would wait for the device."""


class _Mark:
    __slots__ = ("card", "event", "issued", "seen")

    def __init__(self, card: "_Card") -> None:
        self.card = card
        self.event = checked(cuda.cuEventCreate(0))
        self.issued = 0
        self.seen = 0
        """When a wait for it returned, if there was one."""


class _Card:
    """The events and the gate of one context, and the last event whose host time is known."""

    def __init__(self, context: int) -> None:
        self.context = cuda.CUcontext(context)
        self.gate: Gate | None = None
        self.empty_kernel: Any = None
        self.free: list[_Mark] = []
        self.grow(32 * _EVENT_BATCH)  # enough to fill the usual queue without making more mid-run
        self.base, self.base_time = self.free.pop(), 0
        with InContext(self.context):
            self.alias = f"cuda:{int(checked(cuda.cuCtxGetDevice()))}"

    def grow(self, count: int) -> None:
        with InContext(self.context):
            self.free.extend(_Mark(self) for _ in range(count))

    def prepare(self, gated: bool) -> None:
        """Load the gate, and tie the two clocks together on a stream that waits for none of the program's work."""
        with InContext(self.context):
            if gated and self.gate is None:
                self.gate = Gate()
            stream = checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
            checked(cuda.cuEventRecord(self.base.event, stream))
            self.base_time = min(self._latest_base_time(stream) for _ in range(_ALIGNMENT_TRIES))
            checked(cuda.cuStreamDestroy(stream))

    def _latest_base_time(self, stream: Any) -> int:
        """A host time by which the base event had happened. It is late by however long waking takes."""
        probe = self.free[-1].event
        checked(cuda.cuEventRecord(probe, stream))
        checked(cuda.cuEventSynchronize(probe))
        return time.perf_counter_ns() - round(1e6 * checked(cuda.cuEventElapsedTime(self.base.event, probe)))


class CudaClock:
    """Times any stream of any CUDA device. `device` is the one that the log describes."""

    shallowest_queue = 32
    counts_idle_time = True
    now = staticmethod(time.perf_counter_ns)

    def __init__(self, device: wp.Device, gated: bool, follow_current: bool) -> None:
        self.device = device
        self._default = None if follow_current else device
        self.gated = gated
        self._cards: dict[int, _Card] = {}
        self._lanes: dict[object, Lane] = {}
        self._lanes_made = 0
        self._making_lane = threading.RLock()
        self._buffers = HostBuffers()

    def describe(self) -> dict[str, Any]:
        device = self.device
        return {"device": device.alias, "device_name": device.name, "queued": True, "emulated": False}

    def close(self) -> None:
        self.release()
        while self._cards:
            context, card = self._cards.popitem()
            _idle_cards[context].append(card)
        self._lanes.clear()
        self._buffers = HostBuffers()

    def lane_at(self, context: int, handle: int) -> Lane | None:
        """The lane of a stream as the driver names it; None if it is first met during its capture."""
        key: object = handle
        if handle <= driver.LEGACY_STREAM:
            key = (context, driver.LEGACY_STREAM)
        elif handle == driver.PER_THREAD_STREAM:
            key = (context, handle, threading.get_ident())
        if lane := self._lanes.get(key):
            return lane
        with self._making_lane:
            if key not in self._lanes and not driver.is_capturing(handle):
                self._lanes[key] = self._make_lane(context, handle)
            return self._lanes.get(key)

    def _make_lane(self, context: int, handle: int) -> Lane:
        is_default = handle <= driver.PER_THREAD_STREAM
        if not is_default:
            context = int(checked(cuda.cuStreamGetCtx(handle)))
        if context not in self._cards:
            card = _idle_cards[context].pop() if _idle_cards[context] else _Card(context)
            card.prepare(self.gated)
            self._cards[context] = card
        card = self._cards[context]
        name = f"{card.alias} stream {self._lanes_made}"
        self._lanes_made += 1
        private = handle == driver.PER_THREAD_STREAM
        return Lane(name, cuda.CUstream(handle), card, needs_context=is_default, private=private)

    def forget(self, handle: int) -> None:
        """The stream is being destroyed, and the driver may give its handle to another."""
        if lane := self._lanes.pop(handle, None):
            lane.destroyed = True

    def lane(self, device: Any, stream: Any) -> Lane | None:
        if isinstance(stream, wp.Stream):
            device = stream.device
        else:
            device = wp.get_device(self._default if device is None else device)
        if device.is_cpu:
            if stream is None:
                if device.is_capturing:
                    raise CaptureError
                return None
            device = self.device
        handle = (device.stream.cuda_stream or 0) if stream is None else driver.stream_handle(stream)
        lane = self._lanes.get(handle) or self.lane_at(device.context, handle)
        if lane is None or device.captures:
            raise CaptureError
        return lane

    def is_capturing(self, lane: Lane) -> bool:
        if lane.needs_context:
            with InContext(lane.card.context):
                return driver.is_capturing(lane.handle)
        return driver.is_capturing(lane.handle)

    def mark(self, lane: Lane) -> _Mark:
        card: _Card = lane.card
        if not card.free:
            card.grow(_EVENT_BATCH)
        mark = card.free.pop()
        mark.issued, mark.seen = self.now(), 0
        if lane.needs_context:
            with InContext(card.context):
                checked(cuda.cuEventRecord(mark.event, lane.handle))
        else:
            checked(own_call(cuda.cuEventRecord, mark.event, lane.handle))
        return mark

    def read(self, start: _Mark, end: _Mark) -> tuple[int, int] | None:
        result = cuda.cuEventElapsedTime(start.event, end.event)
        if result[0] == driver.NOT_READY:
            return None
        length = round(checked(result) * 1e6)
        # Elapsed times are float32, so each is taken from the previous mark and never from one origin.
        card = start.card
        began = card.base_time + round(checked(cuda.cuEventElapsedTime(card.base.event, start.event)) * 1e6)
        # The two clocks drift. Work cannot start before it was issued, nor end after it was seen to.
        latest = (end.seen or self.now()) - length
        if not start.issued <= began <= latest:
            began = min(max(began, start.issued), latest)
        card.free += (card.base, start)
        card.base, card.base_time = end, began + length
        return began, length

    def wait(self, mark: _Mark) -> None:
        # Asking costs less than preparing a real wait, and a short kernel has soon finished.
        deadline = self.now() + _POLLING_NS
        while status := cuda.cuEventElapsedTime(mark.event, mark.event)[0]:
            if status != driver.NOT_READY or self.now() > deadline:
                with InContext(mark.card.context):
                    checked(cuda.cuEventSynchronize(mark.event))
                break
        mark.seen = self.now()

    def drain(self, array: Any = None) -> None:
        device = self.device if array is None else device_of(array)
        if device.is_capturing:
            raise CaptureError
        if device.is_cuda:
            with InContext(device.context):
                checked(cuda.cuCtxSynchronize())

    def hold(self, lane: Lane) -> None:
        card: _Card = lane.card
        assert card.gate is not None
        if lane.needs_context:
            with InContext(card.context):
                card.gate.hold(lane.handle)
        else:
            card.gate.hold(lane.handle)

    def release(self) -> bool:
        held = True
        for card in tuple(self._cards.values()):
            if card.gate is not None:
                held &= card.gate.release()
        return held

    def launch_empty(self, lane: Lane) -> None:
        """Queue a kernel that does nothing."""
        card: _Card = lane.card
        with InContext(card.context):
            card.empty_kernel = card.empty_kernel or driver.load_kernel(_EMPTY_PTX, "timing_empty")
            driver.launch_one_thread(card.empty_kernel, lane.handle)

    def stamp_ring(self, lane: Lane | None) -> Ring | None:
        stamps = cuda_stamps.by_context.get(int(lane.card.context)) if lane else None
        return stamps.ring if stamps else None

    def stamp(self, lane: Lane, number: int) -> None:
        cuda_stamps.by_context[int(lane.card.context)].stamp(lane.handle, number)

    def copy(self, array: Any, reuse: bool) -> Copy:
        return self._buffers.copy(array, reuse)

    def peak_memory(self) -> int | None:
        if not wp.is_mempool_enabled(self.device):
            return None
        with InContext(self.device.context):
            return int(wp.get_mempool_used_mem_high(self.device))

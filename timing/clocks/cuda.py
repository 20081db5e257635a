"""The clock of CUDA devices: pooled events, placed on the host's timeline."""

import ctypes
import os
import time
from typing import Any

import warp as wp

from timing.clocks import calls, driver
from timing.clocks.copies import HostBuffers
from timing.clocks.gate import Gate
from timing.clocks.protocol import Copy, Lane, Listener
from timing.errors import CaptureError

_EVENT_BATCH = 64


class _Mark:
    __slots__ = ("card", "event", "handle", "issued")

    def __init__(self, card: "_Card") -> None:
        self.card = card
        self.event = wp.Event(card.device, enable_timing=True)
        self.handle = self.event.cuda_event
        self.issued = 0


class _Card:
    """The events of one device, and the last one whose host time is known."""

    def __init__(self, device: wp.Device, gated: bool) -> None:
        self.device = device
        self.gate = Gate(device) if gated else None
        self.free: list[_Mark] = []
        self.grow(32 * _EVENT_BATCH)  # enough to fill the usual queue without making more mid-run
        self.base = self.free.pop()
        driver.check(driver.library().cuEventRecord(self.base.handle, device.stream.cuda_stream))
        driver.check(driver.library().cuEventSynchronize(self.base.handle))
        self.base_time = time.perf_counter_ns()

    def grow(self, count: int) -> None:
        self.free.extend(_Mark(self) for _ in range(count))


class CudaClock:
    """Times any stream of any CUDA device. `device` is the one that the log describes."""

    shallowest_queue = 32
    now = staticmethod(time.perf_counter_ns)

    def __init__(self, device: wp.Device, gated: bool, follow_current: bool) -> None:
        self._device = device
        self._default = None if follow_current else device
        self._launches_block = os.environ.get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0")
        self._gated = gated and not self._launches_block
        self._cuda = driver.library()
        self._cards = {device.alias: _Card(device, self._gated)}
        self._lanes: dict[int | None, Lane] = {}
        self._held: set[Gate] = set()
        self._elapsed = ctypes.c_float()
        self._elapsed_address = ctypes.addressof(self._elapsed)
        self._buffers = HostBuffers()
        self._patches = calls.Patches()
        self._lane(device, device.stream.cuda_stream)

    def describe(self) -> dict[str, Any]:
        device = self._device
        return {"device": device.alias, "device_name": device.name, "queued": True, "emulated": False}

    def open(self, listener: Listener) -> None:
        self._patches = calls.watch(listener, self._lane_of_call, self._launches_block)

    def close(self) -> None:
        self.release()
        self._patches.undo()
        self._buffers = HostBuffers()

    def _lane(self, device: wp.Device, handle: int | None) -> Lane:
        if device.alias not in self._cards:
            with self._patches.suspended():  # setting a card up launches and waits
                self._cards[device.alias] = _Card(device, self._gated)
        name = f"{device.alias} stream {len(self._lanes)}"
        lane = self._lanes[handle] = Lane(name, handle, self._cards[device.alias])
        return lane

    def _lane_of_call(self, handle: Any) -> Lane | None:
        """The lane of a launch that is about to be made; None during a capture."""
        if handle == calls.CURRENT_STREAM or not handle:
            device = wp.get_device("cuda")
            handle = device.stream.cuda_stream
        lane = self._lanes.get(handle)
        if lane is None:
            if driver.is_capturing(handle):
                return None
            context = ctypes.c_void_p()
            driver.check(self._cuda.cuStreamGetCtx(ctypes.c_void_p(handle), ctypes.byref(context)))
            owners = (d for d in wp.get_cuda_devices() if d.has_context and d.context == context.value)
            lane = self._lane(next(owners, self._device), handle)
        return None if lane.device.device.captures else lane

    def lane(self, device: Any, stream: Any) -> Lane | None:
        if stream is None:
            device = wp.get_device(self._default if device is None else device)
            if device.is_cpu:
                if device.is_capturing:
                    raise CaptureError
                return None
            stream = device.stream
        if stream.device.captures or stream.is_capturing:
            raise CaptureError
        return self._lanes.get(stream.cuda_stream) or self._lane(stream.device, stream.cuda_stream)

    def mark(self, lane: Lane) -> _Mark:
        card: _Card = lane.device
        if card.device.captures:
            raise CaptureError
        if not card.free:
            card.grow(_EVENT_BATCH)
        mark = card.free.pop()
        mark.issued = self.now()
        if status := self._cuda.cuEventRecord(mark.handle, lane.handle):
            driver.check(status)
        return mark

    def read(self, start: _Mark, end: _Mark) -> tuple[int, int] | None:
        elapsed = self._cuda.cuEventElapsedTime
        if status := elapsed(self._elapsed_address, start.handle, end.handle):
            if status == driver.NOT_READY:
                return None
            driver.check(status)
        length = round(self._elapsed.value * 1e6)
        # Elapsed times are float32, so each is taken from the previous mark and never from one origin.
        card = start.card
        driver.check(elapsed(self._elapsed_address, card.base.handle, start.handle))
        began = card.base_time + round(self._elapsed.value * 1e6)
        # The two clocks drift. Work cannot start before it was issued, nor end after it was seen to.
        began = min(max(began, start.issued), self.now() - length)
        card.free += (card.base, start)
        card.base, card.base_time = end, began + length
        return began, length

    def wait(self, mark: _Mark) -> None:
        driver.check(self._cuda.cuEventSynchronize(mark.handle))

    def drain(self, array: Any = None) -> None:
        device = array.device if isinstance(array, wp.array) else self._device
        if device.is_capturing:
            raise CaptureError
        if device.is_cuda:
            with device.context_guard:
                driver.check(self._cuda.cuCtxSynchronize())

    def hold(self, lane: Lane) -> bool:
        gate = lane.device.gate
        if gate is None:
            return False
        self._held.add(gate)
        gate.hold(lane)
        return True

    def release(self) -> bool:
        held = True
        while self._held:
            held &= self._held.pop().release()
        return held

    def copy(self, array: Any, reuse: bool) -> Copy:
        return self._buffers.copy(array, reuse)

    def peak_memory(self) -> int | None:
        if wp.is_mempool_enabled(self._device):
            return int(wp.get_mempool_used_mem_high(self._device))
        return None

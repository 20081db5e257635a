"""The clock that goes with a device."""

import warp as wp

from timing.clocks.cpu import CpuClock
from timing.clocks.protocol import Clock


def clock_of(device: wp.Device, gated: bool, follow_current: bool) -> Clock:
    if device.is_cpu:
        return CpuClock()
    from timing.clocks.cuda import CudaClock  # it needs the driver's bindings

    clock = CudaClock(device, gated, follow_current)
    clock.lane_at(device.context, device.stream.cuda_stream or 0)  # so that the first frame does not set the card up
    return clock

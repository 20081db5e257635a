"""The plain CPU device, where a launch has finished when it returns."""

import sys
from collections.abc import Sequence
from typing import Any

import warp as wp

from timing.clocks.copies import BufferedCopy, HostBuffers, device_of
from timing.log.machine import peak_process_memory, processor_name
from timing.log.records import Record
from timing.recording.devices.protocol import Device, Stamps
from timing.support.errors import CaptureError


class CpuDevice(Device):
    def __init__(self) -> None:
        self._device = wp.get_device("cpu")
        self._buffers = HostBuffers()

    def describe(self) -> Record:
        return {"device": "cpu", "device_name": processor_name(), "queued": False, "emulated": False}

    def close(self) -> None:
        self._buffers = HostBuffers()

    def stream_of(self, device: Any, stream: Any) -> Any:
        if stream is not None or (device is not None and wp.get_device(device).is_cuda):
            raise ValueError('this recorder times the CPU; make it with device="cuda" to time a GPU')
        if self._device.is_capturing:
            raise CaptureError
        return None

    def drain(self, array: Any = None) -> None:
        if array is not None:
            wp.synchronize_device(device_of(array))

    def stamps(self) -> Sequence[Stamps]:
        # The stamps' module has a kernel, which `wp.force_load` would compile. So only a capture imports it.
        module = sys.modules.get("timing.clocks.stamps.cpu")
        return (module.of_this_process(),) if module else ()

    def copy(self, array: Any, reuse: bool) -> BufferedCopy:
        return self._buffers.copy(array, reuse)

    def peak_memory(self) -> int | None:
        """The whole process's peak, since the CPU device has no memory of its own."""
        return peak_process_memory()

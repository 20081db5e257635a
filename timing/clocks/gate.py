"""The gate: a one-thread kernel that holds a stream while the host submits."""

from types import SimpleNamespace

import warp as wp

from timing.clocks.protocol import Lane
from timing.clocks.spin import timing_gate

PATIENCE_NS = 250_000_000  # well inside the 2 s after which Windows resets a busy display card


class Gate:
    """Holds streams of one device. It opens on a write to pinned memory, which needs no driver call."""

    def __init__(self, device: wp.Device) -> None:
        self._memory = wp.zeros(2, dtype=wp.int32, device="cpu", pinned=True)
        self._words = memoryview(self._memory.numpy())
        self._ticket = 1
        mapped = wp.array(ptr=self._memory.ptr, dtype=wp.int32, shape=2, device=device)
        with wp.ScopedLogLevel(wp.LOG_WARNING):
            self._launch = wp.launch(
                timing_gate, 1, [mapped, 0, PATIENCE_NS], device=device, block_dim=1, record_cmd=True
            )
        self._launch.launch()  # ticket 0 passes at once; this loads the kernel

    def hold(self, lane: Lane) -> None:
        self._launch.set_param_at_index_from_ctype(1, self._ticket)
        self._launch.launch(SimpleNamespace(cuda_stream=lane.handle))

    def release(self) -> bool:
        """Open the gate. False if it had run out of patience first."""
        held = self._words[1] != self._ticket
        self._words[0] = self._ticket
        self._ticket = self._ticket % (2**31 - 1) + 1
        return held

"""True timing for NVIDIA Warp: submission, execution and readback, each on its own clock.

with timing.Recorder(log="run.jsonl") as recorder:
    for _ in range(200):
        with recorder.frame():
            with recorder.submit("step"):
                solver.step()
            positions = recorder.readback(solver.positions)

print(timing.bench(solver.step))
run = timing.read("run.jsonl")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from timing.errors import CaptureError, DeviceError

if TYPE_CHECKING:
    from timing.benchmark import bench
    from timing.clocks.emulated import EmulatedQueue
    from timing.logged_run import read
    from timing.recorder import Recorder

__version__ = "0.1.0"
__all__ = ["CaptureError", "DeviceError", "EmulatedQueue", "Recorder", "bench", "read"]

# Imported on first use, so that reading a log does not load Warp.
_HOMES = {
    "Recorder": "timing.recorder",
    "EmulatedQueue": "timing.clocks.emulated",
    "bench": "timing.benchmark",
    "read": "timing.logged_run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'timing' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

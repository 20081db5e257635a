"""True timing for Python programs on a GPU: submission, execution and readback, each on its own clock.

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

from timing.support import VERSION
from timing.support.errors import CaptureError, DeviceError

if TYPE_CHECKING:
    from timing.benchmark.bench import bench
    from timing.comparing import compare
    from timing.recording.devices.emulated import EmulatedQueue
    from timing.recording.recorder import Recorder
    from timing.report.logged_run import read

__version__ = VERSION
__all__ = ["CaptureError", "DeviceError", "EmulatedQueue", "Recorder", "bench", "compare", "read"]

# Imported on first use, so that reading a log does not load Warp.
_MODULE_OF = {
    "Recorder": "timing.recording.recorder",
    "EmulatedQueue": "timing.recording.devices.emulated",
    "bench": "timing.benchmark.bench",
    "compare": "timing.comparing",
    "read": "timing.report.logged_run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'timing' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)

"""What else could have moved the numbers: the card's state, its other users, and the environment.

NVML is only read, before and after the frames and once a second from another thread.
"""

import importlib
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from timing.clocks.driver import Card
from timing.sources.libraries import other_gpu_libraries
from timing.sources.profilers import injected_profiler

_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "CUDA_SCALE_LAUNCH_QUEUES")
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_READINGS = ("card", "clock_mhz", "memory_clock_mhz", "temperature_c", "throttled", "other_processes", "unreadable")


def _profiler() -> str | None:
    if name := injected_profiler():
        return name
    monitoring = getattr(sys, "monitoring", None)
    watched = sys.getprofile() or sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.PROFILER_ID))
    return "a Python profiler or debugger" if watched else None


def find_card(nvml: Any, uuid: str) -> tuple[Any, Any]:
    """The whole card, which has the clocks, and the part of it that this process shares with others."""
    try:
        card = nvml.nvmlDeviceGetHandleByUUID(uuid)
        return card, card
    except nvml.NVMLError:  # The driver spells the id of a MIG instance like that of a card.
        instance = nvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-", 1))
        return nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance), instance


class Conditions:
    def __init__(self, card: Card | None) -> None:
        self._record: dict[str, Any] = {
            "type": "conditions",
            **{variable: os.environ.get(variable) for variable in _VARIABLES},
            "profiler": _profiler(),
            "kernel_timing": None,
        }
        self._nvml: Any = None
        self._stop = threading.Event()
        if card:
            self.watch_card(card)

    def note(self, **facts: str | None) -> None:
        self._record.update(facts)

    @staticmethod
    def prepare_to_watch() -> None:
        """Import NVML now. An import in `watch_card` would hold up a program that is running by then."""
        importlib.import_module("pynvml")

    def watch_card(self, card: Card) -> None:
        """Watch a card from now on, and forget the readings of any other."""
        import pynvml

        self._stop_watching()
        self._record = {key: value for key, value in self._record.items() if key not in _READINGS}
        # The program may have set the variables by now.
        self._record |= {variable: os.environ.get(variable) for variable in _VARIABLES}
        try:
            pynvml.nvmlInit()
            self._card, self._instance = find_card(pynvml, card.uuid)
            self._record |= {"card": card.name, "driver": pynvml.nvmlSystemGetDriverVersion(), "throttled": []}
        except pynvml.NVMLError as error:
            self._record["unreadable"] = str(error)
            return
        self._stop.clear()
        self._thread = threading.Thread(target=self._watch, name="card conditions", daemon=True)
        self._nvml = pynvml
        with suppress(RuntimeError):  # Python 3.12.0 to 3.12.2 start no thread in an exit handler.
            self._thread.start()
        self._sample()

    def _read(self, names: str, *arguments: Any) -> Any:
        """Return the first answer to any of these queries, or None. Cards and drivers differ in which they have."""
        for name in names.split():
            with suppress(self._nvml.NVMLError, self._nvml.NVMLLibraryMismatchError, AttributeError):
                return getattr(self._nvml, f"nvmlDeviceGet{name}")(*arguments)
        return None

    def _count_other_users(self) -> int:
        users = self._read("ComputeRunningProcesses", self._instance) or ()
        if sys.platform != "win32":
            return len(users) - 1  # Inside a container the card reports other process ids, so ours cannot be named.
        # Under WDDM, where no process's memory is known, every program with a window is listed as a compute user too.
        drawing = self._read("GraphicsRunningProcesses", self._instance)
        computing = {user.pid for user in users if user.usedGpuMemory is not None}
        if drawing is not None:
            computing |= {user.pid for user in users} - {user.pid for user in drawing}
        return len(computing - {os.getpid()})

    def _sample(self) -> None:
        nvml, card, record = self._nvml, self._card, self._record
        readings = {
            "clock_mhz": self._read("ClockInfo", card, nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": self._read("ClockInfo", card, nvml.NVML_CLOCK_MEM),
            "temperature_c": self._read("TemperatureV Temperature", card, nvml.NVML_TEMPERATURE_GPU),
        }
        for key, value in readings.items():
            if value is not None:
                low, high = record.get(key, (value, value))
                record[key] = [min(low, value), max(high, value)]
        reasons = self._read("CurrentClocksEventReasons CurrentClocksThrottleReasons", card) or 0
        record["throttled"] = sorted({*record["throttled"], *(why for bit, why in _THROTTLES.items() if reasons & bit)})
        record["other_processes"] = max(record.get("other_processes", 0), self._count_other_users())

    def _watch(self) -> None:
        while not self._stop.wait(1.0):
            self._sample()

    @property
    def record(self) -> dict[str, Any]:
        """The log's `conditions` record. Clocks and temperature are [lowest, highest]."""
        return dict(self._record)

    def close(self) -> None:
        if self._record.get("unseen"):
            self._record["other_gpu_libraries"] = other_gpu_libraries()
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._nvml:
            self._stop.set()
            if self._thread.is_alive():
                self._thread.join()
            self._sample()
            self._nvml.nvmlShutdown()
            self._nvml = None

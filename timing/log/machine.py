"""The machine and the software that a run was taken on."""

import os
import platform
import sys
from pathlib import Path

import numpy as np
import psutil

from timing import __version__
from timing.log.run import Record


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe_machine() -> Record:
    return {
        "versions": {
            "timing": __version__,
            "warp": getattr(sys.modules.get("warp"), "__version__", None),
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        "machine": {
            "system": f"{platform.system()} {platform.release()}",
            "processor": processor_name(),
            "cores": os.cpu_count(),
            "memory_bytes": psutil.virtual_memory().total,
        },
    }

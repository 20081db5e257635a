"""The machine and the software that a run was taken on."""

import os
import platform

import numpy as np
import psutil
import warp as wp

from timing import __version__
from timing.clocks.cpu import processor_name
from timing.log.run import Record


def describe_machine() -> Record:
    return {
        "versions": {
            "timing": __version__,
            "warp": wp.config.version,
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

"""How many CPU threads a solver may use."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import psutil
import warp as wp

from warp_examples.core.checks import Whole

MOST_THREADS = 256
ThreadCount = Annotated[int, Whole(1, MOST_THREADS)]
_CGROUP = Path("/sys/fs/cgroup")
# The files that hold a quota of CPU time and its period, in each version of Linux's control groups.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def usable_cores() -> int:
    """Return the number of cores that this process may run on, or fewer if its container has a smaller quota."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1  # not on macOS
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # With no quota, the files are missing, or say "max" or -1.
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def thread_limit(asked: int | None, device: wp.Device, ranks: int = 1) -> int:
    """Return the most threads for a solver's kernels. The default is every usable core, or one on each MPI rank."""
    if device.is_cuda:
        return 1
    return asked or (min(usable_cores(), MOST_THREADS) if ranks == 1 else 1)

"""Refusing a size that cannot fit, before anything is allocated."""

from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path

import psutil
import warp as wp

from timing.units import size
from warp_examples.errors import InputError

MAX_PARTICLES = 2**31 - 2**20  # Warp indexes arrays with 32-bit integers
_RESERVE = 400_000_000  # for modules, graphs and the allocator's rounding [bytes]


def free_host_memory() -> int:
    free = int(psutil.virtual_memory().available)
    try:  # a container's limit may be lower than the machine's
        group = Path("/sys/fs/cgroup")
        return min(free, int((group / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    except (OSError, ValueError):
        return free


def usable_memory(device: wp.Device) -> int:
    return max(0, (device.free_memory if device.is_cuda else free_host_memory()) - _RESERVE)


def largest_count(footprint: Callable[[int], int], available: int) -> int:
    return bisect_right(range(1, MAX_PARTICLES + 1), available, key=footprint)


def require_memory(count: int, footprint: Callable[[int], int], device: wp.Device) -> None:
    """Raise `InputError` unless `footprint(count)` bytes fit on the device."""
    available = usable_memory(device)
    if count > MAX_PARTICLES or footprint(count) > available:
        limit = f" No array may hold over {MAX_PARTICLES:,}." if count > MAX_PARTICLES else ""
        raise InputError(
            f"{count:,} particles need {size(footprint(count))} on {device}, and {size(available)} is free.{limit} "
            f"The largest count that fits is {largest_count(footprint, available):,}."
        )

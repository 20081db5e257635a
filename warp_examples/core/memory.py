"""Refusing a size that cannot fit, before anything is allocated."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import warp as wp

from timing.clocks import driver
from timing.sources.conditions import find_card
from timing.support.units import size
from warp_examples.errors import InputError

MAX_PARTICLES = 2**31 - 2**20  # Warp indexes arrays with 32-bit integers
MOST_ON_RANKS = 2**40  # particles in all
_RESERVE = 400_000_000  # for modules, graphs and the allocator's rounding [bytes]


class TooLargeError(InputError, MemoryError):
    """A size that would not fit."""


def free_host_memory() -> int:
    free = int(psutil.virtual_memory().available)
    try:  # a container's limit may be lower than the machine's
        group = Path("/sys/fs/cgroup")
        return min(free, int((group / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    except (OSError, ValueError):
        return free


def _free_on_card(device: wp.Device) -> int:
    """Under WDDM, CUDA also counts what other programs hold as free, and an allocation that does not fit then spills
    to the host without an error. NVML knows what the card itself has left."""
    if driver.uses_wddm:
        import pynvml

        with suppress(pynvml.NVMLError), ExitStack() as closing:
            pynvml.nvmlInit()
            closing.callback(pynvml.nvmlShutdown)
            _, instance = find_card(pynvml, device.uuid)
            return int(min(device.free_memory, pynvml.nvmlDeviceGetMemoryInfo(instance).free))
    return int(device.free_memory)


def usable_memory(device: wp.Device) -> int:
    return max(0, (_free_on_card(device) if device.is_cuda else free_host_memory()) - _RESERVE)


def largest_count(footprint: Callable[[int], int], available: int, ranks: int = 1) -> int:
    return bisect_right(range(1, _most(ranks) + 1), available, key=footprint)


def _most(ranks: int) -> int:
    """Return the largest count that so many ranks can index. Each keeps half of its rows for ghosts and imbalance."""
    return MAX_PARTICLES if ranks == 1 else min(MOST_ON_RANKS, ranks * (MAX_PARTICLES // 2))


def require_memory(
    count: int, footprint: Callable[[int], int], device: wp.Device, available: int | None = None, ranks: int = 1
) -> None:
    """Raise `InputError` unless `footprint(count)` bytes fit on the device, or on each rank's device."""
    available = usable_memory(device) if available is None else available
    if footprint(1) > available > 0:
        raise TooLargeError(
            f"even with one particle this scene needs {size(footprint(1))} on {device}, and {size(available)} is free. "
            "If it has meshes, give them fewer triangles."
        )
    if count > _most(ranks) or footprint(count) > available:
        holder = "No array may" if ranks == 1 else f"{ranks} ranks cannot"
        limit = f" {holder} hold over {_most(ranks):,}." if count > _most(ranks) else ""
        each = "" if ranks == 1 else f" for each of {ranks} ranks"
        raise TooLargeError(
            f"{count:,} particles need {size(footprint(count))} on {device}{each}, and {size(available)} is free."
            f"{limit} The largest count that fits is {largest_count(footprint, available, ranks):,}."
        )

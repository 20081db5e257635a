"""Per-kernel times, from the best source that the machine has."""

from typing import TYPE_CHECKING

from timing.kernels.collector import Collector

if TYPE_CHECKING:
    from timing.log.run import Record


def open_collector(clock: "Record") -> Collector:
    """Start collecting on the device that a clock describes."""
    from timing.kernels import cupti, fallback

    if clock["device"] == "cpu":
        return fallback.CpuCollector()
    try:
        return cupti.CuptiCollector()
    except cupti.Unavailable as reason:
        return fallback.WarpCollector(str(reason))

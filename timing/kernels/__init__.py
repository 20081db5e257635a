"""Per-kernel times, from the best source that the machine has."""

from timing.bookkeeper import Bookkeeper
from timing.kernels.collector import Collector
from timing.kernels.fallback import CpuCollector, WarpCollector
from timing.sources.choice import gpu_calls


def open_collector(device: str, bookkeeper: Bookkeeper) -> Collector:
    """Start collecting on the named device. The bookkeeper's sources must be attached."""
    if not device.startswith("cuda"):
        collector = CpuCollector()
        bookkeeper.on_cpu_work = collector.add_run
        return collector
    from timing.kernels.cupti import CuptiCollector
    from timing.sources.cupti import Unavailable

    try:
        return CuptiCollector(gpu_calls())
    except Unavailable as reason:
        return WarpCollector(str(reason))

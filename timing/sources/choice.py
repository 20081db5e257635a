"""The sources of this process, and which of them go with each clock."""

import os
from typing import TYPE_CHECKING, Any

from timing.clocks.protocol import Clock
from timing.sources.ticker import Ticker
from timing.sources.warp_host import WarpHost

if TYPE_CHECKING:
    from timing.sources.gpu import GpuCalls

warp_host = WarpHost()
_ticker = Ticker()


def gpu_calls() -> "GpuCalls":
    from timing.sources.gpu import of_this_process  # it needs the driver's bindings

    return of_this_process


def sources_for(clock: Clock) -> list[Any]:
    """Each has `attach(listener)` and `detach(listener)`."""
    description = clock.describe()
    if description["emulated"]:
        return [clock, warp_host, _ticker]
    if hasattr(clock, "attach"):  # a stand-in that reports everything itself
        return [clock]
    return [warp_host, gpu_calls(), _ticker] if description["queued"] else [warp_host]


def _after_fork() -> None:
    warp_host.forget_listeners()
    _ticker.forget_listeners()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

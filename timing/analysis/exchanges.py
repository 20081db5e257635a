"""What communicating costs a run, given that an exchange inside a graph can overlap other work."""

from collections.abc import Callable
from typing import NamedTuple


class Cost(NamedTuple):
    ms: float
    late_ms: float
    """The part that the host waited for only afterwards, so that the log has it as `wait` or `blocked`."""
    waiting_share: float
    """The share that is waiting for slower ranks."""


def cost_of_communicating(total: Callable[[str], float], waited: float, length: float) -> Cost:
    """`total` sums a column over a part of the run of this `length`, in which the host `waited` for the device [ms].

    A hidden exchange costs nothing. An exposed one that the host was not waiting for delays the work behind it, so it
    costs as much as the host waited at other times.
    """
    whole, overlapped, hidden = (total(f"{part}communicate_ms") for part in ("", "overlapped_", "hidden_"))
    late = max(0.0, min(overlapped - hidden, waited, length - total("execute_ms") - (whole - overlapped)))
    waiting = total("rank_wait_ms") - total("hidden_rank_wait_ms")
    return Cost(whole - overlapped + late, late, min(1.0, waiting / (whole - hidden)) if whole > hidden else 0.0)

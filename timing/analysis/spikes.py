"""Frames that took far longer than those around them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from timing.log.run import Run

_AROUND = 7  # frames to each side
_MOST_LISTED = 5


@dataclass(frozen=True)
class Spike:
    frame: int
    wall_ms: float
    usual_ms: float
    phase: str
    """The phase that grew most."""
    growth_ms: float
    idle_before_ms: float


def spikes(run: Run) -> tuple[int, list[Spike]]:
    """How many spikes there were, and the largest of them in frame order."""
    table = run.frames.measured
    wall = table["wall_ms"] - table["blocked_ms"] - table["overhead_ms"]  # A full queue has its own diagnosis.
    if wall.size <= _AROUND:
        return 0, []
    usual = np.median(sliding_window_view(np.pad(wall, _AROUND, "reflect"), 2 * _AROUND + 1), axis=1)
    scatter = np.median(np.abs(wall - usual))
    found = np.flatnonzero(wall > 1.5 * usual + 8 * scatter + 0.1)
    largest = []
    for index in np.sort(found[np.argsort(usual[found] - wall[found])[:_MOST_LISTED]]):
        near = slice(max(0, index - _AROUND), index + _AROUND + 1)
        growth = {p: float(table[f"{p}_ms"][index] - np.median(table[f"{p}_ms"][near])) for p in run.phases}
        del growth["blocked"]
        if (hidden := table["hidden_communicate_ms"][index]) and "communicate" in growth:
            growth["communicate"] -= float(hidden - np.median(table["hidden_communicate_ms"][near]))
        execute = growth.pop("execute") if run.queued else 0.0
        phase = max(growth, key=growth.__getitem__)
        if phase == "wait" and execute > 0.5 * growth["wait"]:  # the host waited because the device had more to do
            phase, growth["execute"] = "execute", execute
        frame, idle = int(table["frame"][index]), float(table["idle_ms"][index] + table["logging_ms"][index])
        largest.append(Spike(frame, float(table["wall_ms"][index]), float(usual[index]), phase, growth[phase], idle))
    return found.size, largest

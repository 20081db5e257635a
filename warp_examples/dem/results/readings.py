"""The readings that a scene's reports need, taken as the run passes their starts and ends."""

import math
from collections.abc import Mapping

import numpy as np

from warp_examples.core.simulation import Finding
from warp_examples.dem.results.quantities import Observable, read_quantity
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.reports import QUANTITIES
from warp_examples.dem.scene.resolved import ResolvedScene


class Readings:
    """A reading is an array: the time [s], and then the quantity's own numbers. Each has a name in a saved state."""

    def __init__(self, scene: ResolvedScene, saved: Mapping[str, np.ndarray]) -> None:
        self._reports = list(scene.reports)
        self.taken: dict[str, np.ndarray] = {}
        self._due: dict[str, tuple[int, int]] = {}  # the step, and the report's number
        for number, report in enumerate(self._reports):
            times = {"start": report.start if QUANTITIES[report.quantity].result else None, "end": report.end}
            for moment, time in times.items():
                name = f"report_{number}_{moment}"
                if name in saved:
                    self.taken[name] = saved[name]
                elif time is not None:
                    step = step_at(time, scene.dt)
                    if QUANTITIES[report.quantity].is_peak:  # it compares whole frames
                        step += -step % scene.steps_per_frame
                    self._due[name] = step, number
            for name in (f"report_{number}_latest", f"report_{number}_peak"):
                if name in saved:
                    self.taken[name] = saved[name]

    def _read(self, solver: Observable, number: int) -> np.ndarray:
        return np.append(solver.time, read_quantity(solver, self._reports[number]))

    def steps_due_before(self, steps: int) -> list[int]:
        return sorted({step for step, _number in self._due.values() if step < steps})

    def take_those_due(self, solver: Observable, steps: int) -> None:
        """Call it wherever the run stops. It waits for the device only if a reading is due, or a peak is followed."""
        for number, report in enumerate(self._reports):
            is_running = f"report_{number}_start" in self.taken and f"report_{number}_end" not in self.taken
            if is_running and QUANTITIES[report.quantity].is_peak and steps % solver.steps_per_frame == 0:
                self._follow_peak(solver, number)
        for name, (step, number) in list(self._due.items()):
            if step <= steps:
                self.taken[name] = self._read(solver, number)
                del self._due[name]

    def _follow_peak(self, solver: Observable, number: int) -> None:
        result = QUANTITIES[self._reports[number].quantity].result
        assert result is not None
        before = self.taken.get(f"report_{number}_latest", self.taken[f"report_{number}_start"])
        now = self.taken[f"report_{number}_latest"] = self._read(solver, number)
        if now[0] > before[0]:
            value = result(before[1:], now[1:], float(now[0] - before[0]))
            self.taken[f"report_{number}_peak"] = np.array(max(value, self.taken.get(f"report_{number}_peak", value)))

    def findings(self, solver: Observable) -> list[Finding]:
        findings = []
        for number, report in enumerate(self._reports):
            outcome = self._outcome(solver, number)
            value, reason = (math.nan, outcome) if isinstance(outcome, str) else (outcome, "")
            findings.append(Finding(report.title, value, QUANTITIES[report.quantity].unit, reason))
        return findings

    def _outcome(self, solver: Observable, number: int) -> float | str:
        """The value, or why there is none. It is NaN until the run has passed the report's start, and any end."""
        if any(waiting == number for _step, waiting in self._due.values()):
            return math.nan
        quantity, last = QUANTITIES[self._reports[number].quantity], self.taken.get(f"report_{number}_end")
        no_value = math.nan if last is None else "its start and its end are too close together"
        if quantity.is_peak:
            peak = self.taken.get(f"report_{number}_peak")
            return no_value if peak is None else float(peak)
        if last is None:
            last = self._read(solver, number)
        if quantity.result is None:
            if not math.isnan(last[1]):
                return float(last[1])
            return dict(enumerate(quantity.reasons, 1)).get(last[-1], "there was nothing to measure")
        first = self.taken[f"report_{number}_start"]
        seconds = float(last[0] - first[0])
        return quantity.result(first[1:], last[1:], seconds) if seconds > 0 else no_value

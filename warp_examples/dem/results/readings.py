"""The readings that a scene's reports need, taken as the run passes their starts and ends."""

import enum
import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.core.scenery import frame_around
from warp_examples.core.simulation import Finding
from warp_examples.dem.access.walls import LiveWalls
from warp_examples.dem.scene.cell import COMPONENTS
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.reports import QUANTITIES, Report
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.supports import extent_along


class Observable(Protocol):
    """The part of a `Solver` that reports read."""

    scene: Scene
    steps_per_frame: int

    @property
    def time(self) -> float: ...
    @property
    def walls(self) -> LiveWalls: ...
    def snapshot(self) -> dict[str, np.ndarray]: ...
    def summary(self) -> dict[str, Any]: ...
    def porosity(self, box: Any) -> float: ...
    def _mixing_index(self, report: Report) -> float | enum.Enum: ...
    def _stress_readings(self) -> np.ndarray: ...


def _with_reason(outcome: float | enum.Enum) -> tuple[float, int]:
    """Return a value and 0, or else NaN and the number of the reason why there is no value."""
    return (math.nan, list(type(outcome)).index(outcome) + 1) if isinstance(outcome, enum.Enum) else (outcome, 0)


def _angle(solver: Observable) -> tuple[float, int]:
    # SciPy is slow to import, so only a scene that asks for the angle loads it.
    from warp_examples.dem.results.heap import angle_of_repose

    rows, scene = solver.snapshot(), solver.scene.resolved()
    moving = ~rows["frozen"]
    return _with_reason(angle_of_repose(rows["position"][moving], rows["radius"][moving], scene.up, scene.periodic))


def _gap(solver: Observable, report: Report) -> float:
    """Return the distance from the base plane to a plane's point, or to the middle of a mesh [m]."""
    scene = solver.scene.resolved()
    wall, base = (scene.wall_names.index(str(name)) for name in (report.wall, report.base))
    point = scene.meshes[wall].placed_vertices.mean(axis=0) if wall in scene.meshes else scene.planes[wall].point
    as_base_sees_it = np.linalg.solve(solver.walls[report.base].transform, solver.walls[report.wall].transform)
    return float(scene.planes[base].distances((as_base_sees_it @ [*point, 1])[:3], 0.0))


def _levels(solver: Observable, report: Report) -> tuple[float, float]:
    """Return the heights of the bed's surface and of a wall's lowest point [m].

    The surface is the median of the highest tops in upright columns, each one mean diameter wide. So neither a rut
    nor a few flying grains move it.
    """
    rows, scene = solver.snapshot(), solver.scene.resolved()
    wall, transform = scene.wall_named(str(report.wall)), solver.walls[report.wall].transform
    lowest = extent_along(wall.supports(), scene.up @ transform[:3, :3])[0] + float(scene.up @ transform[:3, 3])
    if not len(rows["radius"]):
        return math.nan, lowest
    across = rows["position"] @ frame_around(scene.up)[:2].T
    columns = np.unique(across // (2 * rows["radius"].mean()), axis=0, return_inverse=True)[1].ravel()
    tops = np.full(columns.max() + 1, -math.inf)
    np.maximum.at(tops, columns, rows["position"] @ scene.up + rows["radius"])
    return float(np.median(tops)), lowest


def _along(values: np.ndarray, axis: Vector | None) -> np.ndarray:
    return values if axis is None else np.array([values @ axis / np.linalg.norm(axis)])


def _read_quantity(solver: Observable, report: Report) -> Any:
    """Return the number, or the array, that the report's quantity has now."""
    match report.quantity:
        case "angle_of_repose":
            return _angle(solver)
        case "mixing_index":
            return _with_reason(solver._mixing_index(report))
        case "porosity":
            return solver.porosity(report.box)
        case "flow":
            return solver.summary()["sink_mass"][report.sink]
        case "broken_bonds" | "solid_fraction":
            return solver.summary()[report.quantity]
        case "temperature":
            return solver.summary().get("mean_temperature", math.nan)
        case "heat_flow":
            return solver.summary()["wall_heat"][report.wall]
        case "cell_stress":
            return solver._stress_readings()[[COMPONENTS.index(str(report.component)), -1]]
        case "friction_angle" | "peak_friction_angle":
            return solver._stress_readings()
        case "strain":
            return _gap(solver, report)
        case "sinkage":
            return _levels(solver, report)
        case "wear_rate":
            return solver.walls[report.wall].wear
    wall, totals = solver.scene.resolved().wall_named(str(report.wall)), solver.walls[report.wall].totals
    match report.quantity:
        case "force" | "drawbar_pull":
            return _along(totals.impulse, report.axis)
        case "stress" | "peak_stress":
            return _along(totals.impulse, report.axis or wall.flat_normal) / report.area
        case "torque":
            return _along(totals.angular_impulse, report.axis or wall.shaft)
    return {"power": totals.work, "wear": totals.worn_volume}[report.quantity]


class Readings:
    """The readings, by their names in a saved state. Each is an array: the time [s], then the quantity's numbers."""

    def __init__(self, scene: ResolvedScene, saved: Mapping[str, np.ndarray]) -> None:
        self._reports = scene.reports
        self.taken: dict[str, np.ndarray] = {}
        self._due: dict[str, tuple[int, int]] = {}  # the step, and the report's number
        for number, report in enumerate(self._reports):
            times = {"start": report.start if QUANTITIES[report.quantity].result else None, "end": report.end}
            for moment in ("start", "end", "latest", "peak"):
                name = f"report_{number}_{moment}"
                if name in saved:
                    self.taken[name] = saved[name]
                elif (time := times.get(moment)) is not None:
                    step = step_at(time, scene.dt)
                    if QUANTITIES[report.quantity].is_peak:  # A peak compares whole frames.
                        step += -step % scene.steps_per_frame
                    self._due[name] = step, number

    def _read(self, solver: Observable, number: int) -> np.ndarray:
        return np.append(solver.time, _read_quantity(solver, self._reports[number]))

    def steps_due_before(self, steps: int) -> list[int]:
        return sorted({step for step, _number in self._due.values() if step < steps})

    @property
    def needs_more_stops(self) -> bool:
        """Whether the run must still stop for a reading."""
        return bool(self._due) or self.follows_peaks

    @property
    def follows_peaks(self) -> bool:
        """Whether the run must stop at the end of each frame."""
        peaks = [number for number, report in enumerate(self._reports) if QUANTITIES[report.quantity].is_peak]
        return any(f"report_{number}_end" not in self.taken for number in peaks)

    def take_due(self, solver: Observable, steps: int) -> None:
        """Take the readings due where the run has stopped. Only a due reading or a peak waits for the device."""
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
        if now[0] > before[0] and not math.isnan(value := result(before[1:], now[1:], float(now[0] - before[0]))):
            self.taken[f"report_{number}_peak"] = np.array(max(value, self.taken.get(f"report_{number}_peak", value)))

    def findings(self, solver: Observable) -> list[Finding]:
        findings = []
        for number, report in enumerate(self._reports):
            outcome = self._outcome(solver, number)
            value, reason = (math.nan, outcome) if isinstance(outcome, str) else (outcome, "")
            findings.append(Finding(report.title, value, QUANTITIES[report.quantity].unit, reason))
        return findings

    def _outcome(self, solver: Observable, number: int) -> float | str:
        """Return the value, or why there is none. The value is NaN until the run has passed the start and any end."""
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

"""How each quantity of `scene/reports.py` is read from a run."""

import math
from typing import Any, Protocol

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.access.walls import LiveWalls
from warp_examples.dem.scene.reports import NoAngle, Report
from warp_examples.dem.scene.scene import Scene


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


def _angle(solver: Observable) -> tuple[float, int]:
    # SciPy is slow to import, so only a scene that asks for the angle loads it.
    from warp_examples.dem.results.heap import angle_of_repose

    rows, scene = solver.snapshot(), solver.scene.resolved()
    moving = ~rows["frozen"]
    angle = angle_of_repose(rows["position"][moving], rows["radius"][moving], scene.up, scene.periodic)
    return (math.nan, list(NoAngle).index(angle) + 1) if isinstance(angle, NoAngle) else (angle, 0)


def _gap(solver: Observable, report: Report) -> float:
    """The distance from the base plane to a plane's point, or to the middle of a mesh [m]."""
    scene = solver.scene.resolved()
    wall, base = (scene.wall_names.index(str(name)) for name in (report.wall, report.base))
    point = scene.meshes[wall].vertices.mean(axis=0) if wall in scene.meshes else scene.planes[wall].point
    as_base_sees_it = np.linalg.solve(solver.walls[report.base].transform, solver.walls[report.wall].transform)
    return float(scene.planes[base].distances((as_base_sees_it @ [*point, 1])[:3], 0.0))


def _along(values: np.ndarray, axis: Vector | None) -> np.ndarray:
    return values if axis is None else np.array([values @ axis / np.linalg.norm(axis)])


def read_quantity(solver: Observable, report: Report) -> Any:
    """The number, or the array, that the report's quantity has now."""
    match report.quantity:
        case "angle_of_repose":
            return _angle(solver)
        case "porosity":
            return solver.porosity(report.box)
        case "flow":
            return solver.summary()["sink_mass"][report.sink]
        case "broken_bonds":
            return solver.summary()["broken_bonds"]
        case "strain":
            return _gap(solver, report)
        case "wear_rate":
            return solver.walls[report.wall].wear
    wall, totals = solver.scene.resolved().wall_named(str(report.wall)), solver.walls[report.wall].totals
    match report.quantity:
        case "force":
            return _along(totals.impulse, report.axis)
        case "stress" | "peak_stress":
            return _along(totals.impulse, report.axis or wall.flat_normal) / report.area
        case "torque":
            return _along(totals.angular_impulse, report.axis or wall.shaft)
    return {"power": totals.work, "wear": totals.worn_volume}[report.quantity]

"""The numbers that a scene asks for, such as a mill's power, and how each is read from a solver."""

import enum
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from warp_examples.core.checks import Box, Direction, Name, NotNegative, Number, OneOf, Positive, Vector
from warp_examples.core.descriptions import Description
from warp_examples.dem.scene.walls import Mesh, Plane, Wall
from warp_examples.errors import InputError

if TYPE_CHECKING:
    from warp_examples.dem.scene.resolved import ResolvedScene
    from warp_examples.dem.solver import Solver

_MILLIMETRES_AN_HOUR = 3.6e6  # in 1 m/s


class NoAngle(enum.Enum):
    """Why spheres have no angle of repose. A saved reading has a reason's place here, so add new ones at the end."""

    FEW = "there are too few spheres for a heap"
    SCATTERED = "the spheres lie apart, and form no heap"
    LAYER = "the spheres lie in a single layer"
    LEVEL = "the top is level, and any sides are vertical"
    STEEP = "the sides are vertical, or nearly so"
    UNEVEN = "the flanks are too small or too uneven to give a slope"
    INCLINE = "the spheres lie evenly deep on a sloping floor"


@dataclass(frozen=True)
class Quantity:
    unit: str
    keys: tuple[str, ...]
    """Those of a report that it needs."""
    read: Callable[["Solver", "Report"], Any]
    """Takes a reading now: a number, or an array."""
    result: Callable[[np.ndarray, np.ndarray, float], float] | None = None
    """From the readings at the start and the end, and the seconds between. Without it, the last reading is all."""
    is_peak: bool = False
    """Whether it is read in every frame, and is the greatest `result` of any one."""
    reasons: tuple[str, ...] = ()
    """Why it may have no value. The second number of a reading says which, counted from 1."""


def _wall_named(scene: "ResolvedScene", name: str | None) -> Wall:
    return scene.walls[scene.wall_names.index(str(name))]


def _angle(solver: "Solver", report: "Report") -> tuple[float, int]:
    # SciPy is slow to import, so only a scene that asks for the angle loads it.
    from warp_examples.dem.results.heap import angle_of_repose

    rows, scene = solver.snapshot(), solver.scene.resolved()
    moving = ~rows["frozen"]
    angle = angle_of_repose(rows["position"][moving], rows["radius"][moving], scene.up, scene.periodic)
    return (math.nan, list(NoAngle).index(angle) + 1) if isinstance(angle, NoAngle) else (angle, 0)


def _porosity(solver: "Solver", report: "Report") -> float:
    assert report.box is not None
    return solver.porosity(report.box)


def _gap(solver: "Solver", report: "Report") -> float:
    """From the base plane to the wall's own point [m]."""
    wall, base = _wall_named(solver.scene.resolved(), report.wall), _wall_named(solver.scene.resolved(), report.base)
    assert isinstance(wall, Plane | Mesh) and isinstance(base, Plane)
    point = wall.point if isinstance(wall, Plane) else wall.vertices.mean(axis=0)
    as_base_sees_it = np.linalg.solve(solver.walls[report.base].transform, solver.walls[report.wall].transform)
    return float(((as_base_sees_it @ [*point, 1])[:3] - base.point) @ base.normal)


def _along(values: np.ndarray, axis: Vector | None) -> np.ndarray:
    return values if axis is None else np.array([values @ axis / np.linalg.norm(axis)])


def _force(solver: "Solver", report: "Report") -> np.ndarray:
    return _along(solver.walls[report.wall].totals.impulse, report.axis)


def _stress(solver: "Solver", report: "Report") -> np.ndarray:
    """By default along a plane's normal."""
    normal = getattr(_wall_named(solver.scene.resolved(), report.wall), "normal", None)
    return np.asarray(_along(solver.walls[report.wall].totals.impulse, report.axis or normal) / report.area)


def _torque(solver: "Solver", report: "Report") -> np.ndarray:
    """By default about the shaft of a wall that has one."""
    shaft = _wall_named(solver.scene.resolved(), report.wall).shaft
    return _along(solver.walls[report.wall].totals.angular_impulse, report.axis or shaft)


def _mean(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    return float((last - first)[0]) / seconds


def _size_of_mean(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    return float(np.linalg.norm(last - first)) / seconds


def _growth(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    return float((last - first)[0])


def _fastest_wear(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    return float((last - first).max()) / seconds * _MILLIMETRES_AN_HOUR


def _shortening(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    return 100 * float(1 - last[0] / first[0])


QUANTITIES = {
    "angle_of_repose": Quantity("degrees", (), _angle, reasons=tuple(why.value for why in NoAngle)),
    "porosity": Quantity("", ("box",), _porosity),
    "flow": Quantity("kg/s", ("sink",), lambda solver, report: solver.summary()["sink_mass"][report.sink], _mean),
    "power": Quantity("W", ("wall",), lambda solver, report: solver.walls[report.wall].totals.work, _mean),
    "force": Quantity("N", ("wall",), _force, _size_of_mean),
    "torque": Quantity("N m", ("wall",), _torque, _size_of_mean),
    "stress": Quantity("Pa", ("wall", "area"), _stress, _size_of_mean),
    "peak_stress": Quantity("Pa", ("wall", "area"), _stress, _size_of_mean, is_peak=True),
    "broken_bonds": Quantity("", (), lambda solver, report: solver.summary()["broken_bonds"]),
    "strain": Quantity("%", ("wall", "base"), _gap, _shortening),
    "wear": Quantity("m³", ("wall",), lambda solver, report: solver.walls[report.wall].totals.worn_volume, _growth),
    "wear_rate": Quantity("mm/h", ("wall",), lambda solver, report: solver.walls[report.wall].wear, _fastest_wear),
}


@dataclass
class Report(Description):
    """A number to print at the end of a run.

    Report("power", wall="shell", start=2.0)
    """

    quantity: Annotated[str, OneOf(tuple(QUANTITIES), "quantities")]
    _: KW_ONLY
    name: Name | None = None
    wall: str | None = None
    sink: str | None = None
    base: str | None = None
    """The plane that a strain is measured from."""
    area: Positive | None = None
    """[m²]"""
    box: Box | None = None
    axis: Direction | None = None
    """Of a force, a stress or a torque, the component that counts."""
    start: NotNegative = 0.0
    """[s]"""
    end: NotNegative | None = None
    """[s]; by default the end of the run."""

    def _check_together(self) -> None:
        quantity = QUANTITIES[self.quantity]
        for key in ("wall", "sink", "base", "area", "box"):
            if key in quantity.keys and getattr(self, key) is None:
                raise InputError(f"the key {key} is missing; {self.quantity} needs it")
            if key not in quantity.keys and getattr(self, key) is not None:
                raise InputError(f"the key {key} does not go with {self.quantity}")
        if self.axis is not None and self.quantity not in ("force", "stress", "peak_stress", "torque"):
            raise InputError(f"the key axis does not go with {self.quantity}")
        if self.start and quantity.result is None:
            raise InputError(f"the key start does not go with {self.quantity}, which is read once, at the end")
        if self.end is not None:
            Number(self.start, above=True)("end", self.end)

    @property
    def title(self) -> str:
        words, subject = self.quantity.replace("_", " "), self.wall or self.sink
        return self.name or (f"{words} ({subject})" if subject else words)

    def check_against(self, scene: "ResolvedScene") -> None:
        if self.quantity == "broken_bonds" and scene.bonds is None:
            raise InputError("broken_bonds needs a scene with [bonds]")
        if self.sink is not None:
            OneOf(tuple(scene.sink_names), "sinks")("sink", self.sink)
        if self.wall is None:
            return
        known_wall = OneOf(tuple(scene.wall_names), "walls")
        wall = _wall_named(scene, known_wall("wall", self.wall))
        if self.quantity in ("wear", "wear_rate") and not wall.wear:
            raise InputError(f"wall names {self.wall!r}, which does not wear; give it a wear above 0")
        if self.quantity == "wear_rate" and not isinstance(wall, Mesh):
            raise InputError(f"wall names a {wall.shape}, and only a mesh has a depth of wear; ask for wear")
        if self.base is not None:
            base = _wall_named(scene, known_wall("base", self.base))
            if base is wall or not isinstance(base, Plane) or not isinstance(wall, Plane | Mesh):
                raise InputError("base must name a plane, and wall another plane or a mesh")
            if isinstance(wall, Plane) and np.dot(wall.normal, base.normal) > -0.999:
                raise InputError(f"base names {self.base!r}, which does not face {self.wall!r}")

    def why_unreadable(self, frame_time: float, duration: float | None) -> str | None:
        """A run ends with a frame, and a peak is that of whole frames. Each lasts `frame_time` [s]."""
        run_end = math.inf if duration is None else np.ceil(duration / frame_time - 1e-6)
        first, last = (np.ceil(time / frame_time - 1e-6) for time in (self.start, self.end or math.inf))
        is_too_late = self.start > 0 and self.start / frame_time > run_end - 1e-6
        if is_too_late or (self.end is not None and last > run_end):
            return f"the report {self.title!r} is not read within the scene's duration"
        if QUANTITIES[self.quantity].is_peak and first == min(last, run_end):
            return (
                f"the report {self.title!r} has no whole frame after its start, so it cannot be read. "
                "Start it earlier, or use fewer steps_per_frame."
            )
        return None

"""The numbers that a scene asks for, such as a mill's power. `results/readings.py` reads them from a run."""

import enum
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from warp_examples.core.checks import Box, Direction, Name, NotNegative, Number, OneOf, Positive
from warp_examples.core.descriptions import Description
from warp_examples.dem.scene.cell import COMPONENTS
from warp_examples.errors import InputError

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


class NoMixingIndex(enum.Enum):
    """Why particles have no mixing index. As in `NoAngle`, add new reasons at the end."""

    ONE_MATERIAL = "fewer than two materials are there to mix, frozen particles aside"
    FEW_SAMPLES = "the particles lie in too few sample cells; use more particles, or a smaller cell"
    SMALL_SAMPLES = "the sample cells hold too few particles each; use a larger cell"


@dataclass(frozen=True)
class Quantity:
    unit: str
    keys: tuple[str, ...]
    """The keys that a report of this quantity must have."""
    result: Callable[[np.ndarray, np.ndarray, float], float] | None = None
    """The value, from the first and last readings and the seconds between. If None, the last reading is the value."""
    is_peak: bool = False
    """Whether the quantity is read in every frame, and its value is the greatest `result` of any frame."""
    reasons: tuple[str, ...] = ()
    """The reasons why there may be no value. The second number of a reading picks one, counted from 1."""
    optional_keys: tuple[str, ...] = ()
    needs: str | None = None
    """The part of a `ResolvedScene` without which there is no such quantity."""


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


def _sinkage(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    """Each reading has the level of the bed's surface, and then that of the wall's lowest point [m]."""
    return float(first[0] - last[1])


def _mean_of_readings(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return a cell's mean stresses [Pa]. Each array has their sums, and then the number of readings in those."""
    *sums, count = last - first
    return np.array(sums) / (count or math.nan)


def _mean_stress(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    return float(_mean_of_readings(first, last)[0])


def _friction_angle(first: np.ndarray, last: np.ndarray, seconds: float) -> float:
    """Return the angle of the line through the origin that touches Mohr's largest circle [degrees]."""
    x, y, z, xy, xz, yz = np.nan_to_num(_mean_of_readings(first, last))
    least, _middle, greatest = np.linalg.eigvalsh([[x, xy, xz], [xy, y, yz], [xz, yz, z]])
    return math.degrees(math.asin((greatest - least) / (greatest + least))) if least > 0 else math.nan


QUANTITIES = {
    "angle_of_repose": Quantity("degrees", (), reasons=tuple(why.value for why in NoAngle)),
    "mixing_index": Quantity("", (), reasons=tuple(why.value for why in NoMixingIndex), optional_keys=("box", "cell")),
    "porosity": Quantity("", ("box",)),
    "flow": Quantity("kg/s", ("sink",), _mean),
    "power": Quantity("W", ("wall",), _mean),
    "force": Quantity("N", ("wall",), _size_of_mean, optional_keys=("axis",)),
    "drawbar_pull": Quantity("N", ("wall", "axis"), _mean),
    "sinkage": Quantity("m", ("wall",), _sinkage),
    "torque": Quantity("N m", ("wall",), _size_of_mean, optional_keys=("axis",)),
    "stress": Quantity("Pa", ("wall", "area"), _size_of_mean, optional_keys=("axis",)),
    "peak_stress": Quantity("Pa", ("wall", "area"), _size_of_mean, is_peak=True, optional_keys=("axis",)),
    "broken_bonds": Quantity("", (), needs="bonds"),
    "strain": Quantity("%", ("wall", "base"), _shortening),
    "wear": Quantity("m³", ("wall",), _growth),
    "wear_rate": Quantity("mm/h", ("wall",), _fastest_wear),
    "cell_stress": Quantity("Pa", ("component",), _mean_stress, needs="cell_motion"),
    "friction_angle": Quantity("degrees", (), _friction_angle, needs="cell_motion"),
    "peak_friction_angle": Quantity("degrees", (), _friction_angle, is_peak=True, needs="cell_motion"),
    "solid_fraction": Quantity("", (), needs="cell_motion"),
    "temperature": Quantity("K", (), needs="heat_table"),
    "heat_flow": Quantity("W", ("wall",), _mean, needs="heat_table"),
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
    cell: Annotated[float, Number(1e-9, 1e9)] | None = None
    """The size of a mixing index's samples [m]; by default two diameters of the coarsest material."""
    component: Annotated[str, OneOf(COMPONENTS, "components")] | None = None
    axis: Direction | None = None
    """The direction along which a force, a pull, a stress or a torque is measured."""
    start: NotNegative = 0.0
    """[s]"""
    end: NotNegative | None = None
    """[s]; by default the end of the run."""

    def _check_together(self) -> None:
        quantity = QUANTITIES[self.quantity]
        for key in ("wall", "sink", "base", "area", "box", "cell", "component", "axis"):
            if key in quantity.keys and getattr(self, key) is None:
                raise InputError(f"the key {key} is missing; {self.quantity} needs it")
            if key not in quantity.keys + quantity.optional_keys and getattr(self, key) is not None:
                raise InputError(f"the key {key} does not go with {self.quantity}")
        if self.start and quantity.result is None:
            raise InputError(f"the key start does not go with {self.quantity}, which is read once, at the end")
        if self.end is not None:
            Number(self.start, above=True)("end", self.end)

    @property
    def title(self) -> str:
        words, subject = self.quantity.replace("_", " "), self.wall or self.sink or self.component
        return self.name or (f"{words} ({subject})" if subject else words)

    def why_unreadable(self, frame_time: float, duration: float | None) -> str | None:
        """Return why the report cannot be read, or None. Runs and peaks cover whole frames of `frame_time` [s]."""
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

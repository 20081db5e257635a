"""The shape of a clump, as users describe it and as the solver scales it."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from warp_examples.core.checks import FilePath, Name, Number, Positive, checked, require_one_of, within
from warp_examples.core.descriptions import Value
from warp_examples.core.rows import Rows
from warp_examples.dem.scene.clumps.union import Solid, union_of
from warp_examples.errors import InputError
from warp_examples.files.particles import read_particles

MOST_MEMBERS = 1000


@dataclass(frozen=True)
class UnitShape:
    """A clump about its centre of mass, scaled to the volume of a sphere of radius 1. Its spheres are its *members*."""

    offsets: np.ndarray
    radii: np.ndarray
    inertia: np.ndarray  # the tensor, divided by the mass

    @property
    def volume_ratio(self) -> float:
        """The members' volumes together, over that of their union."""
        return math.fsum(self.radii**3)

    @property
    def mass_shares(self) -> np.ndarray:
        """Each member's share of the mass, as snapshots and sinks count it. The motion uses the union's inertia."""
        return np.asarray(self.radii**3 / self.volume_ratio)

    @property
    def extent(self) -> float:
        """The furthest that any surface is from the centre."""
        return float((np.linalg.norm(self.offsets, axis=1) + self.radii).max())


def _rows_in(path: Path) -> np.ndarray:
    columns = read_particles(path, is_clump=True).columns
    if "radius" not in columns:
        raise InputError(f"{path} has no radius or diameter column, which a clump needs")
    if unused := [name for name in ("density", "mass") if name in columns]:
        warnings.warn(f"{path}: the {unused[0]} column is not used, since a clump has one density", stacklevel=3)
    return np.column_stack([columns["position"], columns["radius"]])


def _members(name: str, value: Any) -> tuple[tuple[float, ...], ...]:
    with within("each sphere is [x, y, z, radius]"):
        rows = Rows(4, locate=lambda row: f"sphere {row + 1}")(name, value)
    if len(rows) > MOST_MEMBERS:
        raise InputError(f"a clump has from 1 to {MOST_MEMBERS:,} spheres, not {len(rows):,}")
    Number(high=1e9, above=True)(f"the radius of sphere {rows[:, 3].argmin() + 1}", float(rows[:, 3].min()))
    return tuple(map(tuple, rows.tolist()))


@lru_cache(maxsize=256)
def _solid_of(spheres: tuple[tuple[float, ...], ...]) -> Solid:
    """Integrate the union. Equal shapes share the result, so that reading a state does not work it out again."""
    rows = np.array(spheres)
    return union_of(rows[:, :3], rows[:, 3])


@dataclass(init=False, unsafe_hash=True)
class Clump(Value):
    """The shape of a rigid body: spheres that may overlap. It has the mass and the inertia of their union.

        Clump("pebble", spheres=[[0, 0, 0, 0.004], [0.004, 0, 0, 0.004]])

    Args:
        spheres: x, y, z and the radius of each [m].
        file: A particle file that has radii, in place of `spheres`.
        scale: What their lengths are multiplied by.
    """

    name: Name
    spheres: Annotated[tuple[tuple[float, ...], ...], _members]

    def __init__(
        self, name: str, spheres: Any = None, *, file: str | os.PathLike[str] | None = None, scale: float = 1.0
    ) -> None:
        require_one_of(spheres=spheres, file=file)
        rows = _members("spheres", spheres if file is None else _rows_in(checked("file", file, FilePath)))
        self.name, self.spheres = name, np.array(rows) * checked("scale", scale, Positive)

    @cached_property
    def _solid(self) -> Solid:
        return _solid_of(self.spheres)

    @property
    def volume(self) -> float:
        """[m³]"""
        return self._solid.volume

    @property
    def center(self) -> np.ndarray:
        """The centre of mass [m]."""
        return self._solid.centre.copy()

    @property
    def inertia(self) -> np.ndarray:
        """The 3 × 3 inertia tensor about the centre of mass, divided by the mass [m²]."""
        return self._solid.inertia.copy()

    @property
    def radius(self) -> float:
        """The radius of a sphere of the same volume [m]."""
        return float(self.spheres[0][3] if len(self.spheres) == 1 else np.cbrt(self.volume * 3 / (4 * math.pi)))

    @cached_property
    def _unit(self) -> UnitShape:
        rows, radius = np.array(self.spheres), self.radius
        return UnitShape((rows[:, :3] - self.center) / radius, rows[:, 3] / radius, self.inertia / radius**2)


SPHERE = Clump("sphere", [[0.0, 0.0, 0.0, 1.0]])
"""In a scene that has clumps, a loose sphere is moved as a clump of this shape."""
_UNIT_SPHERE = UnitShape(np.zeros((1, 3)), np.ones(1), 0.4 * np.eye(3))


def unit_shape(clump: Clump) -> UnitShape:
    return _UNIT_SPHERE if len(clump.spheres) == 1 else clump._unit


def first_members(shapes: Sequence[Clump]) -> list[int]:
    """Return where each shape starts when all their members are laid end to end, and where the last one ends."""
    return [0, *np.cumsum([len(shape.spheres) for shape in shapes]).tolist()]


def rotations(orientations: np.ndarray) -> np.ndarray:
    """Return a matrix for each quaternion (x, y, z, w). SciPy is slow to import, so only scenes with clumps load it."""
    from scipy.spatial.transform import Rotation

    return np.asarray(Rotation.from_quat(orientations).as_matrix()) if len(orientations) else np.empty((0, 3, 3))

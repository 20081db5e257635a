"""Particles given one by one, as arrays or from a file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from warp_examples.dem.clumps.grouping import Grouping
from warp_examples.errors import InputError
from warp_examples.particles.lattice import Lattice


def sphere_mass(radius: np.ndarray | float, density: np.ndarray | float) -> np.ndarray:
    return np.asarray(4 / 3 * math.pi * np.asarray(radius) ** 3 * density)


def _numbered(row: int) -> str:
    return f"particle {row}"


class Spheres:
    """Particles in input order. All but `position` may be one value for all.

    Args:
        position: [m], shape (N, 3).
        radius: [m].
        mass: [kg]. Give this or `density` [kg/m³].
        velocity: [m/s].
        spin: [rad/s].
        frozen: Particles that never move.
        ids, types: Labels for `--dump`; by default 1 to N, and 1.
        material: A name from the scene's materials. By default each has the one that claims its type.
        locate: Names a row in messages, such as by its file and line.
    """

    def __init__(
        self,
        position: ArrayLike,
        radius: ArrayLike,
        *,
        mass: ArrayLike | None = None,
        density: ArrayLike | None = None,
        velocity: ArrayLike = 0.0,
        spin: ArrayLike = 0.0,
        frozen: ArrayLike = False,
        ids: ArrayLike | None = None,
        types: ArrayLike = 1,
        locate: Callable[[int], str] = _numbered,
        material: ArrayLike | None = None,
    ) -> None:
        self.locate, self.material = locate, material
        self.grouping: Grouping | None = None
        """Which of them move as one, if any do."""
        self.position = np.asarray(position, dtype=float)
        if self.position.ndim != 2 or self.position.shape[1] != 3 or not len(self.position):
            raise InputError(f"position must have shape (N, 3) with N at least 1, not {self.position.shape}")
        if (mass is None) == (density is None):
            raise InputError("give the particles either a mass or a density")
        self.count = len(self.position)
        self._column("position", self.position, wide=True)
        self.radius = self._column("radius", radius, positive=True)
        if density is not None:
            mass = sphere_mass(self.radius, self._column("density", density, positive=True))
        self.mass = self._column("mass", mass, positive=True)
        self.frozen = self._column("frozen", frozen).astype(bool)
        self.velocity = self._column("velocity", velocity, wide=True) * ~self.frozen[:, None]
        self.spin = self._column("spin", spin, wide=True) * ~self.frozen[:, None]
        self.ids = self._column("id", np.arange(1, self.count + 1) if ids is None else ids).astype(np.int64)
        self.types = self._column("type", types).astype(np.int32)

    def _column(self, name: str, values: ArrayLike | None, wide: bool = False, positive: bool = False) -> np.ndarray:
        shape = (self.count, 3) if wide else (self.count,)
        try:
            column = np.broadcast_to(np.asarray(values, dtype=float), shape)
        except ValueError:
            raise InputError(f"{name} must be numbers of shape {shape}") from None
        wrong = ~(np.abs(column) < 1e30) | (column < 1e-30 if positive else False)
        if wrong.any():
            row = int(np.argwhere(wrong)[0][0])
            need = "positive and finite" if positive else "finite"
            raise InputError(f"{self.locate(row)}: {name} is {column[row].tolist()}, and must be {need}")
        return column

    @property
    def last_id(self) -> int:
        return int(self.ids.max())

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.position.min(axis=0), self.position.max(axis=0)])


@dataclass(frozen=True)
class Packing:
    """Equal spheres on a lattice. The device generates them, so the host holds no array of that size."""

    lattice: Lattice
    one_radius: float
    one_mass: float
    material: str | None = None
    frozen: np.ndarray = field(default_factory=lambda: np.zeros(1, bool), init=False)

    @property
    def count(self) -> int:
        return self.lattice.count

    @property
    def bounds(self) -> np.ndarray:
        return self.lattice.bounds

    @property
    def radius(self) -> np.ndarray:
        return np.array([self.one_radius])

    @property
    def mass(self) -> np.ndarray:
        return np.array([self.one_mass])

    @property
    def ids(self) -> np.ndarray:
        return np.arange(1, self.count + 1)

    @property
    def last_id(self) -> int:
        return self.count

    @property
    def types(self) -> np.ndarray:
        return np.ones(self.count, np.int32)

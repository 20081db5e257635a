"""The walls and the floor that a solver shows around its particles."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from warp_examples.core.checks import Vector

_STILL = (0.0, 0.0, 0.0)


@dataclass
class Surface:
    """Triangles [m] that move at `velocity` [m/s] and turn at `angular_velocity` [rad/s] about `center`."""

    name: str
    vertices: np.ndarray
    faces: np.ndarray
    velocity: Vector = _STILL
    angular_velocity: Vector = _STILL
    center: Vector = _STILL
    marks: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    """Pairs of vertices to join with lines, beyond the outline."""
    wall: int | None = None
    """This wall's index in the solver's contacts. By default, its place among the surfaces."""
    frosted: bool = False
    """Draw the surface as frosted glass. A clear lid cannot be seen on the particles that it presses."""

    def transform(self, time: float) -> np.ndarray:
        """The 4 × 4 matrix that places the vertices at `time` [s]."""
        rate = float(np.linalg.norm(self.angular_velocity))
        cross = np.cross(np.eye(3), np.array(self.angular_velocity) / (rate or 1.0))
        matrix = np.eye(4)
        matrix[:3, :3] += np.sin(rate * time) * cross + (1 - np.cos(rate * time)) * cross @ cross
        matrix[:3, 3] = self.center + np.array(self.velocity) * time - matrix[:3, :3] @ self.center
        return matrix

    def outline(self) -> np.ndarray:
        """Pairs of vertices along borders and sharp creases, and the marks."""
        corners = self.vertices[self.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals = np.repeat(normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300), 3, axis=0)
        edges = np.sort(self.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
        unique, first, which, uses = np.unique(
            edges, return_index=True, return_inverse=True, return_counts=True, axis=0
        )
        sharp = np.bincount(which.ravel(), np.abs((normals * normals[first[which.ravel()]]).sum(axis=1)) < 0.85) > 0
        return np.concatenate([unique[(uses == 1) | sharp], self.marks])


@dataclass(frozen=True)
class SurfaceState:
    """A surface at one moment."""

    transform: np.ndarray
    """The 4 × 4 matrix that places its vertices."""
    present: bool = True
    wear: np.ndarray | None = None
    """The depth that each face has lost [m], if the surface wears."""
    erosion: np.ndarray | None = None
    """The part of `wear` that impacts have cut [m], if the surface erodes."""


@dataclass(frozen=True)
class SurfaceStress:
    """The mean stress on each face of a surface [Pa]."""

    pressure: np.ndarray
    shear: np.ndarray
    """A vector for each face, in the orientation that the surface had at the start."""


@dataclass
class Scenery:
    up: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.0, 1.0]))
    floor: float | None = None
    """The height of an endless floor, along `up` [m]."""
    surfaces: list[Surface] = field(default_factory=list)
    glow: bool = False
    """Draw the particles as points of light, such as stars, and not as solid spheres."""
    elevation: float = 20.0
    """How far above the horizon the camera starts [degrees]."""
    read_states: Callable[[], list[SurfaceState]] | None = None
    """Gives each surface's present state. Without it, every surface keeps to its own steady motion."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """For each field whose values index a list of names, that list. An empty list gives no legend."""
    bounds: np.ndarray | None = None
    """The low and the high corner of the region where particles enter [m]. It stays in view even while empty."""
    floor_wall: int | None = None
    """The index by which the solver's contacts name the floor. By default, the one after the surfaces."""
    measure_stresses: Callable[[], None] | None = None
    """Has the solver measure the stresses on faces from now on, which costs it time."""
    read_stresses: Callable[[], list[SurfaceStress | None]] | None = None
    """Gives each surface's mean stress since the last call, or None for a surface that has none measured."""

    def states(self, time: float) -> list[SurfaceState]:
        """The state of each surface, for a solver that is at `time` [s]."""
        if self.read_states:
            return self.read_states()
        return [SurfaceState(surface.transform(time)) for surface in self.surfaces]

    @property
    def axes(self) -> np.ndarray:
        """A right-handed basis whose rows are two horizontal directions and `up`."""
        return frame_around(self.up)


def frame_around(direction: np.ndarray) -> np.ndarray:
    """Return a basis whose rows are two unit vectors across the unit `direction`, and that direction."""
    first = np.eye(3)[(int(np.abs(direction).argmax()) + 1) % 3]
    first = first - direction * (first @ direction)
    first /= np.linalg.norm(first)
    return np.array([first, np.cross(direction, first), direction])

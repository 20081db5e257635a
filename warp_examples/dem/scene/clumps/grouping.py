"""The host's record of which spheres form each rigid body."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from warp_examples.dem.scene.clumps.shapes import Clump, first_members, rotations, unit_shape

# The arrays of a `Grouping`: the shape of a row of each, and its type.
_ARRAYS = {
    "kind": ((), np.int32),
    "orientation": ((4,), np.float64),
    "radius": ((), np.float32),
    "inverse_mass": ((), np.float32),
    "velocity": ((3,), np.float32),
    "momentum": ((3,), np.float32),
}


@dataclass(frozen=True)
class Grouping:
    """Each array has a row for each body, and all but `kind` are as in `Body` of `data/rigid_bodies.py`.

    A body's spheres follow each other, in the order of its shape's, and come right after those of the body before.
    """

    shapes: tuple[Clump, ...]
    kind: np.ndarray
    """The index of each body's shape in `shapes`."""
    orientation: np.ndarray
    radius: np.ndarray
    inverse_mass: np.ndarray
    velocity: np.ndarray
    momentum: np.ndarray

    @staticmethod
    def of(shapes: Sequence[Clump], arrays: Mapping[str, np.ndarray]) -> "Grouping":
        return Grouping(tuple(shapes), **{name: np.asarray(arrays[name], kind) for name, (_, kind) in _ARRAYS.items()})

    @staticmethod
    def in_motion(
        shapes: Sequence[Clump],
        kind: np.ndarray,
        orientation: np.ndarray,
        radius: np.ndarray,
        mass: np.ndarray,
        velocity: np.ndarray,
        spin: np.ndarray,
    ) -> "Grouping":
        """Make a grouping from each body's mass [kg], the velocity of its centre [m/s] and its spin [rad/s]."""
        turns, inertia = rotations(orientation), np.array([unit_shape(shape).inertia for shape in shapes])[kind]
        momentum = np.einsum("nij,njk,nlk,nl->ni", turns, inertia, turns, spin, optimize=True)
        arrays = {"kind": kind, "orientation": orientation, "radius": radius, "inverse_mass": 1 / mass}
        return Grouping.of(shapes, arrays | {"velocity": velocity, "momentum": momentum})

    @staticmethod
    def joined(parts: Sequence["Grouping"]) -> "Grouping":
        shapes = list(dict.fromkeys(shape for part in parts for shape in part.shapes))
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        return Grouping.of(shapes, arrays | {"kind": np.concatenate([part.kind_among(shapes) for part in parts])})

    def kind_among(self, shapes: Sequence[Clump]) -> np.ndarray:
        return np.array([shapes.index(shape) for shape in self.shapes], np.int32)[self.kind]

    @property
    def sizes(self) -> np.ndarray:
        """How many spheres each body has."""
        return np.array([len(shape.spheres) for shape in self.shapes])[self.kind]

    @property
    def first_rows(self) -> np.ndarray:
        sizes = self.sizes
        return np.asarray(np.cumsum(sizes) - sizes)

    def for_each_sphere(self, by_body: np.ndarray) -> np.ndarray:
        return np.repeat(by_body, self.sizes, axis=0)

    def members_among(self, shapes: Sequence[Clump]) -> np.ndarray:
        """Return each sphere's index among the members of these shapes, laid end to end."""
        firsts = np.array(first_members(shapes))[self.kind_among(shapes)]
        return np.asarray(self.for_each_sphere(firsts - self.first_rows) + np.arange(self.sizes.sum()))

    def member_values(self, name: str) -> np.ndarray:
        """Return each sphere's row of the `UnitShape` array of this name, such as "radii"."""
        rows = np.concatenate([getattr(unit_shape(shape), name) for shape in self.shapes])
        return np.asarray(rows[self.members_among(self.shapes)])

    @property
    def volume_ratios(self) -> np.ndarray:
        """For each sphere, the `UnitShape.volume_ratio` of its body."""
        return self.for_each_sphere(np.array([unit_shape(shape).volume_ratio for shape in self.shapes])[self.kind])

    @property
    def offsets(self) -> np.ndarray:
        """The vector to each sphere's centre from its body's centre of mass [m]."""
        turned_and_scaled = self.for_each_sphere(rotations(self.orientation) * self.radius[:, None, None])
        return np.asarray(np.einsum("nij,nj->ni", turned_and_scaled, self.member_values("offsets")))

    def saved(self) -> dict[str, np.ndarray]:
        return {f"body_{name}": getattr(self, name) for name in _ARRAYS}

    @staticmethod
    def restored(shapes: Sequence[Clump], state: Mapping[str, np.ndarray]) -> "Grouping":
        """Read a grouping from a saved state. Raise `ValueError` if its arrays are damaged."""
        arrays, count = {name: state[f"body_{name}"] for name in _ARRAYS}, len(state["body_kind"])
        for name, (row, kind) in _ARRAYS.items():
            if arrays[name].shape != (count, *row) or arrays[name].dtype != kind or not np.isfinite(arrays[name]).all():
                raise ValueError(f"body_{name} must be finite {np.dtype(kind)} of shape {(count, *row)}")
        grouping = Grouping.of(shapes, arrays)
        if not np.isin(grouping.kind, range(len(shapes))).all() or grouping.sizes.sum() != len(state["position"]):
            raise ValueError("its clumps do not match its particles")
        if not np.allclose(np.linalg.norm(grouping.orientation, axis=1), 1):
            raise ValueError("body_orientation holds something other than unit quaternions")
        return grouping

"""Particles given one by one, as arrays or from a file."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from warp_examples.core.checks import Positive
from warp_examples.core.descriptions import Description, RefusedAssignmentError, Value, sealed
from warp_examples.core.rows import (
    Locate,
    Mask,
    NamedNumbers,
    Names,
    Numbers,
    PositiveNumbers,
    Vectors,
    WholeNumbers,
    for_each,
    numbered,
)
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.errors import InputError
from warp_examples.particles.columns import EXTRA_COLUMNS, VALUE_PREFIX, Column, value_column
from warp_examples.particles.lattice import Lattice

_TIED = (
    "these spheres are tied together by clumps or bonds. Make new dem.Clumps, or change the file that they came from"
)


def sphere_mass(radius: np.ndarray | float, density: np.ndarray | float) -> np.ndarray:
    return np.asarray(4 / 3 * math.pi * np.asarray(radius) ** 3 * density)


def repeated_ids(ids: np.ndarray) -> np.ndarray:
    """Return the ids that several particles have, in ascending order."""
    ordered = np.sort(ids, kind="stable")  # This kind is the fastest on ids that are in order.
    return np.asarray(ordered[1:][ordered[1:] == ordered[:-1]])


@dataclass(frozen=True)
class ExistingBonds:
    """Bonds that spheres bring from an earlier run. A scene that has them makes no others, so a crack stays open."""

    contacts: Mapping[str, np.ndarray]
    """The arrays `contact_particle`, `contact_key` and `contact_bond*`, as in `neighbors/saved_history.py`."""
    broken_each: np.ndarray
    """For each sphere, how many of its bonds have broken."""
    broken: int
    """How many bonds have broken in all."""

    def as_saved(self) -> dict[str, np.ndarray]:
        """Return the arrays of a state in which these bonds were made before the first step."""
        counts = {"bond_step": np.array(-1, np.int64), "bond_break_count": np.array(self.broken, np.int64)}
        return {**self.contacts, **counts, "broken_bonds": self.broken_each.astype(np.uint8)}

    @staticmethod
    def in_state(state: Mapping[str, np.ndarray], steps: int) -> "ExistingBonds | None":
        """Return the bonds of a state that has taken this many steps, or None if it has not made any by then."""
        if "bond_step" not in state or state["bond_step"] >= steps:
            return None
        is_bond = (state["contact_key"] >= 0) & state["contact_bond"].any(axis=1)
        names = ("contact_particle", "contact_key", "contact_bond", "contact_bond_shear", "contact_bond_turn")
        contacts = {name: state[name][is_bond] for name in names}
        return ExistingBonds(contacts, state["broken_bonds"], int(state["bond_break_count"]))


class Spheres(Description):
    """Particles in input order. All but `position` may be one value for all.

    Args:
        position: [m], shape (N, 3).
        radius: [m].
        mass: [kg]. Give this or `density` [kg/m³].
        velocity: [m/s].
        spin: [rad/s].
        frozen: Particles that never move.
        ids, types: Labels for `--dump`; by default 1 to N, and 1.
        material: A name from the scene's materials. By default each particle has the material with its type.
        temperature: [K], for a scene with heat; by default 293.15.
        values: By name, the amounts of any of the scene's `values`; by default 0.
        locate: Names a row in messages, such as by its file and line.
    """

    position: Vectors
    radius: PositiveNumbers
    mass: PositiveNumbers
    velocity: Vectors
    spin: Vectors
    frozen: Mask
    ids: WholeNumbers
    types: WholeNumbers
    material: Names
    temperature: Numbers
    values: NamedNumbers
    _grouping: Grouping | None = None
    _bonds: ExistingBonds | None = None
    _material_densities: tuple[tuple[str, float | None], ...] = ()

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
        locate: Locate = numbered,
        material: ArrayLike | None = None,
        temperature: ArrayLike | None = None,
        values: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if (mass is None) == (density is None):
            raise InputError("give the particles either a mass or a density")
        self._locate, self._count = locate, len(for_each(None, "position", position, Vectors, locate))
        self._was_numbered = ids is None
        if density is not None:
            radii = for_each(self.count, "radius", radius, PositiveNumbers, locate)
            mass = sphere_mass(radii, for_each(self.count, "density", density, PositiveNumbers, locate))
        given: dict[str, Any] = {
            "position": position,
            "radius": radius,
            "mass": mass,
            "velocity": velocity,
            "spin": spin,
        }
        given |= {"frozen": frozen, "types": types, "material": material, "values": values or {}}
        for name, value in (given | {"ids": np.arange(1, self.count + 1) if ids is None else ids}).items():
            setattr(self, name, value)
        self.set_extra_columns({"temperature": temperature})
        self._check_together()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "density" or (name == "radius" and name in vars(self)):
            raise RefusedAssignmentError(
                f"Spheres.{name} cannot be set, since the masses would stay as they are. Make new dem.Spheres."
            )
        super().__setattr__(name, value)

    def _checked(self, name: str, value: Any, annotation: Any) -> Any:
        return for_each(self.count, name, value, annotation, self.locate)

    def _check_together(self) -> None:
        self.radius.flags.writeable = False
        self.velocity[self.frozen] = self.spin[self.frozen] = 0.0
        if ((self.types < -(2**31)) | (self.types >= 2**31)).any():
            raise InputError(f"types must be under {2**31:,}")
        vars(self)["types"] = self.types.astype(np.int32)
        if (repeats := repeated_ids(self.ids)).size:
            first, second = np.flatnonzero(self.ids == repeats[0])[:2].tolist()
            raise InputError(f"ids must differ, and {self.locate(first)} and {self.locate(second)} have {repeats[0]}")

    def set_clumps_and_bonds(self, grouping: Grouping | None, bonds: ExistingBonds | None = None) -> None:
        """Attach clumps and bonds. Either makes the spheres read-only, because it would not follow an edit of them."""
        self._grouping, self._bonds = grouping, bonds
        if grouping or bonds:
            sealed(self, _TIED)

    @property
    def count(self) -> int:
        return self._count

    @property
    def extra_columns(self) -> dict[Column, np.ndarray]:
        """The numbers of each of `EXTRA_COLUMNS` that these spheres were given, and of each of `values`."""
        given = {column: vars(self)[column.name] for column in EXTRA_COLUMNS if column.name in vars(self)}
        return given | {value_column(name): amounts for name, amounts in self.values.items()}

    def set_extra_columns(self, arrays: Mapping[str, Any]) -> None:
        """Take the values that `arrays` has for any of `EXTRA_COLUMNS`, and for any `value_column`."""
        self.values = self.values | {
            name.removeprefix(VALUE_PREFIX): arrays[name] for name in arrays if name.startswith(VALUE_PREFIX)
        }
        for column in EXTRA_COLUMNS:
            if arrays.get(column.name) is not None:
                setattr(self, column.name, arrays[column.name])

    def note_densities(self, used: Iterable[tuple[str, float | None]]) -> None:
        """Record each material's name and density [kg/m³] that the masses were worked out from."""
        self._material_densities = tuple(used)

    @property
    def material_densities(self) -> tuple[tuple[str, float | None], ...]:
        return self._material_densities

    @property
    def has_default_ids(self) -> bool:
        return self._was_numbered and np.array_equal(self.ids, np.arange(1, self.count + 1))

    def locate(self, row: int) -> str:
        return self._locate(row)

    @property
    def grouping(self) -> Grouping | None:
        """The rigid bodies that the spheres form, or None if all are loose."""
        return self._grouping

    @property
    def bonds(self) -> ExistingBonds | None:
        return self._bonds

    @property
    def last_id(self) -> int:
        return int(self.ids.max())

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.position.min(axis=0), self.position.max(axis=0)])


@dataclass
class Packing(Value):
    """Equal spheres on a lattice. The device generates them, so the host holds no array of that size."""

    lattice: Lattice
    one_radius: Positive
    one_mass: Positive
    material: str | None = None

    @property
    def frozen(self) -> np.ndarray:
        return np.zeros(1, bool)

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

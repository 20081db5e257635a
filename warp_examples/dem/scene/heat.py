"""The thermal properties of a scene's materials, and the conduction that follows between any two bodies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from warp_examples.core.checks import Number, keys_of, within
from warp_examples.core.descriptions import Value
from warp_examples.dem.laws import Hertz
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.conduction import Conduction
from warp_examples.dem.laws.law import Law, TimeSteps
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import THERMAL_KEYS, MaterialTable
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

_Property = Annotated[float, Number(1e-12, 1e15)]
_MOST_CONTACTS = 12
_WIDEST_PATCH = 0.5  # radii; a contact is this wide at the deepest overlap that runs allow by default


@dataclass(unsafe_hash=True)
class Heat(Value):
    """Gives each particle a temperature. A material may have its own value of any key.

    Heat(conductivity=1.0, specific_heat=840.0)
    """

    conductivity: _Property | None = None
    """[W/(m K)]"""
    specific_heat: _Property | None = None
    """[J/(kg K)]"""
    true_youngs_modulus: _Property | None = None
    """If the law's modulus is softened, the real one, which then sets the areas of contact [Pa]."""


def _own_keys(values: dict[str, Any], law: Law) -> dict[str, Any]:
    """Return a material's thermal values. A user's law keeps any parameter of the same name for itself."""
    return {key: values[key] for key in THERMAL_KEYS if key in values and key not in keys_of(law)[0]}


def _compliance(bodies: Sequence[tuple[Hertz, float | None]]) -> float:
    """Return 1/E* [1/Pa], given each body's law and any modulus that replaces the law's."""
    return sum((1 - law.poisson_ratio**2) / (modulus or law.youngs_modulus) for law, modulus in bodies)


class HeatTable:
    """Each material's `Heat`, numbered as in a `MaterialTable`."""

    def __init__(self, heat: Heat, materials: MaterialTable) -> None:
        self._materials, self.by_material = materials, []
        law = materials.own(materials.default)
        for material in materials.materials:
            with within(f"[[material]] {material.name!r}"):
                self.by_material.append(replace(heat, **_own_keys(material.values, law)))
        self.by_material.append(heat)
        if not isinstance(law, Hertz) and any(own.true_youngs_modulus for own in self.by_material):
            raise InputError(f"true_youngs_modulus corrects the hertz law's modulus, and the {law.name} law has none")

    @staticmethod
    def of(heat: Heat | None, materials: MaterialTable) -> "HeatTable | None":
        """Return the table, or None if neither the scene nor any material has thermal values."""
        law = materials.own(materials.default)
        if heat is None and not any(_own_keys(material.values, law) for material in materials.materials):
            return None
        return HeatTable(heat or Heat(), materials)

    def needed(self, material: int, key: str) -> float:
        if (value := getattr(self.by_material[material], key)) is None:
            names = self._materials.names
            also = f", or to the [[material]] {names[material]!r}" if material < len(names) else ""
            raise InputError(f"the key {key} is missing; add it to [heat]{also}")
        return float(value)

    def require_complete(self, materials: Sequence[int], walls: Sequence[Wall]) -> None:
        """Refuse a missing value, of the particles' materials or of the walls that conduct."""
        for material in materials:
            for key in ("conductivity", "specific_heat"):
                self.needed(material, key)
            for wall in walls:
                self.against(material, wall)

    def softer_true_moduli(self, materials: Sequence[int]) -> list[float]:
        """Return each of these materials' `true_youngs_modulus` that is under the law's [Pa]."""
        both = [
            (self.by_material[material].true_youngs_modulus, self._materials.own(material)) for material in materials
        ]
        return [true for true, law in both if true and isinstance(law, Hertz) and true < law.youngs_modulus]

    def _conduction(self, first: int, second: int, second_law: Law, is_rigid: bool = False) -> Conduction:
        one, other = self.needed(first, "conductivity"), self.needed(second, "conductivity")
        conduction, first_law = Conduction(), self._materials.own(first)
        conduction.conductivity, conduction.narrowing = 4 * one * other / (one + other), 1.0
        if isinstance(first_law, Hertz) and isinstance(second_law, Hertz):  # At one force, a³ goes as the compliance.
            true_moduli = (self.by_material[material].true_youngs_modulus for material in (first, second))
            bodies = list(zip((first_law, second_law), true_moduli, strict=True))[: 1 if is_rigid else 2]
            conduction.narrowing = (_compliance(bodies) / _compliance([(law, None) for law, _true in bodies])) ** (
                1 / 3
            )
        return conduction

    def between(self, first: int, second: int) -> Conduction:
        return self._conduction(first, second, self._materials.between(first, second))

    def against(self, material: int, wall: Wall) -> Conduction:
        """A wall that names no material conducts as the particle does. One without a temperature is insulated."""
        if wall.temperature is None:
            return Conduction()
        walls_own = material if wall.material is None else self._materials.number_of(wall.material)
        conduction = self._conduction(material, walls_own, self._materials.against(material, wall), wall.rigid)
        conduction.wall_temperature = wall.temperature
        return conduction

    def time_steps(self, kinds: Kinds, walls: Sequence[Wall], bonds: Bonds | None) -> TimeSteps:
        """Return steps in which no particle's temperature can overshoot, even with many wide contacts."""
        shortest, bond_ratio = math.inf, bonds.radius_ratio if bonds else 0.0
        for material in kinds.materials:
            met = [self.between(material, other) for other in kinds.materials]
            met += [self.against(material, wall) for wall in walls]
            per_radius = max(part.conductivity * max(_WIDEST_PATCH * part.narrowing, bond_ratio) for part in met)
            least_mass = float(np.min((kinds.mass / kinds.radius)[kinds.material == material]))  # for its radius
            shortest = min(shortest, least_mass * self.needed(material, "specific_heat") / _MOST_CONTACTS / per_radius)
        return TimeSteps(shortest / 10, shortest)

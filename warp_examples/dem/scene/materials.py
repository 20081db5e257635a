"""Named materials, and the law's values for every two bodies that can meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from warp_examples.core.checks import Name, OneOf, PositiveAmount, Whole, as_list, checked_keys, keys_of, within
from warp_examples.core.descriptions import Description
from warp_examples.dem.laws import Law
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

MOST_MATERIALS = 64
THERMAL_KEYS = ("conductivity", "specific_heat", "true_youngs_modulus")
"""The keys of `Heat`, which a material may have beside those of the law."""
UNNAMED = "default"
"""What outputs call the material of the particles that have none."""


@dataclass(init=False)
class Material(Description):
    """What particles and walls are made of. The scene's law is the default for whatever it leaves out.

        Material("rock", type=1, density=2500, youngs_modulus=1e9, poisson_ratio=0.2)

    Args:
        type: Particles with this `type` are of this material, and sources give this type to its particles.
        density: [kg/m³], for sources, and for particle files that have none.
        values: Any keys of the law, and of `Heat`.
    """

    name: Name
    type: Annotated[int, Whole(0, 2**30)] | None
    density: PositiveAmount | None
    values: dict[str, Any]

    def __init__(self, name: str, *, type: int | None = None, density: float | None = None, **values: Any) -> None:
        self.name, self.type, self.density, self.values = name, type, density, values


def _two_names(name: str, value: Any) -> tuple[str, str]:
    names = as_list(value)
    if len(names) != 2 or not all(isinstance(material, str) for material in names):
        raise InputError(f'{name} must be two materials, such as ["rock", "steel"], not {value!r}')
    return names[0], names[1]


@dataclass(init=False)
class Pair(Description):
    """The law's values for contacts between two materials, which may be the same one.

    Pair(("rock", "steel"), restitution=0.4, friction=0.2)
    """

    between: Annotated[Sequence[str], _two_names]
    values: dict[str, Any]

    def __init__(self, between: Sequence[str], **values: Any) -> None:
        self.between, self.values = between, values


class MaterialTable:
    """The law for any two materials, numbered from 0 in the scene's order. The law's own, `default`, comes last."""

    def __init__(self, law: Law, materials: Sequence[Material], pairs: Sequence[Pair]) -> None:
        if materials and not law.spins:
            raise InputError(f"[[material]]: the {law.name} law has one material; use hertz or hooke")
        if len(materials) > MOST_MATERIALS:
            raise InputError(f"[[material]]: a scene has at most {MOST_MATERIALS} materials")
        self.materials, self.default = materials, len(materials)
        self.names = [material.name for material in materials]
        self._keys = keys_of(law)[0]
        self._contact_keys = [key for key in self._keys if key not in law.body_keys]
        self._laws = [self._law_of(law, material) for material in materials] + [law]
        self._pairs: dict[frozenset[int], dict[str, Any]] = {}
        for number, pair in enumerate(pairs, 1):
            with within(f"[[pair]] {number}"):
                self._add_pair(law, pair)

    def _law_of(self, law: Law, material: Material) -> Law:
        with within(f"[[material]] {material.name!r}"):
            for other in self.materials:
                if other is not material and material.type is not None and other.type == material.type:
                    raise InputError(f"type {material.type} is also that of {other.name!r}")
            values = checked_keys(material.values, [*self._keys, *THERMAL_KEYS])
            return replace(law, **{key: value for key, value in values.items() if key in self._keys})

    def _add_pair(self, law: Law, pair: Pair) -> None:
        both = frozenset(self.number_of(name, "between") for name in pair.between)
        if both in self._pairs:
            raise InputError(f"between names {' and '.join(pair.between)}, as an earlier pair does")
        for key in pair.values:
            if key in law.body_keys:
                raise InputError(f"{key} belongs to one body, so give it in that [[material]]")
        replace(law, **checked_keys(pair.values, self._contact_keys))  # the law checks the values
        self._pairs[both] = pair.values

    def number_of(self, name: str | None, key: str = "material") -> int:
        if name is None:
            return self.default
        return self.names.index(OneOf(tuple(self.names), "materials")(key, name))

    def own(self, material: int) -> Law:
        """Return the law with this material's own values."""
        return self._laws[material]

    def between(self, first: int, second: int) -> Law:
        """Return the second material's law with the pair's contact values, which `Law.constants` takes as `wall`."""
        one, other = self._laws[min(first, second)], self._laws[max(first, second)]
        values = dict(self._pairs.get(frozenset((first, second)), {}))
        for key in self._contact_keys:
            if key not in values and getattr(one, key) != getattr(other, key):
                values[key] = one.mixed(key, getattr(one, key), getattr(other, key))
        return replace(self._laws[second], **values) if values else self._laws[second]

    def against(self, material: int, wall: Wall) -> Law:
        """Like `between`, for a particle and a wall. A wall that names no material takes the particle's."""
        if isinstance(wall.contact, Law):
            return wall.contact
        law = self.between(material, material if wall.material is None else self.number_of(wall.material))
        if isinstance(wall.contact, Mapping):
            return replace(law, **checked_keys(wall.contact, self._keys))
        return law


def material_numbers(materials: Sequence[Material], types: np.ndarray, named: Any) -> np.ndarray:
    """Return each particle's material number: the one `named` for all or for each, or else the one with its type.

    A particle gets the default material if its name is empty, or if no material has a type.
    """
    if named is not None:
        known = [material.name for material in materials]
        names, places = np.unique(np.asarray(named, dtype=str), return_inverse=True)
        for name in filter(None, names.tolist()):
            OneOf(tuple(known), "materials")("material", name)
        numbers = np.array([known.index(name) if name else len(known) for name in names], np.uint8)
        return np.broadcast_to(numbers[places], types.shape)
    numbers = np.full(len(types), len(materials), np.uint8)
    by_type = {material.type: number for number, material in enumerate(materials) if material.type is not None}
    for kind, number in by_type.items():
        numbers[types == kind] = number
    if by_type and len(unmatched := types[numbers == len(materials)]):
        raise InputError(
            f"no [[material]] has type = {unmatched[0]:.0f}, which some particles have. "
            "Add one, or name one material for them all."
        )
    return numbers

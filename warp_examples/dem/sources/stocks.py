"""A *stock* is one size of one source. Each is counted on its own, so the sizes keep their shares of the mass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from warp_examples.dem.scene.materials import Material, MaterialTable
from warp_examples.dem.scene.spheres import sphere_mass
from warp_examples.dem.sources.regions import Region
from warp_examples.dem.sources.tables import Source
from warp_examples.errors import InputError
from warp_examples.particles.space import Period

_DENSEST_FILL = 0.64  # the solid's share of a poured pack


@dataclass(frozen=True)
class Stock:
    source: int
    """Its number among the scene's, from 0."""
    radius: float
    mass: float
    material: int
    type: int
    count: int
    """Of a fill; 0 for a feed."""
    rate: float
    """Of a feed [1/s]; 0 for a fill."""
    centres: Region
    """Where a centre may be."""
    room: float
    """No more spheres than this fit in the source's region at once."""


def _counts_for_count(count: int, masses: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `count` exactly. The largest remainders are rounded up."""
    exact = count * (fractions / masses) / (fractions / masses).sum()
    counts = np.floor(exact)
    counts[np.argsort(counts - exact, kind="stable")[: count - int(counts.sum())]] += 1
    return counts


def _counts_for_mass(mass: float, masses: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Each size makes up for the rounding of the larger ones, so the total is within about one small sphere."""
    counts, short = np.zeros(len(masses)), 0.0
    for size in range(len(masses)):
        wanted = mass * fractions[size] + short
        counts[size] = max(0.0, np.rint(wanted / masses[size]))
        short = wanted - counts[size] * masses[size]
    if mass and not counts.any():
        raise InputError(f"mass is less than that of one sphere, {masses.min():g} kg")
    return counts


def _centres(source: Source, radius: float, periodic: Sequence[Period]) -> Region:
    region = source.region
    half_size = region.half_size - radius
    for axis, period in enumerate(periodic):
        if period is not None:
            length = period[1] - period[0]
            if np.ptp(region.bounds[:, axis]) > length * (1 + 1e-6):
                raise InputError(f"{source.region_key} is longer than the period along {'xyz'[axis]}")
            # A box that spans a period has no faces there.
            if not region.is_round and 2 * region.half_size[axis] > length * (1 - 1e-6):
                half_size[axis] = length / 2
    if (half_size < -1e-9 * radius).any():
        raise InputError(
            f"{source.region_key} is {2 * region.half_size.min():g} across, so a sphere of diameter {2 * radius:g} "
            "does not fit in it"
        )
    return replace(region, half_size=np.maximum(half_size, 0.0))


def type_for(material: int, materials: Sequence[Material]) -> int:
    """A material's own type, or else one that no other has: if it can, its number from 1."""
    taken = {other.type for other in materials}
    if material < len(materials) and (own := materials[material].type) is not None:
        return own
    free = [kind for kind in range(1, 2 * len(materials) + 2) if kind not in taken]
    return free[sum(other.type is None for other in materials[:material])]


def stocks_of(
    number: int, source: Source, materials: Sequence[Material], table: MaterialTable, periodic: Sequence[Period]
) -> list[Stock]:
    """The largest come first, since those are the hardest to find room for."""
    material = table.number_of(source.material)
    density = source.density or (materials[material].density if source.material is not None else None)
    if density is None:
        raise InputError("the key density is missing; give it here, or name a material that has one")
    assert source.mass_fractions is not None
    sizes = sorted(zip(source.diameters, source.mass_fractions, strict=True), reverse=True)
    diameters, fractions = np.array([size for size in sizes if size[1] > 0], dtype=float).T
    fractions /= math.fsum(fractions)
    masses = sphere_mass(diameters / 2, density)

    counts = np.zeros(len(masses))
    if source.count is not None:
        counts = _counts_for_count(source.count, masses, fractions)
    elif source.mass is not None:
        counts = _counts_for_mass(source.mass, masses, fractions)
    regions = [_centres(source, diameter / 2, periodic) for diameter in diameters]
    solid_share = float(counts @ masses) / density / source.region.volume
    if solid_share > _DENSEST_FILL:
        key = "mass" if source.count is None else "count"
        raise InputError(
            f"{key} asks for spheres that take {solid_share:.0%} of the {source.region_key}, and about 30% fit at "
            f"once. Make the {source.region_key} larger, or feed it with mass_rate."
        )
    return [
        Stock(
            source=number,
            radius=float(diameters[size] / 2),
            mass=float(masses[size]),
            material=material,
            type=type_for(material, materials),
            count=int(counts[size]),
            rate=float((source.mass_rate or 0.0) * fractions[size] / masses[size]),
            centres=regions[size],
            room=source.region.volume * density / float(masses[size]),
        )
        for size in range(len(masses))
    ]

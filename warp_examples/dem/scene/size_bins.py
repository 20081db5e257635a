"""A *size bin* is one size of one source. Each is counted on its own, so the sizes keep their shares of the mass."""

import functools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from warp_examples.core.checks import Number, OneOf
from warp_examples.dem.scene.clumps.shapes import SPHERE, Clump, rotations, unit_shape
from warp_examples.dem.scene.materials import Material, MaterialTable
from warp_examples.dem.scene.sources import Region, Source
from warp_examples.dem.scene.spheres import sphere_mass
from warp_examples.errors import InputError
from warp_examples.particles.space import Period

_TURNS_TRIED = 4096
_LIGHTEST = 1e-35  # [kg]; float32 holds little less
_MOST_OFF = 0.1  # the share of a fill's mass by which its cumulative size distribution may be off without a warning
DENSEST_FILL = 0.64  # the solid's share of a poured pack


@dataclass(frozen=True)
class SizeBin:
    source: int  # the source's number in the scene, from 0
    shape: Clump
    radius: float  # of a sphere, or of the sphere that has a clump's volume [m]
    mass: float  # [kg]
    material: int
    type: int
    count: int  # the particles of a fill; 0 for a feed
    rate: float  # the particles that a feed adds [1/s]; 0 for a fill
    centres: Region  # where a centre may be
    capacity: float  # the most particles that could fit in the source's region at once
    inside: np.ndarray  # the half size of the region that must contain every sphere; infinite across a period [m]

    @property
    def radii(self) -> np.ndarray:
        """The radii of one particle's spheres [m]."""
        return self.radius * unit_shape(self.shape).radii


def _counts_for_mass(mass: float, masses: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return each size's count. Each makes up for the larger ones' rounding, so `mass` is met to one small sphere."""
    counts, short = np.zeros(len(masses)), 0.0
    for size in range(len(masses)):
        wanted = mass * fractions[size] + short
        counts[size] = max(0.0, np.rint(wanted / masses[size]))
        short = wanted - counts[size] * masses[size]
    if mass and not counts.any():
        raise InputError(f"mass is less than that of one sphere, {masses.min():g} kg")
    return counts


def warn_if_too_few(name: str, source: Source, size_bins: Sequence[SizeBin]) -> None:
    """Warn if a fill misses its mass fractions, as it does when one particle is much of its mass."""
    masses = np.array([size_bin.count * size_bin.mass for size_bin in size_bins])
    shares = np.array([share for _, share in _sizes(source, size_bins[0].shape)])
    if masses.any() and (off := np.abs(masses.cumsum() / masses.sum() - shares.cumsum()).max()) > _MOST_OFF:
        warnings.warn(
            f"the source {name!r} has too few large particles to keep its mass_fractions, which are off by {off:.0%} "
            f"of its mass. Give it a larger {'mass' if source.count is None else 'count'}, or fewer large sizes.",
            stacklevel=2,
        )


def _sizes(source: Source, shape: Clump) -> list[tuple[float, float]]:
    """Return each diameter that has a share of the mass, with that share. The largest come first."""
    sizes = zip(source.diameters or [2 * shape.radius], source.mass_fractions or [1.0], strict=True)
    return sorted((size for size in sizes if size[1] > 0), reverse=True)


def _inside(source: Source, periodic: Sequence[Period]) -> np.ndarray:
    region = source.region
    half_size = region.half_size.copy()
    for axis, period in enumerate(periodic):
        if period is not None:
            length = period[1] - period[0]
            if np.ptp(region.bounds[:, axis]) > length * (1 + 1e-6):
                raise InputError(f"{source.region_key} is longer than the period along {'xyz'[axis]}")
            # A box that spans a period has no faces there.
            if not region.is_round and 2 * region.half_size[axis] > length * (1 - 1e-6):
                half_size[axis] = math.inf
    return half_size


@functools.lru_cache
def _half_widths(shape: Clump) -> np.ndarray:
    """Return the half width of the shape's `UnitShape` along each axis, for each of many random orientations."""
    unit = unit_shape(shape)
    turns = rotations(np.random.default_rng(0).normal(size=(_TURNS_TRIED, 4)))
    offsets, radii = np.einsum("nij,mj->nmi", turns, unit.offsets), unit.radii[:, None]
    return np.asarray((offsets + radii).max(axis=1) - (offsets - radii).min(axis=1)) / 2


def _require_fit(source: Source, shape: Clump, radius: float, inside: np.ndarray) -> None:
    """Refuse a particle that cannot fit in the region. A clump that is longer may still fit when it is turned."""
    extent = radius * unit_shape(shape).extent
    if (extent * (1 - 1e-9) <= inside).all():
        return
    what = f"a sphere of diameter {2 * radius:g}"
    if len(shape.spheres) > 1:
        if (radius * _half_widths(shape) <= inside).all(axis=1).any():
            return
        what = f"the clump {shape.name!r}, which reaches {extent:g} from its centre,"
    raise InputError(f"{source.region_key} is {2 * inside.min():g} across, so {what} does not fit in it")


def _centres(source: Source, smallest_radius: float, inside: np.ndarray, periodic: Sequence[Period]) -> Region:
    half_size = np.maximum(inside - smallest_radius, 0.0)
    for axis, period in enumerate(periodic):
        if period is not None and math.isinf(inside[axis]):
            half_size[axis] = (period[1] - period[0]) / 2
    return replace(source.region, half_size=half_size)


def _type_for(material: int, materials: Sequence[Material]) -> int:
    """Return the material's own type, or else one that no other has. That is its number from 1 where possible."""
    taken = {other.type for other in materials}
    if material < len(materials) and (own := materials[material].type) is not None:
        return own
    free = [kind for kind in range(1, 2 * len(materials) + 2) if kind not in taken]
    return free[sum(other.type is None for other in materials[:material])]


def size_bins_of(
    number: int, source: Source, table: MaterialTable, periodic: Sequence[Period], clumps: Sequence[Clump]
) -> list[SizeBin]:
    """Return a source's size bins. The largest come first, since those are the hardest to find space for."""
    material = table.number_of(source.material)
    density = source.density or (table.materials[material].density if source.material is not None else None)
    if density is None:
        raise InputError("the key density is missing; give it here, or name a material that has one")
    shapes = {clump.name: clump for clump in clumps}
    shape = SPHERE if source.clump is None else shapes[OneOf(tuple(shapes), "clumps")("clump", source.clump)]
    diameters, fractions = np.array(_sizes(source, shape), dtype=float).T
    fractions /= math.fsum(fractions)
    masses = sphere_mass(diameters / 2, density)
    Number(_LIGHTEST)("the mass that follows from its density and diameters", float(masses.min()))

    counts = np.zeros(len(masses))
    if source.count is not None:
        running = (fractions / masses).cumsum()  # Rounding the running sum keeps every range of sizes right.
        counts = np.diff(np.rint(source.count * (running / running[-1])), prepend=0.0)
    elif source.mass is not None:
        counts = _counts_for_mass(source.mass, masses, fractions)
    inside, smallest_member = _inside(source, periodic), unit_shape(shape).radii.min()
    _require_fit(source, shape, diameters[0] / 2, inside)
    solid_share = float(counts @ masses) / density / source.region.volume
    if solid_share > DENSEST_FILL:
        key = "mass" if source.count is None else "count"
        what = "spheres" if source.clump is None else "clumps"
        raise InputError(
            f"{key} asks for {what} that take {solid_share:.0%} of the {source.region_key}, and about 30% fit at "
            f"once. Make the {source.region_key} larger, or feed it with mass_rate."
        )
    return [
        SizeBin(
            source=number,
            shape=shape,
            radius=float(diameters[size] / 2),
            mass=float(masses[size]),
            material=material,
            type=_type_for(material, table.materials),
            count=int(counts[size]),
            rate=float((source.mass_rate or 0.0) * fractions[size] / masses[size]),
            centres=_centres(source, smallest_member * diameters[size] / 2, inside, periodic),
            capacity=source.region.volume * density / float(masses[size]),
            inside=inside,
        )
        for size in range(len(masses))
    ]

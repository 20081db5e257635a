"""A *size bin* is one size of one source. Each is counted on its own, so the sizes keep their shares of the mass.

A sieve curve is cut into narrow bins, and the volumes of each bin's particles are spread evenly across it. The first is
in the middle, and the rest follow in opposite pairs, so a bin's count alone gives its exact mass.
"""

import functools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from warp_examples.core.checks import Number, OneOf
from warp_examples.dem.scene.clumps.shapes import SPHERE, Clump, rotations, unit_shape
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import Material, MaterialTable
from warp_examples.dem.scene.sources import Region, Source
from warp_examples.dem.scene.spheres import sphere_mass
from warp_examples.errors import InputError
from warp_examples.particles.space import Period

_TURNS_TRIED = 4096
_LIGHTEST = 1e-35  # [kg]; float32 holds little less
_ROUNDING = 3e-7  # the fraction by which a volume can change when its radius is rounded to float32
_MOST_OFF = 0.1  # the share of a fill's mass by which its cumulative size distribution may be off without a warning
_MOST_SIZE_OFF = 0.02  # likewise, the fraction by which a sieve curve's d10, d50 or d90 may be off
DENSEST_FILL = 0.64  # the solid's share of a poured pack
GOLDEN = (math.sqrt(5) - 1) / 2  # The fractional parts of this number's multiples are evenly spread, however few.
# The greatest ratio of sizes within one bin of a sieve curve. A feed places its bins one by one at every insertion.
_BIN_OF_A_FILL, _BIN_OF_A_FEED = 1.02, 1.05


class _Size(NamedTuple):
    diameter: float  # [m]
    share: float  # of the source's mass
    spread: float  # see `SizeBin`


def _deviations(ordinals: np.ndarray) -> np.ndarray:
    """Return where in their bin the particles of these numbers lie, from −1 to 1. `volume_in_bin` is the device's."""
    return np.asarray((2 * ((0.5 + (ordinals + 1) // 2 * GOLDEN) % 1) - 1) * np.where(ordinals % 2, 1, -1))


@dataclass(frozen=True)
class SizeBin:
    source: int  # the source's number in the scene, from 0
    shape: Clump
    radius: float  # of a sphere, or of the sphere that has a clump's volume [m]
    mass: float  # [kg]
    material: int
    type: int
    share: float  # of the source's mass
    spread: float  # A particle's volume differs from that of `radius` and `mass` by up to this fraction.
    count: int  # the particles of a fill, or of a dense fill if its region is empty; 0 for a feed
    rate: float  # the particles that a feed adds [1/s]; 0 for a fill
    centres: Region  # where a centre may be
    capacity: float  # the most particles that could fit in the source's region at once
    inside: np.ndarray  # the half size of the region that must contain every sphere; infinite across a period [m]

    @property
    def radii(self) -> np.ndarray:
        """The radii of one particle's spheres [m]."""
        return self.radius * unit_shape(self.shape).radii

    @property
    def leeway(self) -> float:
        """The greatest fraction by which a particle's lengths differ from those of `radii`."""
        return 1 - math.cbrt(1 - self.spread)

    def radii_of_first(self, count: int) -> np.ndarray:
        """Return the `radius` of each of the bin's first particles [m]."""
        return np.asarray(self.radius * np.cbrt(1 + self.spread * _deviations(np.arange(count))))

    def mass_of_first(self, count: float) -> float:
        """Return the mass of the bin's first particles [kg]."""
        unpaired = float(_deviations(np.array(count - 1))) if self.spread and count and count % 2 == 0 else 0.0
        return (count + self.spread * unpaired) * self.mass

    def _extreme_volumes(self) -> np.ndarray:
        """Return the least and the greatest volume, over the middle one, and any at which a force fills its range most.

        That is where a radius is just under a power of two. A resumed run has the same ranges only if no particle
        exceeds all of these.
        """
        if not self.spread:
            return np.ones(1)
        least, most = (1 - self.spread) * (1 - _ROUNDING), (1 + self.spread) * (1 + _ROUNDING)
        powers_of_two = 2 ** np.floor(np.log2(self.radii * math.cbrt(most)))
        just_under = (np.nextafter(powers_of_two.astype(np.float32), np.float32(0)) / self.radii) ** 3
        return np.unique([least, most, *just_under[just_under > least]])

    def kinds(self, duration: float) -> Kinds:
        """Return the spheres of those of the bin's particles that are extreme, for a run of this length [s]."""
        unit, volumes = unit_shape(self.shape), self._extreme_volumes()
        radius = np.outer(np.cbrt(volumes), self.radii).ravel()
        mass = np.outer(volumes, self.mass * unit.mass_shares * unit.volume_ratio).ravel()
        expected = (self.count + self.rate * duration) / len(volumes)
        return Kinds(radius, mass, np.full(len(mass), self.material), np.full(len(mass), expected))


def counts_for_mass(mass: float, size_bins: Sequence[SizeBin]) -> np.ndarray:
    """Return each size's count. Each makes up for the larger ones' rounding, so `mass` is met to one small sphere."""
    counts, short = np.zeros(len(size_bins)), 0.0
    for size, size_bin in enumerate(size_bins):
        wanted = mass * size_bin.share + short
        counts[size] = max(0.0, np.rint(wanted / size_bin.mass))
        short = wanted - size_bin.mass_of_first(counts[size])
    return counts


def _d90_d50_d10(radii: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the radii that 90, 50 and 10% of the mass passes. The largest of the given `radii` comes first."""
    coarser = (masses.cumsum() - masses / 2) / masses.sum()
    return np.asarray(np.interp([0.1, 0.5, 0.9], coarser[masses > 0], radii[masses > 0]))


def warn_if_too_few(name: str, source: Source, size_bins: Sequence[SizeBin]) -> None:
    """Warn if a fill misses its mass fractions, as it does when one particle is much of its mass."""
    masses = np.array([size_bin.count * size_bin.mass for size_bin in size_bins])
    shares = np.array([size_bin.share for size_bin in size_bins])
    if not masses.any():
        return
    off = np.abs(masses.cumsum() / masses.sum() - shares.cumsum()).max()
    missed = f"mass_fractions, which are off by {off:.0%} of its mass" if off > _MOST_OFF else ""
    if source.sieve:
        radii = np.array([size_bin.radius for size_bin in size_bins])
        errors = np.abs(_d90_d50_d10(radii, masses) / _d90_d50_d10(radii, shares) - 1)
        # Where a curve has a gap, the least change of a share can move a size across it.
        is_missed = errors.max() > _MOST_SIZE_OFF and off > _MOST_SIZE_OFF / 2
        missed = f"sieve curve, whose d{90 - 40 * errors.argmax()} is off by {errors.max():.0%}" if is_missed else ""
    if missed:
        amount = source.region_key if source.is_dense else "mass" if source.count is None else "count"
        warnings.warn(
            f"the source {name!r} has too few large particles to keep its {missed}. "
            f"Give it a larger {amount}, or fewer large sizes.",
            stacklevel=2,
        )


def _sizes(source: Source, shape: Clump) -> list[_Size]:
    """Return each diameter that has a share of the mass, with that share. The largest come first."""
    if source.sieve:
        bands = source.sieve.bands(_BIN_OF_A_FILL if source.mass_rate is None else _BIN_OF_A_FEED)
        cubed = [(low**3, high**3, share) for low, high, share in reversed(bands)]
        return [_Size(math.cbrt((low + high) / 2), share, (high - low) / (high + low)) for low, high, share in cubed]
    sizes = zip(source.diameters or [2 * shape.radius], source.mass_fractions or [1.0], strict=True)
    return sorted((_Size(diameter, share, 0.0) for diameter, share in sizes if share > 0), reverse=True)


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
            elif source.is_dense and 2 * region.half_size[2] * abs(region.axes[2, axis]) > length * (1 - 1e-6):
                half_size[2] = math.inf  # Nor has a dense fill's cylinder any ends, if it spans a period.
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
    half_size = np.minimum(np.maximum(inside - smallest_radius, 0.0), source.region.half_size)
    for axis, period in enumerate(periodic):
        if period is not None and math.isinf(inside[axis]) and source.box:
            half_size[axis] = (period[1] - period[0]) / 2
    return replace(source.region, half_size=half_size)


def _type_for(material: int, materials: Sequence[Material]) -> int:
    """Return the material's own type, or else one that no other has. That is its number from 1 where possible."""
    taken = {other.type for other in materials}
    if material < len(materials) and (own := materials[material].type) is not None:
        return own
    free = [kind for kind in range(1, 2 * len(materials) + 2) if kind not in taken]
    return free[sum(other.type is None for other in materials[:material])]


def _counts(source: Source, size_bins: Sequence[SizeBin], density: float) -> np.ndarray:
    """Return the `count` of each of a source's size bins."""
    if source.count is not None:
        # Rounding the running sum keeps every range of sizes right.
        running = np.cumsum([size_bin.share / size_bin.mass for size_bin in size_bins])
        if source.sieve and (by_mass := counts_for_mass(source.count / running[-1], size_bins)).any():
            running = by_mass.cumsum()  # The few coarse particles then have the mass that the curve gives them.
        return np.diff(np.rint(source.count * (running / running[-1])), prepend=0.0)
    mass = source.mass or (source.solid_fraction or 0.0) * source.region.volume * density
    counts = counts_for_mass(mass, size_bins)
    if mass and not counts.any():
        key = "the mass that solid_fraction gives" if source.is_dense else "mass"
        raise InputError(f"{key} is less than that of one sphere, {size_bins[-1].mass:g} kg")
    return counts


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
    diameters, fractions, spreads = np.array(_sizes(source, shape), dtype=float).T
    fractions /= math.fsum(fractions)
    masses = sphere_mass(diameters / 2, density)
    Number(_LIGHTEST)("the mass that follows from its density and diameters", float(masses.min()))
    inside, smallest_member = _inside(source, periodic), unit_shape(shape).radii.min()
    padded = diameters * (2 - np.cbrt(1 - spreads))  # A place is tested with room for any particle of its bin.
    size_bins = [
        SizeBin(
            source=number,
            shape=shape,
            radius=float(diameters[size] / 2),
            mass=float(masses[size]),
            material=material,
            type=_type_for(material, table.materials),
            share=float(fractions[size]),
            spread=float(spreads[size]),
            count=0,
            rate=float((source.mass_rate or 0.0) * fractions[size] / masses[size]),
            centres=_centres(source, smallest_member * padded[size] / 2, inside, periodic),
            capacity=source.region.volume * density / float(masses[size]),
            inside=inside,
        )
        for size in range(len(masses))
    ]
    counts = _counts(source, size_bins, density)
    _require_fit(source, shape, padded[0] / 2, inside)
    solid_share = float(counts @ masses) / density / source.region.volume
    if solid_share > DENSEST_FILL and not source.is_dense:
        key = "mass" if source.count is None else "count"
        what = "spheres" if source.clump is None else "clumps"
        raise InputError(
            f"{key} asks for {what} that take {solid_share:.0%} of the {source.region_key}, and about 30% fit at "
            f"once. Make the {source.region_key} larger, or feed it with mass_rate."
        )
    return [replace(size_bin, count=int(count)) for size_bin, count in zip(size_bins, counts, strict=True)]

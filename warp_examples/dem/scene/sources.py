"""Sources and sinks as users describe them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import product
from typing import Annotated, Any, ClassVar

import numpy as np

from warp_examples.core.checks import (
    Amount,
    Box,
    Coordinate,
    Direction,
    Fraction,
    Name,
    NotNegative,
    Number,
    PositiveAmount,
    Vector,
    Whole,
    checked,
    require_one_of,
)
from warp_examples.core.descriptions import Description, Value
from warp_examples.core.memory import MOST_ON_RANKS
from warp_examples.core.scenery import frame_around
from warp_examples.dem.scene.sieve import MOST_SIZES, Diameter, Sieve
from warp_examples.errors import InputError
from warp_examples.particles.space import Period

_SAMPLES = 4096
_FRACTIONS_ADD_UP_WITHIN = 0.002  # so that three of 0.333 do


def _amounts(name: str, value: Any) -> dict[str, float]:
    return {key: checked(f"{name}[{key!r}]", amount, Coordinate) for key, amount in checked(name, value, dict).items()}


@dataclass(unsafe_hash=True)
class SourceCylinder(Value):
    """A source's `cylinder`. It runs for `length` [m] along `axis`, from the centre of one end at `point` [m]."""

    is_inner_table: ClassVar[bool] = True
    point: Vector
    axis: Direction
    radius: PositiveAmount
    length: PositiveAmount


@dataclass(frozen=True)
class Region:
    centre: np.ndarray
    axes: np.ndarray  # three unit vectors, as rows; a cylinder lies along the last
    half_size: np.ndarray  # along each of the axes [m]
    is_round: bool

    @property
    def volume(self) -> float:
        return float(self.half_size.prod()) * (2 * math.pi if self.is_round else 8)

    def samples(self) -> np.ndarray:
        """Return points all over the region, which are the same in every run [m]."""
        cube = np.random.default_rng(0).uniform(-1, 1, (_SAMPLES, 3))
        if self.is_round:
            cube = cube[np.hypot(cube[:, 0], cube[:, 1]) <= 1]
        return np.asarray(self.centre + (cube * self.half_size) @ self.axes)

    @property
    def bounds(self) -> np.ndarray:
        """The low and the high corner of a box around the region [m]."""
        corners = self.centre + (np.array(list(product((-1, 1), repeat=3))) * self.half_size) @ self.axes
        return np.array([corners.min(axis=0), corners.max(axis=0)])


@dataclass
class Source(Description):
    """Puts spheres or clumps at random places wholly inside a box or a cylinder, clear of every particle and wall.

    A source fills its region once, to a `count`, a `mass` or a `solid_fraction`, or else feeds it at a `mass_rate`.

        Source("feed", material="rock", box=[[0, 0.1], [0, 0.1], [0.5, 0.6]], mass_rate=1.0, diameters=[0.01])
    """

    name: Name | None = None
    """The source's key in `source_mass`. By default "source" and its number."""
    _: KW_ONLY
    diameters: Sequence[Diameter] = ()
    """[m]. A clump is scaled to the volume of a sphere of each; by default it has its own size."""
    mass_fractions: Sequence[Fraction] | None = None
    """The share of the mass that each diameter has."""
    sieve: Sieve | None = None
    """A continuous distribution of sizes, in place of `diameters`."""
    box: Box | None = None
    cylinder: SourceCylinder | None = None
    count: Annotated[int, Whole(0, MOST_ON_RANKS)] | None = None
    mass: Amount | None = None
    """[kg]"""
    solid_fraction: Annotated[float, Number(high=0.95)] | None = None
    """A dense fill. The solid's share of the room that walls leave in the region, counting any older particles.

    Sources that start together are packed together, and their fractions add up where they share a region.
    """
    mass_rate: Amount | None = None
    """[kg/s]"""
    start: NotNegative = 0.0
    """[s]"""
    end: NotNegative | None = None
    """When a feed stops [s]."""
    material: str | None = None
    density: PositiveAmount | None = None
    """[kg/m³]; by default the material's."""
    velocity: Vector = (0.0, 0.0, 0.0)
    """The velocity of the new spheres [m/s]."""
    clump: Name | None = None
    """The name of a shape to make in place of spheres, each turned at random. `count` then counts whole clumps."""
    room_at: Vector | None = None
    """If closed meshes divide the region, a point in the part to fill, as the meshes lie at the start [m]."""
    temperature: Coordinate | None = None
    """[K], in a scene with heat; by default 293.15."""
    values: Annotated[Mapping[str, float], _amounts] = field(default_factory=dict)
    """By name, how much each new particle has of any of the scene's `values`; by default 0."""

    def _check_together(self) -> None:
        if self.sieve and (self.diameters or self.mass_fractions is not None):
            raise InputError("sieve takes the place of diameters and mass_fractions; give one or the other")
        if not (self.diameters or self.sieve) and (self.clump is None or self.mass_fractions is not None):
            other_ways = "" if self.clump else ", or name a clump, or give a sieve"
            raise InputError(f"the key diameters is missing; add it{other_ways}")
        if len(self.diameters) > MOST_SIZES:
            raise InputError(f"diameters must list from 1 to {MOST_SIZES} sizes")
        fractions = [1.0] if self.mass_fractions is None else self.mass_fractions
        if len(fractions) != max(1, len(self.diameters)):
            raise InputError(f"mass_fractions must have a share for each of the {len(self.diameters)} diameters")
        if abs(math.fsum(fractions) - 1) > _FRACTIONS_ADD_UP_WITHIN:
            raise InputError(f"mass_fractions must add up to 1, not {math.fsum(fractions):g}")
        require_one_of(count=self.count, mass=self.mass, mass_rate=self.mass_rate, solid_fraction=self.solid_fraction)
        if self.box or self.cylinder or not self.is_dense:  # `in_cell` gives a dense fill its default region.
            require_one_of(box=self.box, cylinder=self.cylinder)
        if self.is_dense and self.clump:
            raise InputError("solid_fraction packs only spheres; give clumps a count or a mass, and let them settle")
        if self.end is not None:
            if self.mass_rate is None:
                raise InputError("end goes with mass_rate; a source with a count or a mass fills once, at its start")
            Number(self.start, above=True)("end", self.end)

    @property
    def is_dense(self) -> bool:
        return self.solid_fraction is not None

    def in_cell(self, periodic: Sequence[Period]) -> "Source":
        """Return this source, with the whole periodic cell for its box if it has no region."""
        if self.box or self.cylinder:
            return self
        if not all(periodic):
            raise InputError("a source needs one of the keys box, cylinder, unless all three axes are periodic")
        return replace(self, box=tuple(periodic))  # type: ignore[arg-type]

    @property
    def region(self) -> Region:
        if cylinder := self.cylinder:
            axis, half_size = np.array(cylinder.axis), np.array([cylinder.radius, cylinder.radius, cylinder.length / 2])
            return Region(cylinder.point + half_size[2] * axis, frame_around(axis), half_size, is_round=True)
        low, high = np.array(self.box).T
        return Region((low + high) / 2, np.eye(3), (high - low) / 2, is_round=False)

    @property
    def region_key(self) -> str:
        return "cylinder" if self.box is None else "box"


@dataclass
class Sink(Description):
    """Removes each moving particle whose centre gets below a height, into a box, or out of a box, however briefly.

    Sink("outlet", below=-0.4)
    """

    name: Name | None = None
    """The sink's key in `sink_mass`. By default "sink" and its number."""
    _: KW_ONLY
    below: Coordinate | None = None
    """A height [m], against the scene's gravity; along z if there is none."""
    box: Box | None = None
    outside: Box | None = None

    def _check_together(self) -> None:
        require_one_of(below=self.below, box=self.box, outside=self.outside)

"""Particles generated on the device: one layer of sites, repeated."""

from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.core.checks import Vector
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record, pack, store
from warp_examples.particles.store import Common, ParticleStore, set_defaults

wp.set_module_options({"enable_backward": False})


@dataclass(frozen=True)
class Lattice:
    count: int
    sites: np.ndarray
    """Positions in the first layer [m], shape (sites, 3)."""
    pitch: Vector
    """The offset from one layer to the next [m]."""
    jitter: float = 0.0
    """Added to each coordinate, uniform in [0, jitter) [m]."""
    velocity: Vector = (0.0, 0.0, 0.0)
    agitation: float = 0.0
    """Added to each velocity component, uniform in ±agitation [m/s]."""
    seed: int = 0

    def middles(self, numbers: np.ndarray) -> np.ndarray:
        """Return the positions of the particles with these numbers, to within half of the jitter [m]."""
        layers, sites = np.divmod(numbers, len(self.sites))
        return np.asarray(self.sites[sites] + layers[:, None] * np.array(self.pitch) + self.jitter / 2)

    @property
    def bounds(self) -> np.ndarray:
        first = self.sites[: self.count]
        last = first + np.array(self.pitch) * ((self.count - 1) // len(self.sites))
        return np.array([np.minimum(first, last).min(axis=0), np.maximum(first, last).max(axis=0) + self.jitter])


def grid_sites(corner: Vector, spacing: Vector, counts: tuple[int, int, int]) -> np.ndarray:
    """The points of a box-shaped grid, x fastest."""
    return np.indices(counts[::-1]).reshape(3, -1).T[:, ::-1] * np.array(spacing) + np.array(corner)


@wp.struct
class Recipe:
    sites: wp.array[wp.vec3d]
    pitch: wp.vec3d
    jitter: float
    velocity: wp.vec3
    agitation: float
    seed: int
    radius_or_density: float
    inverse_mass: float
    numbers: wp.array[wp.int64]  # by row, the number of the particle to make; if empty, the row itself


@wp.func
def site_of(recipe: Recipe, number: wp.int64) -> wp.vec3d:
    per_layer = wp.int64(recipe.sites.shape[0])
    return recipe.sites[int(number % per_layer)] + recipe.pitch * wp.float64(number // per_layer)


@wp.kernel
def place_particles(common: Common, particles: Particles, recipe: Recipe) -> None:
    i = wp.tid()
    number = wp.int64(i)
    if recipe.numbers.shape[0] > 0:
        number = recipe.numbers[i]
    random = wp.rand_init(recipe.seed, wp.int32(number))
    site = site_of(recipe, number) - common.space.origin
    position = Record(wp.cast(recipe.radius_or_density, wp.uint32))
    anchor = Record()
    velocity = recipe.velocity
    for axis in range(3):
        metres = site[axis] + wp.float64(recipe.jitter * wp.randf(random))
        quanta = wp.int64(wp.rint(metres / wp.float64(common.space.quantum[axis])))
        position[axis] = wp.uint32(quanta)
        anchor[axis] = wp.uint32(quanta >> wp.int64(common.space.shift[axis]))
        velocity[axis] += recipe.agitation * (2.0 * wp.randf(random) - 1.0)
    set_defaults(common, particles, i)
    store(particles.position, i, position)
    store(particles.velocity, i, pack(velocity, wp.uint32(i)))
    store(common.anchor, i, anchor)
    if particles.spin.shape[0] > 0:
        store(particles.spin, i, pack(wp.vec3(), wp.cast(recipe.inverse_mass, wp.uint32)))


def recipe_for(lattice: Lattice, device: wp.Device) -> Recipe:
    recipe = Recipe()
    recipe.sites = wp.array(np.ascontiguousarray(lattice.sites, dtype=float), dtype=wp.vec3d, device=device)
    recipe.pitch, recipe.jitter, recipe.seed = wp.vec3d(*lattice.pitch), lattice.jitter, lattice.seed
    recipe.velocity, recipe.agitation = wp.vec3(*lattice.velocity), lattice.agitation
    return recipe


def place(
    lattice: Lattice,
    particles: ParticleStore,
    radius_or_density: float,
    inverse_mass: float,
    numbers: wp.array | None = None,
) -> None:
    """Make all of the lattice's particles, or else those of these `numbers`."""
    particles.set_count(lattice.count if numbers is None else len(numbers))
    recipe = recipe_for(lattice, particles.device)
    recipe.radius_or_density, recipe.inverse_mass, recipe.numbers = radius_or_density, inverse_mass, numbers
    inputs = [particles.on_device, particles.current, recipe]
    wp.launch(place_particles, particles.count, inputs, device=particles.device)

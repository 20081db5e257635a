"""Which of a scene's particles a rank starts with. No rank makes more of a lattice than its own part."""

import math
from collections.abc import Mapping

import numpy as np
import warp as wp

from warp_examples.dem.data.particle_attributes import Attributes, ParticleAttributes
from warp_examples.dem.mpi.migration import SavedSprings
from warp_examples.dem.neighbors.saved_history import one_row_each, saved_rows, with_both_sides
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.spheres import Packing
from warp_examples.domain.balance import samples_each
from warp_examples.domain.bisection import Sample
from warp_examples.domain.boxes import Boxes, owner_at
from warp_examples.domain.ranks import Ranks
from warp_examples.particles import lattice
from warp_examples.particles.lattice import Recipe, site_of
from warp_examples.particles.space import Space, fixed_position, to_fixed
from warp_examples.particles.store import ParticleStore

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_GPU_THREADS = 2**20
_GOLDEN = (math.sqrt(5) - 1) / 2


def anchors_at(space: Space, positions: np.ndarray) -> np.ndarray:
    return to_fixed(space, positions)[1].view(np.int32).astype(np.int64)


def _spread_over(count: int, most: int) -> np.ndarray:
    """Numbers below `count` that are evenly spread, and do not fall in step with a lattice."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * _GOLDEN % 1 * count).astype(np.int64)


def first_sample(scene: ResolvedScene, space: Space, ranks: Ranks) -> Sample:
    """The same on every rank. The sources stand in for particles that are not there yet."""
    given, most = scene.particles, samples_each(ranks.size)
    if scene.whole:
        own = scene.spheres.position[_spread_over(scene.spheres.count, most)] if scene.spheres else np.empty((0, 3))
        positions = np.concatenate(ranks.allgather(own, "balance"))
    elif isinstance(given, Packing):
        positions = given.lattice.middles(_spread_over(given.count, most * ranks.size))
    elif given:
        positions = given.position[_spread_over(given.count, most * ranks.size)]
    else:
        low, high = scene.bounds
        positions = np.random.default_rng(0).uniform(low, high, (most, 3))
    return Sample(anchors_at(space, positions), np.ones(len(positions)))


@wp.kernel
def find_own_sites(
    threads: int,
    space: Space,
    boxes: Boxes,
    recipe: Recipe,
    count: wp.int64,
    found: wp.array[wp.int32],
    numbers: wp.array[wp.int64],
) -> None:
    """Count them, and write as many of their numbers as there is room for."""
    number = wp.int64(wp.tid())
    while number < count:
        _position, anchor = fixed_position(
            space, site_of(recipe, number) + wp.vec3d(wp.float64(0.5 * recipe.jitter)), 0.0
        )
        if owner_at(boxes, anchor) == boxes.own:
            place = wp.atomic_add(found, 0, 1)
            if place < numbers.shape[0]:
                numbers[place] = number
        number += wp.int64(threads)


class OwnSites:
    """The sites of a lattice that are in this rank's box."""

    def __init__(self, packing: Packing, space: Space, boxes: Boxes, device: wp.Device) -> None:
        self._packing, self._threads = packing, _GPU_THREADS if device.is_cuda else 1
        self._inputs = [space, boxes, lattice.recipe_for(packing.lattice, device), wp.int64(packing.count)]
        self.count = self._find(None)

    def _find(self, numbers: wp.array | None) -> int:
        found = wp.zeros(1, wp.int32)
        wp.launch(find_own_sites, self._threads, [self._threads, *self._inputs, found, numbers])
        return int(found.numpy()[0])

    def place(self, particles: ParticleStore, attributes: ParticleAttributes, material: int) -> None:
        packing, count = self._packing, self.count
        if not count:
            return
        numbers, unused = wp.empty(2 * count, wp.int64), wp.empty(2 * count, wp.int32)  # sorting needs twice the room
        self._find(numbers)
        wp.utils.radix_sort_pairs(numbers, unused, count)
        wp.copy(attributes.serials, numbers, count=count)
        lattice.place(packing.lattice, particles, packing.one_radius, 1 / packing.one_mass, attributes.serials[:count])
        own = Attributes()
        own.radius, own.mass, own.type, own.material = packing.one_radius, packing.one_mass, 1, material
        wp.launch(enter_sites, count, [own, attributes.serials, attributes.by_id])


@wp.kernel
def enter_sites(common: Attributes, serials: wp.array[wp.int64], attributes: wp.array[Attributes]) -> None:
    particle = wp.tid()
    attributes[particle] = common
    attributes[particle].label = serials[particle] + wp.int64(1)


def saved_springs(scene: ResolvedScene, saved: Mapping[str, np.ndarray], serials: np.ndarray) -> SavedSprings:
    """Those of the particles with these serials."""
    given, law = scene.spheres, scene.device_law.springs
    assert given is not None
    if scene.whole:
        particle, key, springs = saved_rows(saved, law)
    else:
        particle, key, springs = with_both_sides(one_row_each(saved, law, given.radius), law)
    own = np.flatnonzero(np.isin(particle, serials))
    values = np.zeros((len(own), len(law), 4), np.float32)
    values[:, :, :3] = springs[own]
    ends = np.column_stack([particle[own], key[own]])
    return SavedSprings(np.searchsorted(serials, ends[:, 0]), ends, values)

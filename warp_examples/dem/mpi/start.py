"""Starting on several ranks: checking that all have the same scene, and choosing each rank's particles.

No rank makes more of a lattice than its own part.
"""

import math
import zlib
from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
import warp as wp

from warp_examples.core.checks import Vector
from warp_examples.dem.data.particle_attributes import Attributes, ParticleAttributes
from warp_examples.dem.io.saving import scene_arrays
from warp_examples.dem.mpi.migration import SavedHistory
from warp_examples.dem.neighbors.saved_history import one_row_each, saved_rows, with_both_sides
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.domain.balance import samples_each
from warp_examples.domain.bisection import Partition, Sample
from warp_examples.domain.boxes import Boxes, owner_at
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError
from warp_examples.particles import lattice
from warp_examples.particles.lattice import Recipe, site_of
from warp_examples.particles.space import Space, fixed_position, to_fixed
from warp_examples.particles.store import ParticleStore

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_GPU_THREADS = 2**20
_GOLDEN = (math.sqrt(5) - 1) / 2


def _particle_values(scene: ResolvedScene) -> list:
    given = scene.particles
    if given is None or scene.whole:  # Each rank's part of a state differs by design.
        return []
    if isinstance(given, Packing):
        return [*astuple(given.lattice), given.one_radius, given.one_mass]
    fields = [value for value in vars(given).values() if isinstance(value, np.ndarray) and value.dtype.kind != "U"]
    if given.grouping:
        fields += given.grouping.saved().values()
    return [*fields, scene.particle_materials]


def _checksum(values: list) -> int:
    checksum = 0
    for value in values:
        checksum = zlib.crc32(np.ascontiguousarray(value).data, checksum)
    return checksum


def require_one_scene(scene: ResolvedScene, gravity: Vector, ranks: Ranks) -> None:
    """Refuse ranks that were given different scenes, as when each has drawn its own random numbers."""
    settings = list(scene_arrays(scene, gravity, {}).values())
    own = {"particles": _checksum(_particle_values(scene)), "walls or settings": _checksum(settings)}
    everyone = ranks.allgather(own)
    for rank, checksums in enumerate(everyone):
        for part in own:
            if checksums[part] != everyone[0][part]:
                raise InputError(
                    f"rank {rank}'s scene has other {part} than rank 0's. Give every rank the whole of one scene, "
                    "with one seed for any random numbers, or give each a plain dem.Solver."
                )


def anchors_at(space: Space, positions: np.ndarray) -> np.ndarray:
    return to_fixed(space, positions)[1].view(np.int32).astype(np.int64)


def own_rows(given: Spheres, space: Space, partition: Partition, rank: int) -> np.ndarray:
    """Return the rows of the spheres that this rank starts with. A clump goes with its first sphere."""
    is_own = partition.holds(rank, anchors_at(space, given.position))
    if grouping := given.grouping:
        is_own = grouping.for_each_sphere(is_own[grouping.first_rows])
    return np.flatnonzero(is_own)


def _spread_over(count: int, most: int) -> np.ndarray:
    """Return up to `most` numbers below `count` that are evenly spread, and do not fall in step with a lattice."""
    if count <= most:
        return np.arange(count)
    return (np.arange(most) * _GOLDEN % 1 * count).astype(np.int64)


def first_sample(scene: ResolvedScene, space: Space, ranks: Ranks) -> Sample:
    """Return the sample for the first boxes, the same on all ranks. With no particles, sample the scene's bounds."""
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
    """Count the lattice sites in this rank's box, and write as many of their numbers as fit in `numbers`."""
    number = wp.int64(wp.tid())
    while number < count:
        middle = site_of(recipe, number) + wp.vec3d(wp.float64(0.5 * recipe.jitter))
        _position, anchor = fixed_position(space, middle, 0.0)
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
        numbers, unused = (
            wp.empty(2 * count, wp.int64),
            wp.empty(2 * count, wp.int32),
        )  # The sort needs twice the space.
        self._find(numbers)
        wp.utils.radix_sort_pairs(numbers, unused, count)
        wp.copy(attributes.serials, numbers, count=count)
        lattice.place(packing.lattice, particles, packing.one_radius, 1 / packing.one_mass, attributes.serials[:count])
        own = Attributes()
        own.radius, own.mass, own.type, own.material = packing.one_radius, packing.one_mass, 1, material
        wp.launch(set_site_attributes, count, [own, attributes.serials, attributes.by_id])


@wp.kernel
def set_site_attributes(common: Attributes, serials: wp.array[wp.int64], attributes: wp.array[Attributes]) -> None:
    particle = wp.tid()
    attributes[particle] = common
    attributes[particle].label = serials[particle] + wp.int64(1)


def saved_history(scene: ResolvedScene, saved: Mapping[str, np.ndarray], serials: np.ndarray) -> SavedHistory:
    """Return the saved contact history of the particles with these serials."""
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
    return SavedHistory(np.searchsorted(serials, ends[:, 0]), ends, values)

"""Kernels that hand the sorted particles to the outside."""

import warp as wp

from warp_examples.neighbors.records import Particles, load
from warp_examples.neighbors.search import Search
from warp_examples.neighbors.space import world_position

wp.set_module_options({"enable_backward": False})


@wp.kernel
def gather_positions(search: Search, particles: Particles, positions: wp.array[wp.vec3]) -> None:
    i = wp.tid()
    row = int(load(particles.velocity, i)[3])
    positions[row] = world_position(search.space, load(particles.position, i), load(search.anchor, i))

"""Kernels that hand the sorted particles to the outside."""

import warp as wp

from warp_examples.neighbors.records import Particles, load, scalar_of, vector_of
from warp_examples.neighbors.search import Search
from warp_examples.neighbors.space import world_position

wp.set_module_options({"enable_backward": False})


@wp.kernel
def gather_positions(search: Search, particles: Particles, positions: wp.array[wp.vec3]) -> None:
    i = wp.tid()
    row = int(load(particles.velocity, i)[3])
    positions[row] = world_position(search.space, load(particles.position, i), load(search.anchor, i))


# Fields to colour by, in the order of the solvers' `fields`. Any other number, such as 0, is speed.
HEIGHT = 1
SCALAR = 2  # the fourth word of the position
SPIN = 3


@wp.struct
class Look:
    field: int
    up: wp.vec3
    radius: float  # [m], where particles do not carry their own
    in_order: int


@wp.kernel
def pack_points(
    search: Search, particles: Particles, look: Look, points: wp.array[wp.vec4], values: wp.array[float]
) -> None:
    i = wp.tid()
    position = load(particles.position, i)
    velocity = load(particles.velocity, i)
    at = world_position(search.space, position, load(search.anchor, i))
    value = wp.length(vector_of(velocity))
    if look.field == HEIGHT:
        value = wp.dot(at, look.up)
    elif look.field == SCALAR:
        value = scalar_of(position)
    elif look.field == SPIN and particles.spin.shape[0] > 0:
        value = wp.length(vector_of(load(particles.spin, i)))
    elif look.field == SPIN:
        value = 0.0
    row = wp.where(look.in_order == 1, int(velocity[3]), i)
    points[row] = wp.vec4(at.x, at.y, at.z, wp.where(search.sized > 0.0, scalar_of(position), look.radius))
    values[row] = value

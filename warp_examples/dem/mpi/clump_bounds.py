"""The sphere around each clump. It decides which rank owns the clump, and which ranks need all of it as ghosts."""

import numpy as np
import warp as wp

from warp_examples.dem.data.rigid_bodies import Bodies, centre_records, member_at, offset_of
from warp_examples.dem.scene.clumps.shapes import unit_shape
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.particles.columns import Particles, id_of, is_removed
from warp_examples.particles.records import Record, load, store
from warp_examples.particles.space import nearest_anchor
from warp_examples.particles.store import Common, ParticleStore
from warp_examples.stepping.clock import Schedule, latest_copy

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_ROUNDING = 1.001


@wp.kernel
def find_bounds(
    schedule: Schedule,
    common: Common,
    current: Particles,
    spare: Particles,
    bodies: Bodies,
    extents: wp.array[float],
    bounds: wp.array[Record],
) -> None:
    """A ghost's orientation is that of the last migration, so its bounds hold only until the next step."""
    row = wp.tid()
    if row >= common.live[0]:
        return
    particles = latest_copy(schedule, current, spare)
    position = load(particles.position, row)
    if is_removed(position):
        return
    first = int(id_of(load(particles.velocity, row)))
    member = member_at(bodies, first)
    if member.place != 0:
        return
    body = bodies.states[first]
    offset = offset_of(member, body.orientation, body.radius)
    centre, old_anchor = centre_records(common.space, position, load(common.anchor, row), offset)
    found = nearest_anchor(common.space, centre, old_anchor)
    found[3] = wp.cast(body.radius * extents[member.shape], wp.uint32)
    for particle in range(first, first + member.count):
        store(bounds, particle, found)


class ClumpBounds:
    """In a scene without clumps, nothing is allocated or launched."""

    def __init__(self, scene: ResolvedScene, particles: ParticleStore, schedule: Schedule) -> None:
        self._particles, self._schedule, self._is_used = particles, schedule, scene.has_clumps
        extents = _ROUNDING * np.array([unit_shape(shape).extent for shape in scene.clump_shapes])
        self._extents = wp.array(extents, dtype=float)
        self.by_id = wp.empty(0, Record)
        self.largest_radius = scene.largest_radius
        """Of any such sphere that this rank's part of the scene starts with, or that a source makes [m]."""
        if self._is_used:
            shapes = scene.clump_shapes
            radii = [(1 + size.leeway) * size.radius * extents[shapes.index(size.shape)] for size in scene.size_bins]
            if grouping := scene.grouping:
                radii.append((grouping.radius * extents[grouping.kind_among(shapes)]).max())
            self.largest_radius = float(max([_ROUNDING * scene.largest_radius, *radii]))

    def follow_capacity(self) -> None:
        if self._is_used and len(self.by_id) != self._particles.capacity:
            self.by_id = wp.empty(self._particles.capacity, Record)

    def launch(self, bodies: Bodies) -> None:
        if self._is_used:
            particles = self._particles
            inputs = [self._schedule, particles.on_device, particles.current, particles.spare, bodies]
            wp.launch(find_bounds, particles.capacity, [*inputs, self._extents, self.by_id])

"""The positions of a rank's own particles, without its ghosts."""

import warp as wp

from warp_examples.core.turns import using
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.mpi.engine import RankEngine
from warp_examples.particles import export

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.kernel
def mark_own(by_id: wp.array[Attributes], is_own: wp.array[wp.int32]) -> None:
    is_own[wp.tid()] = 1 - int(by_id[wp.tid()].is_ghost)


@wp.kernel
def keep_own(
    by_id: wp.array[Attributes], own_before: wp.array[wp.int32], positions: wp.array[wp.vec3], kept: wp.array[wp.vec3]
) -> None:
    particle = wp.tid()
    if by_id[particle].is_ghost == wp.uint8(0):
        kept[own_before[particle]] = positions[particle]


def own_positions(engine: RankEngine, buffer: wp.array) -> wp.array:
    """Gather the positions [m] of this rank's own particles into `buffer`, and return the part that they fill."""
    count, by_id = engine.particles.count, engine.attributes.by_id
    if not engine.own_count:
        return wp.empty(0, wp.vec3, device=engine.device)
    with using(engine.device):
        positions, own_before = wp.empty(count, wp.vec3), wp.empty(count, wp.int32)
        export.launch_positions(engine.particles, positions)
        wp.launch(mark_own, count, [by_id, own_before])
        wp.utils.array_scan(own_before, own_before, inclusive=False)
        wp.launch(keep_own, count, [by_id, own_before, positions, buffer])
    return buffer[: engine.own_count]

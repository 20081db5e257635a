"""A rank's own particles for the outside, without its ghosts."""

import numpy as np
import warp as wp

from warp_examples.core.capacity import capacity_for
from warp_examples.core.simulation import Reader
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.mpi.engine import RankEngine
from warp_examples.dem.results import colours
from warp_examples.particles import export

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.kernel
def mark_own(attributes: wp.array[Attributes], is_own: wp.array[wp.int32]) -> None:
    is_own[wp.tid()] = 1 - int(attributes[wp.tid()].is_ghost)


@wp.kernel
def keep_own(
    attributes: wp.array[Attributes],
    own_before: wp.array[wp.int32],
    positions: wp.array[wp.vec3],
    kept: wp.array[wp.vec3],
) -> None:
    particle = wp.tid()
    if attributes[particle].is_ghost == wp.uint8(0):
        kept[own_before[particle]] = positions[particle]


class OwnPositions:
    def __init__(self, engine: RankEngine) -> None:
        self._engine = engine
        self._buffer = wp.empty(0, wp.vec3, device=engine.device)

    @property
    def buffer(self) -> wp.array:
        """It has rows to spare, and is replaced now and then."""
        length = capacity_for(self._engine.own_count, len(self._buffer))
        if length != len(self._buffer):
            self._buffer = wp.zeros(length, wp.vec3, device=self._engine.device)
        return self._buffer

    def gather(self) -> wp.array:
        engine, count, attributes = self._engine, self._engine.particles.count, self._engine.attributes.by_id
        if not engine.own_count:
            return wp.empty(0, wp.vec3, device=engine.device)
        with wp.ScopedDevice(engine.device):
            positions, own_before = wp.empty(count, wp.vec3), wp.empty(count, wp.int32)
            export.launch_positions(engine.particles, positions)
            wp.launch(mark_own, count, [attributes, own_before])
            wp.utils.array_scan(own_before, own_before, inclusive=False)
            wp.launch(keep_own, count, [attributes, own_before, positions, self.buffer])
        return self.buffer[: engine.own_count]


def own_points(engine: RankEngine, field: str, read: Reader) -> tuple[np.ndarray, np.ndarray]:
    """What to draw, by id and on the host. The ghosts are still among them."""
    particles = engine.particles
    points, values = wp.empty(particles.count + 1, wp.vec4), wp.empty(particles.count + 1, float)
    colours.launch_points(engine, points, values, field, in_order=True)
    return particles.read_live(points, read), particles.read_live(values, read)

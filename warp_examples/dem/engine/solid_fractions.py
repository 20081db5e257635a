"""Keeps each particle's local solid fraction up to date, in a scene whose user's code reads it.

The fractions are refreshed at fixed step numbers and carried in a column between those. So they are the same whatever
the frames, the sorts, the resumes and the ranks.
"""

from functools import partial

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.rigid_bodies import Bodies
from warp_examples.dem.data.sparse_grid import NO_KEY
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.step import solid_fraction
from warp_examples.dem.step.solid_fraction import Nodes
from warp_examples.domain.ranks import Ranks
from warp_examples.particles.space import host_vector
from warp_examples.particles.store import ParticleStore

_CELL_RADII = 4  # of the largest body
_SLOTS_A_ROW, _BYTES_A_SLOT = 10, 16  # A lone particle has eight nodes to itself, so the table is never full.


def _cell_size(scene: ResolvedScene) -> float:
    radii = [scene.largest_radius]
    if scene.has_clumps:
        radii += [size_bin.radius for size_bin in scene.size_bins]
        radii += [float(scene.grouping.radius.max())] if scene.grouping else []
    return _CELL_RADII * max(radii)


class SolidFractions:
    """The engine makes this again whenever the capacity grows. Its device must be Warp's current one."""

    def __init__(
        self,
        scene: ResolvedScene,
        checkpoint: Checkpoint,
        particles: ParticleStore,
        bodies: Bodies,
        ranks: Ranks,
    ) -> None:
        self._particles, self._bodies, self._ranks = particles, bodies, ranks
        # Sinks may remove the largest clump, so a state keeps the size.
        self._cell = checkpoint.array("solid_fraction_cell", np.array(_cell_size(scene)), is_optional=True)
        periods = host_vector(particles.space.unit, float) * 2.0**32
        self._counts = np.maximum(np.rint(periods / self._cell), 1) * host_vector(particles.space.periodic, int)
        self._spacing = np.where(self._counts > 0, periods / np.maximum(self._counts, 1), self._cell)
        self._nodes, self._is_due = self._table(_SLOTS_A_ROW * particles.capacity), wp.zeros(1, wp.int32)

    @staticmethod
    def footprint(scene: ResolvedScene, capacity: int) -> int:
        return _SLOTS_A_ROW * _BYTES_A_SLOT * capacity if scene.reads_solid_fraction else 0

    def _table(self, slots: int) -> Nodes:
        nodes = Nodes()
        nodes.spacing, nodes.counts = wp.vec3d(*self._spacing), wp.vec3i(*self._counts.astype(int).tolist())
        nodes.keys, nodes.volumes = wp.full(slots, NO_KEY, wp.int64), wp.zeros(slots, wp.int32)
        nodes.open_shares = wp.empty(slots, float)
        return nodes

    def launch_if_due(self, model: Model) -> None:
        """Refresh the fractions if the next step's number calls for it. A batch must end at each such step."""
        launching.launch(solid_fraction.check_due, 1, [model.schedule, self._is_due])
        launching.run_if(self._is_due, partial(self.launch, model))

    def launch(self, model: Model) -> None:
        """Refresh the fractions. The particles must be in their current copy, and the walls placed for this step."""
        nodes, rows = self._nodes, self._particles.capacity
        inputs = [model, self._bodies, self._particles.current]
        launching.fill(nodes.keys, NO_KEY)
        launching.fill(nodes.volumes, 0)
        launching.launch(solid_fraction.share_volumes, rows, [*inputs, nodes])
        if self._ranks.size > 1:
            nodes = self._pooled()
        launching.launch(solid_fraction.find_open_shares, len(nodes.keys), [model, nodes])
        launching.launch(solid_fraction.read_fractions, rows, [*inputs, nodes])

    def _pooled(self) -> Nodes:
        """Return a table with the volumes of all ranks."""
        count, listed = wp.zeros(1, wp.int32), wp.empty(0, wp.vec2l)
        launching.launch(solid_fraction.list_nodes, len(self._nodes.keys), [self._nodes, count, listed])
        listed = wp.empty(int(count.numpy()[0]), wp.vec2l)
        count.zero_()
        launching.launch(solid_fraction.list_nodes, len(self._nodes.keys), [self._nodes, count, listed])
        everyone = np.concatenate(self._ranks.allgather(listed.numpy().reshape(-1, 2), "solid fraction"))
        nodes = self._table(2 * len(everyone) + 1)
        launching.launch(solid_fraction.add_listed, len(everyone), [wp.array(everyone, dtype=wp.vec2l), nodes])
        return nodes

    def saved(self) -> dict[str, np.ndarray]:
        return {"solid_fraction_cell": self._cell}

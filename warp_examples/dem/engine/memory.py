"""How much device memory a scene needs, and which capacity and layout fit."""

import math
from dataclasses import dataclass, replace

import warp as wp

from warp_examples.core.memory import MAX_PARTICLES, require_memory
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.cell_stress import STRESS_SUMS
from warp_examples.dem.data.damping_groups import groups_footprint
from warp_examples.dem.data.force_sums import host_sum_bytes
from warp_examples.dem.data.particle_attributes import ParticleAttributes
from warp_examples.dem.engine.flow_totals import FlowTotals
from warp_examples.dem.engine.solid_fractions import SolidFractions
from warp_examples.dem.neighbors.builder import ContactListBuilder
from warp_examples.dem.neighbors.layout import Layout, layout_for
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import SimulationError
from warp_examples.particles.store import ParticleStore, threads_for

_LEAST_CAPACITY = 512  # A scene with sources starts with at least this many rows.
_GROWTH = 1.4
_LEAST_GROWTH = 1.02  # The capacity grows by this factor if the device has no memory for more.
_RANK_MARGIN = 1.05  # A rank has this many times its share of the rows, for imbalance.
_GHOSTS_ON_A_FACE = 14  # A rank allows for this many ghosts for each particle on one face of a cube of its own.
_RANK_SPARE_ROWS = 512
_MIGRATION_BYTES = 24  # A migration between ranks needs this much working memory for each row.
_CLUMP_MIGRATION_BYTES = 84  # With clumps it also needs a second copy of each body, and the sphere around it.


def roomy_layout(scene: ResolvedScene, capacity: int, device: wp.Device, on_ranks: bool = False) -> Layout:
    flows = bool(scene.meshes) or scene.count_changes or any(wall.moves for wall in scene.walls)
    flows = flows or bool(scene.cell_motion)
    layout = layout_for(capacity, bool(scene.device_law.springs), flows, device, bool(scene.meshes))
    if scene.cell_motion:  # The test for idle pairs does not allow for the cell's strain.
        layout = replace(layout, idle_pairs=False)
    return layout.for_ranks(capacity, device) if on_ranks else layout


def footprint(scene: ResolvedScene, capacity: int, layout: Layout) -> int:
    """Return the device memory that a run needs at its start [bytes]."""
    total = ParticleStore.footprint(capacity, scene.columns) + BodyStore.footprint(scene, capacity)
    total += ParticleAttributes.footprint(scene, capacity, layout.on_ranks)
    total += ContactListBuilder.footprint(scene, capacity, layout)
    total += 0 if layout.both_sides else host_sum_bytes(capacity, STRESS_SUMS if scene.cell_motion else 0)
    total += FlowTotals.footprint(scene, capacity) + SolidFractions.footprint(scene, capacity)
    total += groups_footprint(scene, capacity) if scene.has_damping_groups else 0
    if layout.on_ranks:
        total += capacity * (_MIGRATION_BYTES + _CLUMP_MIGRATION_BYTES * scene.has_clumps)
    return total


def rows_on_a_rank(own: float) -> int:
    """Return the starting capacity of a rank that owns this many particles."""
    return _RANK_SPARE_ROWS + math.ceil(_RANK_MARGIN * own + _GHOSTS_ON_A_FACE * own ** (2 / 3))


@dataclass(frozen=True)
class MemoryBudget:
    """Chooses the capacity, in rows of particles, and the layout. `lean` and the next two fields come from `Solver`."""

    scene: ResolvedScene
    device: wp.Device
    ranks: Ranks
    lean: bool | None
    reserve: int
    thread_limit: int
    worlds: int = 1
    """How many worlds share their launches."""
    total_rows: int = 0
    """Of all those worlds. They choose their layouts by this, so that all have the same launches."""
    least_capacity: int = 1

    def _needs(self, capacity: int, layout: Layout) -> int:
        return footprint(self.scene, capacity, layout) + self.reserve * capacity

    def _fitting_layout(self, capacity: int, free: int) -> Layout:
        rows = self.total_rows if self.worlds > 1 else capacity
        layout = replace(roomy_layout(self.scene, rows, self.device, self.ranks.size > 1), worlds=self.worlds)
        if (threads := threads_for(capacity, self.thread_limit)) > 1:
            layout = layout.for_threads(capacity, threads)
        if self._needs(capacity, layout) > free if self.lean is None else self.lean:
            return layout.leaner()
        if layout.on_ranks and self.device.is_cuda:  # A rank's sort idles a GPU, so spare memory buys a thicker skin.
            thicker = layout.thicker()
            if self._needs(capacity, thicker) < free / 4:
                return thicker
        return layout

    def at_start(self) -> tuple[int, Layout]:
        scene, free = self.scene, self.ranks.usable_memory(self.device)
        capacity = max(scene.count, _LEAST_CAPACITY if scene.sources else 1, self.least_capacity)
        if self.ranks.size > 1:
            capacity = rows_on_a_rank(scene.count / self.ranks.size)
        layout = self._fitting_layout(capacity, free)
        require_memory(capacity, lambda rows: self._needs(rows, layout), self.device, free)
        return capacity, layout

    def grown(self, needed: int, old_capacity: int, old_layout: Layout) -> tuple[int, Layout]:
        """Return a capacity and a layout for `needed` rows or more. About half of the old memory is freed first."""
        free = self.ranks.usable_memory(self.device) + footprint(self.scene, old_capacity, old_layout) // 2
        for growth in (_GROWTH, _LEAST_GROWTH):
            capacity = math.ceil(growth * needed)
            layout = self._fitting_layout(capacity, free)
            if capacity <= MAX_PARTICLES and self._needs(capacity, layout) <= free:
                return capacity, layout
        if self.ranks.size > 1:
            cause, advice = f"a rank would hold {needed:,} particles and ghosts", "Use more ranks, or fewer particles"
        else:
            cause, advice = f"the sources would bring the count to {needed:,} particles", "Add a sink, or feed less"
        raise SimulationError(f"{cause}, which do not fit on {self.device}. {advice}.")

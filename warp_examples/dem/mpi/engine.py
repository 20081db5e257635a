"""One rank's engine. To follow a step, start at `advance`, and to follow a sort, at `rebuild`.

All ranks have the same capacity and layout, and plan each sort from the same speeds. So all have the same skin, and a
ghost's owner can tell for everyone whether that particle has made the lists stale.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.dem.data.accumulators import pooled_copy
from warp_examples.dem.data.contact_list import ENTRIES
from warp_examples.dem.data.poses import SERVO_STEPS
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.engine.first_particles import upload_spheres
from warp_examples.dem.mpi import start
from warp_examples.dem.mpi.migration import Migration, MigrationCounts
from warp_examples.dem.mpi.work_samples import WorkSampler
from warp_examples.dem.neighbors import activation
from warp_examples.dem.neighbors.layout import Layout
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.step import solid_fraction
from warp_examples.domain.balance import Balance, samples_each
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.lockstep import Lockstep
from warp_examples.neighbors.plan import ANCHOR, LOWEST, MINUS_ANCHOR
from warp_examples.particles.columns import Particles

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks

_ROUNDING = 1.001  # the search for pairs compares distances in float32


class RankEngine(Engine):
    """An `Engine` whose rows include ghosts, stepped by the host. Every rank must make the same calls."""

    ranks: "MpiRanks"
    loop: Lockstep
    own_count: int
    """The number of this rank's particles, without its ghosts."""
    whole_count: int
    _most_rows: int  # the most rows in use on any rank
    _age: int  # steps since the last sort
    _is_border: wp.array  # by block of rows: whether it has a particle to send

    # Steps

    def advance(self, steps: int) -> None:
        """Advance to this step, counted from the original start."""
        self._raise_fault()  # A sort that found a fault has left no list to step with.
        if self.walls.steered and self.loop.schedule.clock.numpy()[0]["stale"]:
            self.rebuild()
        self.wall_loads.launch_frame_start()
        while self.steps < steps:
            if self.solid_fractions and self.steps % solid_fraction.INTERVAL == 0:
                self.loop.follow_graph_version(self.graph_version)
                self.loop.settle()
                self.walls.launch_poses()
                self.solid_fractions.launch(self.model)
            reorders = self._age % activation.STEPS_BETWEEN == 0
            self.loop.follow_graph_version(self.graph_version)
            is_stale = self.loop.take_step(reorders, partial(self._launch_step, reorders), self._raise_fault)
            self.unattended.steps += 1
            self._age += 1
            is_stale = self._move_bodies() or is_stale
            if self.walls.has_servos and self.steps % SERVO_STEPS == 0:
                self.wall_loads.pool_servo_readings()
                self.walls.pool_forecasts()
            if is_stale:
                self.rebuild()
                self._raise_reported_fault()
        self.loop.follow_graph_version(self.graph_version)
        self.loop.settle()

    def _launch_step(self, reorders: bool, source: Particles, target: Particles) -> None:
        """Launch one step. A GPU steps the border first, so that packing the halo overlaps the interior's step."""
        self.walls.launch_poses()
        if self.device.is_cpu:
            self.stepper.launch(0, source, target, may_reorder=reorders)
            self.loop.halo.launch_pack(target)
            return
        self.model.skipped_blocks = self._is_interior
        self.stepper.launch(0, source, target, may_reorder=reorders)
        self.model.skipped_blocks = self._is_border
        pack = partial(self.loop.halo.launch_pack, target)
        self._fork.side_by_side(pack, partial(self.stepper.launch_main_kernel, 0, source, target))
        self.model.skipped_blocks = None

    def _move_bodies(self) -> bool:
        """Move every body alike on all ranks, and return whether one has made the lists stale."""
        if self.walls.bodies is None:
            return False
        self.walls.bodies.launch_move(-1, pooled_copy(self.model.loads.walls, self.ranks), self.model.gravity)
        self.loop.launch_report()
        self.loop.wait_for_device("step")
        self._raise_reported_fault()
        return bool(self.loop.reported_clock["stale"])

    def _raise_fault(self) -> None:
        self.check(wait=True)

    def _raise_reported_fault(self) -> None:
        self.check(wait=self.loop.has_reported_fault)

    # Sorts

    def rebuild(self, size: tuple[int, Layout] | None = None) -> None:
        """Save the contact history, remove and insert, migrate, sort and list, and link the ghosts to their owners."""
        self.loop.follow_graph_version(self.graph_version)
        self.loop.settle()
        self.loop.replay("history", self._launch_before_migration)
        if size:
            self._reallocate(*size)
        self._remove_and_insert()
        counted = self._plan_migration()
        is_resuming = self._migration.saved is not None  # If so, all contact history arrives in messages, this once.
        self._migration.send(counted, self.contacts.history, self._wait)
        history_used = int(self._counters.values[ENTRIES])
        arriving = int(counted.histories[:, self.ranks.rank].sum())
        if self.law.springs and history_used + arriving > self.contacts.memory.entries:
            self.reserve_list(history_used + arriving + (0 if is_resuming else arriving // 2))
        self._migration.receive(counted, self.contacts.history, history_used)

        self.loop.follow_graph_version(self.graph_version)
        self.loop.replay("list", self._launch_new_list)
        self.particles.count, self._age = int(counted.new_counts[self.ranks.rank]), 0
        self._wait()
        if self.contacts.memory.wants_more.raised:
            self.catch_up()
            self.loop.launch_report()
        self._link_up()

    def _wait(self) -> None:
        self.loop.wait_for_device("sort")

    def _launch_before_migration(self) -> None:
        self.walls.launch_poses(with_stages=True)
        self.launch_save_history()
        self._counters.launch_read(self.contacts.contact_list.counters)

    def _launch_find_extremes(self) -> None:
        self.contacts.launch_find_extremes()
        self._extremes.launch_read(self.contacts.sorter.extremes)
        self.loop.launch_report()

    def _launch_plan(self) -> None:
        self._extremes.launch_write(self.contacts.sorter.extremes)
        self.contacts.sorter.launch_plan()
        self.loop.launch_report()

    def _launch_new_list(self) -> None:
        self.loop.launch_sort(self._launch_sort_and_list)
        self.loop.launch_report()

    def _remove_and_insert(self) -> None:
        if self.insertion is None:
            return
        self._reserve_rows(self._most_rows + self.insertion.most_added(self.steps) // self.ranks.size + 1)
        self.insertion.launch()
        self.insertion.recount(self.steps)
        self.particles.count = int(self.particles.on_device.live.numpy()[0])

    def _reserve_rows(self, rows: int) -> bool:
        """Grow the capacity to at least `rows`, and return whether it had to grow."""
        if rows <= self.particles.capacity:
            return False
        self._reallocate(*self._budget.grown(rows, self.particles.capacity, self.layout))
        return True

    def _plan_migration(self) -> MigrationCounts:
        """Plan the sort and count the migrants. Start again if the capacity has to grow for them."""
        while True:
            self._plan_sort()
            counted = self._migration.count(self._balance.on_device, self.contacts.history, self._wait)
            if not self._reserve_rows(int(counted.new_counts.max())):
                return counted

    def _plan_sort(self) -> None:
        """Agree on the boxes, the skin and the drift. The grid is planned for this rank's own box."""
        self.loop.follow_graph_version(self.graph_version)
        self.loop.replay("survey", self._launch_find_extremes)
        self._sampler.launch(self.contacts.contact_list)
        self._wait()
        self._raise_reported_fault()  # Raise now, before the migration renumbers the fault's particle.
        sample = self._sampler.read()
        own = np.array([sample.loads.sum(), self.loop.take_stepping_time(), *self._extremes.values])
        surveys = self.ranks.stacked(own, "plan")
        self._balance.review(surveys[:, 0], surveys[:, 1], sample)

        extremes, partition, rank = surveys[:, 2:].max(axis=0), self._balance.partition, self.ranks.rank
        highest, minus_lowest = extremes[ANCHOR : ANCHOR + 3], extremes[MINUS_ANCHOR : MINUS_ANCHOR + 3]
        np.minimum(highest, partition.high[rank] + self._balance.ghost_depth, out=highest)
        np.minimum(minus_lowest, self._balance.ghost_depth - partition.low[rank], out=minus_lowest)
        self._extremes.values[:] = np.maximum(extremes, LOWEST)
        self.loop.replay("plan", self._launch_plan)
        self._wait()
        skin = float(self.loop.reported_clock["skin"])
        self._balance.set_margin(_ROUNDING * (self.scene.largest_radius + self.scene.reach + skin))

    def _link_up(self) -> None:
        """Link the ghosts to their owners, and agree on the thinnest skin, since an overflowing list thins its own."""
        halo = self.loop.halo
        if halo.link_up(self._balance.on_device, self._wait):
            self.unattended.outdate_graphs()
        if self.device.is_cuda:
            if len(self._is_border) != self.contacts.blocks:  # The list is new, so no graph uses the old arrays.
                self._is_border, self._is_interior = (wp.empty(self.contacts.blocks, wp.uint8) for _ in range(2))
            halo.mark_border(self.model.contact_list.block_shift, self._is_border, self._is_interior)
        self.own_count = self.particles.count - halo.incoming.count
        clock = self.loop.reported_clock
        own = np.array([clock["skin"], clock["skin_limit"], self.own_count, self.particles.count], float)
        skins, skin_limits, own_counts, rows = self.ranks.stacked(own, "plan").T
        if skins.min() < clock["skin"] or skin_limits.min() < clock["skin_limit"]:
            self.loop.set_clock(skin=skins.min(), skin_limit=skin_limits.min())
        self.whole_count, self._most_rows = int(own_counts.sum()), int(rows.max())

    # Setting up

    def _make_loop(self) -> Lockstep:
        return Lockstep(self.particles, self.scene.steps_per_frame, self.checkpoint.steps, self.ranks)

    def _start(self) -> None:
        space, ranks = self.particles.space, self.ranks
        sample = start.first_sample(self.scene, space, ranks)
        self._balance = Balance(ranks, space, self.scene.largest_radius, sample, self.device)
        self._sampler = WorkSampler(self.particles, samples_each(ranks.size))
        self._migration = Migration(ranks, self.particles, self.attributes, self.law.springs)
        self._counters = HostCopy(self.contacts.contact_list.counters)
        self._extremes = HostCopy(self.contacts.sorter.extremes)
        self._is_border = self._is_interior = wp.empty(0, wp.uint8)
        given = self.scene.particles
        if isinstance(given, Packing):
            sites = start.OwnSites(given, space, self._balance.on_device, self.device)
            self._reserve_first_rows(sites.count)
            sites.place(self.particles, self.attributes, int(self.scene.particle_materials[0]))
            next_serial = given.count
        else:
            next_serial = self._start_from(given)
        if self.insertion:
            self.insertion.start_serials_at(int(ranks.greatest(np.array([next_serial]))[0]))
        self.rebuild()

    def _reserve_first_rows(self, own: int) -> None:
        self._most_rows = int(self.ranks.greatest(np.array([own]))[0])
        self._reserve_rows(self._most_rows)

    def _start_from(self, given: Spheres | None) -> int:
        """Take this rank's particles, and return the serial after the last of them."""
        if given is None:
            chosen = serials = np.empty(0, np.int64)
        elif self.scene.whole:  # This rank has read only its own part of a state.
            chosen, serials = np.arange(given.count), self.checkpoint.arrays["serial"]
        else:
            anchors = start.anchors_at(self.particles.space, given.position)
            chosen = serials = np.flatnonzero(self._balance.partition.holds(self.ranks.rank, anchors))
        self._reserve_first_rows(len(chosen))
        if given is None or not len(chosen):
            return 0
        upload_spheres(self.particles, given, self.checkpoint, chosen)
        self.attributes.upload(chosen)
        self.attributes.serials[: len(serials)].assign(serials)
        if self._has_saved_contacts:
            self._migration.saved = start.saved_history(self.scene, self.checkpoint.arrays, serials)
        return int(serials[-1]) + 1

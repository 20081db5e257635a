"""One rank's engine. To follow a step, start at `advance`. `rebuilds.py` has the sorts."""

import numpy as np
import warp as wp

from warp_examples.core.launching import Launches
from warp_examples.dem.data import accumulators
from warp_examples.dem.data.wall_loads import LOADS
from warp_examples.dem.engine.first_particles import upload_spheres
from warp_examples.dem.engine.stepper import Pass
from warp_examples.dem.mpi import start
from warp_examples.dem.mpi.rebuilds import RankRebuilds
from warp_examples.dem.neighbors import activation
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.step import solid_fraction
from warp_examples.domain import nccl
from warp_examples.domain.host_loop import HostLoop
from warp_examples.domain.nccl_loop import NcclLoop
from warp_examples.domain.rank_loop import RankLoop
from warp_examples.domain.ranks import AddUp
from warp_examples.particles.columns import Particles
from warp_examples.stepping.fork import Fork


class RankEngine(RankRebuilds):
    """An `Engine` whose rows include ghosts. Every rank must make the same calls."""

    def advance(self, steps: int) -> None:
        """Advance to this step, counted from the original start."""
        self.check(wait=self.loop.has_reported_fault)  # A sort that found a fault has left no list to step with.
        if self.control or self.walls.steered:  # A command may have been refused, or have made the lists stale.
            self.catch_up()
            if self.loop.schedule.clock.numpy()[0]["stale"]:
                self.rebuild(must_migrate=False)
        self.loop.replay("frame", self.wall_loads.launch_frame_start)
        while self.steps < steps:
            end = min(steps, self._refresh_solid_fractions()) if self.solid_fractions else steps
            self.unattended.steps, is_stale = self.loop.take_steps(end, self.steps - self._sorted_at)
            if is_stale:
                self.rebuild(must_migrate=False)
            else:
                self.loop.settle()
                self._choose_servo_speeds()

    def _refresh_solid_fractions(self) -> int:
        """Do so if that is due, which needs the host. Return the step at which it is next due."""
        assert self.solid_fractions is not None
        if self.steps % solid_fraction.INTERVAL == 0:
            self.launch_poses()
            self.solid_fractions.launch(self.model)
        return (self.steps // solid_fraction.INTERVAL + 1) * solid_fraction.INTERVAL

    # The loop calls these. See `RankSteps`.

    @property
    def moves_bodies(self) -> bool:
        return self.walls.bodies is not None

    def launch_servos(self, add_up: AddUp) -> None:
        self.walls.launch_servos_on_ranks(add_up)

    def launch_poses(self) -> None:
        self.walls.launch_poses()

    def launch_step(self, k: int, source: Particles, target: Particles, send: Launches, may_reorder: bool) -> bool:
        step = Pass(k, source, target, may_reorder=may_reorder)
        if self._border:
            self.stepper.launch_border_first(step, self._border, self._urgent_forks, send, self.loop.timing_interior)
        else:
            self.stepper.launch_whole(step)
        return self._border is not None

    def launch_move_bodies(self, k: int, add_up: AddUp) -> None:
        """Move every body alike on all ranks."""
        assert self.walls.bodies is not None
        accumulators.launch_pool(self.model.loads.walls, self._pooled_loads, add_up)
        self.walls.bodies.launch_move(k, self._pooled_loads, self.model.gravity)

    # Setting up

    def _make_loop(self) -> RankLoop:
        parts = self, self.particles, self.scene.steps_per_frame, self.checkpoint.steps, self.ranks
        found = nccl.connect(self.ranks, self.device)
        return HostLoop(*parts, found, activation.STEPS_BETWEEN) if isinstance(found, str) else NcclLoop(*parts, found)

    def _start(self) -> None:
        space, given = self.particles.space, self.scene.particles
        self._urgent_forks = Fork(self.device, is_urgent=True), Fork(self.device, is_urgent=True)
        self._pooled_loads = wp.zeros((len(self.scene.walls) * LOADS, 1), accumulators.Total)
        self._prepare_rebuilds(start.first_sample(self.scene, space, self.ranks))
        if isinstance(given, Packing):
            sites = start.OwnSites(given, space, self._balance.on_device, self.device)
            self._reserve_first_rows(sites.count)
            sites.place(self.particles, self.attributes, int(self.scene.particle_materials[0]))
            self.bodies.upload(None)
            next_serial = given.count
        else:
            next_serial = self._start_from(given)
        if self.insertion:
            self.insertion.start_serials_at(int(self.ranks.greatest(np.array([next_serial]))[0]))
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
            chosen = serials = start.own_rows(given, self.particles.space, self._balance.partition, self.ranks.rank)
        self._reserve_first_rows(len(chosen))
        if given is None or not len(chosen):
            return 0
        upload_spheres(self.particles, given, self.checkpoint, chosen)
        self.attributes.upload(chosen)
        self.attributes.serials[: len(serials)].assign(serials)
        self.bodies.upload(given.grouping, chosen)
        if self._has_saved_contacts:
            self._migration.saved = start.saved_history(self.scene, self.checkpoint.arrays, serials)
        return int(serials[-1]) + 1

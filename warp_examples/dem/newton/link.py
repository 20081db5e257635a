"""One DEM solver, tied to the arrays of one Newton model. To follow a step, read `Link.step`."""

import contextlib

import newton
import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import lanes_on
from warp_examples.core.turns import using
from warp_examples.dem.access.wall_control import reserve_for_control
from warp_examples.dem.newton import bodies, particles
from warp_examples.dem.newton.scenes import Translation
from warp_examples.dem.solver import Solver
from warp_examples.errors import InputError, SimulationError


class Link:
    def __init__(self, model: newton.Model, translation: Translation, wrenches: wp.array) -> None:
        self.solver = Solver(translation.scene, model.device)
        engine = self._engine = self.solver._engine
        self._schedule, self._has_inactive = engine.loop.schedule, len(translation.particles) < model.particle_count
        self._graph: tuple[int, wp.Graph] | None = None
        """The graph of the solver's steps, after the `graph_version` at which it was captured."""
        with using(engine.device):
            engine.unattended.is_counted_on_device = True
            engine.allow_new_gravity()
            reserve_for_control(engine)
            exchange = self._exchange = particles.Exchange()
            exchange.index_of = wp.array(translation.particles, dtype=wp.int32)
            exchange.inverse_mass = model.particle_inv_mass
            spheres = engine.scene.spheres
            assert spheres is not None
            exchange.position, exchange.velocity = (
                wp.array(rows, dtype=wp.vec3) for rows in (spheres.position, spheres.velocity)
            )
            exchange.seconds_owed, exchange.has_told = wp.zeros(1, wp.float64), wp.zeros(1, wp.int32)

            links = self.links = bodies.Links()
            walls = range(len(engine.scene.walls))
            links.body_of = wp.array(np.array([translation.bodies.get(wall, -1) for wall in walls]), dtype=wp.int32)
            links.must_place = wp.ones(len(walls), wp.int32)
            links.flags, links.mass, links.inverse_mass = model.body_flags, model.body_mass, model.body_inv_mass
            links.inertia, links.center_of_mass = model.body_inertia, model.body_com
            links.wrench, links.impulse = wrenches, wp.zeros_like(wrenches)

    @property
    def is_captured(self) -> bool:
        return self._engine.unattended.is_captured

    def _launch_particles(self, kernel: wp.Kernel, state: newton.State, *more: object) -> None:
        store = self._engine.particles
        inputs = [self._schedule, store.on_device, store.current, self._exchange, state.particle_q, state.particle_qd]
        launching.launch(kernel, store.count, [*inputs, *more])

    def _launch_steps(self) -> None:
        """Launch the steps that have been ordered, from a graph of our own unless a program is capturing one."""
        engine = self._engine
        if engine.device.is_capturing:
            engine.launch_frame(starts_frame=False)
            return
        if self._graph is None or self._graph[0] != engine.graph_version:
            with wp.ScopedCapture() as capture:
                engine.launch_frame(starts_frame=False)
            self._graph = engine.graph_version, capture.graph
        wp.capture_launch(self._graph[1])

    def step(
        self, state_in: newton.State, state_out: newton.State, dt: float, coupled_dt: float, is_first: bool
    ) -> None:
        """Take a step of `dt` [s]. It is one of the substeps of a coupled step, and perhaps the first."""
        engine, walls, loads = self._engine, self._engine.walls, self._engine.wall_loads
        with using(engine.device):
            if engine.device.is_capturing:
                engine.unattended.launch_capture_start()
            else:
                self.solver.check()
            launching.launch(
                particles.order_steps, 1, [self._schedule, self._exchange, wp.float64(dt), wp.float64(engine.scene.dt)]
            )
            self._launch_particles(particles.take_particles, state_in, state_in.particle_f, dt, False)
            if walls.bodies:
                common = [walls.on_device, self._schedule, walls.bodies.on_device, self.links]
                count = len(walls.bodies.on_device.numbers)
                if is_first:
                    times = [wp.float64(dt), wp.float64(coupled_dt), self._exchange.seconds_owed]
                    launching.launch(bodies.launch_walls, count, [*common, state_in.body_q, state_in.body_qd, *times])
                loads.launch_frame_start()
            self._launch_steps()
            if walls.bodies:
                inputs = [*common, loads.on_device, loads.windows, dt, coupled_dt]
                launching.launch(bodies.gather_wrenches, (count, lanes_on(engine.device)), inputs)
            if self._has_inactive and state_out is not state_in:
                wp.copy(state_out.particle_q, state_in.particle_q)
                wp.copy(state_out.particle_qd, state_in.particle_qd)
            self._launch_particles(particles.give_particles, state_out)

    def start_again(self, state: newton.State, with_particles: bool) -> None:
        """Put the walls at their bodies in the next step, and perhaps take the particles anew. Graphs stay valid."""
        engine = self._engine
        with using(engine.device):
            self.links.must_place.fill_(1)
            self.links.impulse.zero_()
            self.links.wrench.zero_()
            if not with_particles:
                return
            with contextlib.suppress(InputError, SimulationError):  # A reset is how a program gets over an error.
                engine.catch_up()
            engine.loop.forget_fault()
            launching.launch(particles.rewind_clock, 1, [self._schedule, self._exchange])
            self._launch_particles(particles.take_particles, state, None, 0.0, True)
            self._launch_particles(particles.give_particles, state)
            engine.walls.remove_bodies()
            engine.rebuild_without_history()
            engine.check(wait=True)

    def retire(self) -> None:
        """Make the device refuse any graph that a program has captured from this solver."""
        self._engine.unattended.outdate_graphs()

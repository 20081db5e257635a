"""DEM's worlds, tied to the arrays of one Newton model. To follow a step, read `Link.launch_step`."""

from collections.abc import Callable, Sequence

import newton
import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import lanes_on
from warp_examples.core.turns import using
from warp_examples.dem.access.wall_control import reserve_for_control
from warp_examples.dem.data.history import END
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.newton import bodies, particles
from warp_examples.dem.newton.calls import Call, post
from warp_examples.dem.newton.scenes import Translation
from warp_examples.dem.worlds.together import Together
from warp_examples.dem.worlds.world import Plan, World, make_worlds
from warp_examples.errors import SimulationError


class Link:
    """One world. `shared` has the arrays that are the same for all of them."""

    def __init__(self, model: newton.Model, translation: Translation, world: World, shared: "Linked") -> None:
        engine = self._engine = world._engine
        self._schedule, self.number = engine.loop.schedule, translation.world
        engine.unattended.is_counted_on_device = True
        engine.allow_new_gravity()
        reserve_for_control(engine)
        exchange = self._exchange = particles.Exchange()
        exchange.index_of = wp.array(translation.particles, dtype=wp.int32)
        exchange.calls, exchange.inverse_mass = shared.calls, model.particle_inv_mass
        spheres = engine.scene.spheres
        assert spheres is not None
        exchange.position, exchange.velocity = (
            wp.array(rows, dtype=wp.vec3) for rows in (spheres.position, spheres.velocity)
        )
        exchange.seconds_owed, exchange.has_told = wp.zeros(1, wp.float64), wp.zeros(1, wp.int32)

        links = self.links = bodies.Links()
        walls = range(len(engine.scene.walls))
        links.body_of = wp.array(np.array([translation.bodies.get(wall, -1) for wall in walls]), dtype=wp.int32)
        links.must_place, self._takes_particles = wp.ones(len(walls), wp.int32), wp.zeros(1, wp.int32)
        links.flags, links.mass, links.inverse_mass = model.body_flags, model.body_mass, model.body_inv_mass
        links.inertia, links.center_of_mass = model.body_inertia, model.body_com
        links.calls, links.wrench, links.impulse = shared.calls, shared.wrenches, shared.impulses

    def _launch_particles(self, kernel: wp.Kernel, *more: object) -> None:
        store = self._engine.particles
        launching.launch(kernel, store.count, [self._schedule, store.on_device, store.current, self._exchange, *more])

    def launch_step(self) -> None:
        engine, walls, loads = self._engine, self._engine.walls, self._engine.wall_loads
        engine.unattended.launch_check_version()
        launching.launch(particles.order_steps, 1, [self._schedule, self._exchange, wp.float64(engine.scene.dt)])
        self._launch_particles(particles.take_particles, False)
        if walls.bodies:
            common = [walls.on_device, self._schedule, walls.bodies.on_device, self.links]
            count = len(walls.bodies.on_device.numbers)
            launching.launch(bodies.launch_walls, count, [*common, self._exchange.seconds_owed])
            loads.launch_frame_start()
        engine.launch_frame(starts_frame=False)
        if walls.bodies:
            inputs = [*common, loads.on_device, loads.windows]
            launching.launch(bodies.gather_wrenches, (count, lanes_on(engine.device)), inputs)
        self._launch_particles(particles.give_particles)

    def launch_reset(self) -> None:
        counter = self._engine.unattended
        inputs = [self._engine.walls.on_device, self.links, self.number, counter.version_on_device]
        launching.launch(bodies.choose_for_reset, 1, [*inputs, counter.graph_version, self._takes_particles])
        launching.run_if(self._takes_particles, self._launch_start_again)

    def _launch_start_again(self) -> None:
        engine = self._engine
        engine.loop.launch_forget_fault()
        launching.fill(engine.unattended.refusal.reason, 0)
        launching.launch(particles.rewind_clock, 1, [self._schedule, self._exchange])
        self._launch_particles(particles.take_particles, True)
        self._launch_particles(particles.give_particles)
        if engine.law.springs:
            launching.fill(engine.contacts.history.heads, END)
        engine.launch_rebuild_from_saved_history()


class Linked:
    """A `Link` for each of the model's worlds that has particles. They share their launches."""

    def __init__(self, model: newton.Model, translations: Sequence[Translation], wrenches: wp.array) -> None:
        self._device, scenes = wp.get_device(model.device), [translation.scene for translation in translations]
        self.has_inactive = sum(len(translation.particles) for translation in translations) < model.particle_count
        with using(self._device):
            self.calls, self.wrenches, self.impulses = wp.zeros(1, Call), wrenches, wp.zeros_like(wrenches)
            self.worlds = make_worlds(scenes, Plan.of(scenes, self._device, None))
            self.links = [Link(model, *pair, self) for pair in zip(translations, self.worlds, strict=True)]
            self._step = Together(self.worlds, self._launch_step)
            self._reset = Together(self.worlds, self._launch_reset)
            self._prepare()
        self.is_captured = False

    def _launch_step(self, number: int) -> None:
        self.links[number].launch_step()

    def _launch_reset(self, number: int) -> None:
        self.links[number].launch_reset()

    def _prepare(self) -> None:
        """Get both graphs ready, since a program may capture either call before it has ever run it."""
        self._step.prepare()
        self._reset.prepare()

    def _launch(self, what: Together, call: Call) -> None:
        if self._device.is_capturing:
            self.is_captured = True
            for world in self.worlds:
                world._engine.unattended.is_captured = True
        self._prepare()
        wp.launch(post, 1, [call, self.calls])
        what.launch()

    def step(self, call: Call) -> None:
        """One of several worlds that has a fault stops alone. The only world raises its fault."""
        with using(self._device):
            if not self._device.is_capturing:
                self._for_each(Engine.grow_list_if_full)
                if len(self.worlds) == 1:
                    self.worlds[0].check()
            self._launch(self._step, call)

    def reset(self, call: Call) -> None:
        with using(self._device):
            self._launch(self._reset, call)

    def check(self) -> None:
        self._for_each(Engine.finish)

    def _for_each(self, call: Callable[[Engine], None]) -> None:
        """Call an engine's method in each world. An error names its world."""
        for link, world in zip(self.links, self.worlds, strict=True):
            try:
                call(world._engine)
            except SimulationError as error:
                error.args = (f"world {link.number}: {error}",) if len(self.worlds) > 1 else error.args
                raise

    def retire(self) -> None:
        """Make the device refuse any graph that a program has captured from these worlds."""
        for world in self.worlds:
            world._engine.unattended.outdate_graphs()

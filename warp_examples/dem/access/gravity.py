"""Changing gravity between steps."""

import numpy as np
import warp as wp

from warp_examples.core.checks import Vector
from warp_examples.core.turns import using
from warp_examples.dem.engine.engine import Engine
from warp_examples.errors import InputError
from warp_examples.particles.columns import Particles, is_frozen
from warp_examples.particles.records import load, pack, store, vector_of

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.kernel
def add_to_velocities(particles: Particles, change: wp.vec3) -> None:
    row = wp.tid()
    if not is_frozen(particles, row):
        record = load(particles.velocity, row)
        store(particles.velocity, row, pack(vector_of(record) + change, record[3]))


def change_gravity(engine: Engine, new: Vector) -> None:
    if engine.cell and any(new):
        raise InputError("nothing would hold the particles up in a periodic cell that deforms, so it has no gravity")
    with using(engine.device):
        engine.walls.launch_poses()  # A servo that is due must choose its speed before the velocities change.
    old, engine.gravity = engine.gravity, new
    engine.model.gravity.fill_(wp.vec3(*new))
    if old != new:
        engine.allow_new_gravity()
    # The next velocity update covers half a step that is already past. Correct that half to the old gravity.
    if engine.law.spins and engine.steps and old != new:
        change = wp.vec3(*np.subtract(old, new) * engine.model.dt / 2)
        wp.launch(add_to_velocities, engine.particles.count, [engine.particles.current, change], device=engine.device)
        engine.bodies.launch_add_to_velocities(change)
        for number, wall in engine.scene.free_walls.items():
            if engine.walls.bodies and wall.body and not wall.body.is_proxy:
                engine.walls.bodies.launch_add_velocities(number, change)

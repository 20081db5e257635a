"""The part of a summary that adds up the heat and a user's values."""

import math
from collections.abc import Sequence
from typing import Any

import warp as wp

from warp_examples.core.precise import PreciseTotals, contribute, plus
from warp_examples.dem.data.flows import HEAT
from warp_examples.dem.data.model import Model, material_number
from warp_examples.dem.data.rigid_bodies import Bodies, member_at
from warp_examples.dem.engine.engine import Engine
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, numbers_in
from warp_examples.particles.records import load
from warp_examples.particles.store import is_ghost

# A precise sum needs each term rounded before it is added.
wp.set_module_options({"enable_backward": False, "fuse_fp": False})

# The sums of the heat capacity times the temperature to the powers 0, 1 and 2, and of the user's three values.
CAPACITY, ENERGY, SQUARES, VALUES, SUMS = 0, 1, 2, 3, 6
ValueTotals = wp.types.matrix((SUMS, 2), wp.float64)  # a precise sum in each row


@wp.kernel
def sum_values(
    threads: int, partials: wp.array2d[wp.vec2d], model: Model, particles: Particles, bodies: Bodies
) -> None:
    """Add up the particles that can move. A clump counts once."""
    thread = wp.tid()
    sums = ValueTotals()
    for row in range(thread, model.common.live[0], threads):
        inverse_mass = inverse_mass_of(load(particles.spin, row))
        if inverse_mass == 0.0 or is_ghost(model.common, row):
            continue
        if bodies.states.shape[0] > 0:
            if member_at(bodies, int(id_of(load(particles.velocity, row)))).place != 0:
                continue
        values = wp.vec4d(numbers_in(load(particles.values, row)))
        if model.flows.inverse_specific_heats.shape[0] > 0:
            per_joule = wp.float64(inverse_mass * model.flows.inverse_specific_heats[material_number(model, row)])
            sums[CAPACITY] = plus(sums[CAPACITY], wp.float64(1.0) / per_joule)
            sums[ENERGY] = plus(sums[ENERGY], values[HEAT] / per_joule)
            sums[SQUARES] = plus(sums[SQUARES], values[HEAT] * values[HEAT] / per_joule)
        for index in range(3):
            sums[VALUES + index] = plus(sums[VALUES + index], values[HEAT + 1 + index])
    for index in range(SUMS):
        contribute(partials, thread, index, sums[index])


class ValueSums:
    """Its numbers in a summary are the `SUMS`, and then the heat from each wall."""

    def __init__(self, engine: Engine, count: int) -> None:
        self._engine, self._totals = engine, PreciseTotals(count, SUMS, engine.device)
        self.summary_length = SUMS + len(engine.scene.walls)

    def launch_summary(self, summary: wp.array) -> None:
        engine = self._engine
        assert engine.flows is not None
        self._totals.reduce(sum_values, engine.model, engine.particles.current, engine.bodies.on_device)
        if engine.ranks.size > 1:
            self._totals.replace(engine.ranks.allgather(self._totals.download(), "totals"))
        wp.copy(summary, self._totals.values)
        if engine.scene.walls:
            engine.flows.launch_summary(summary[SUMS:])

    def named(self, summary: Sequence[float]) -> dict[str, Any]:
        scene, named = self._engine.scene, dict[str, Any]()
        if scene.values:
            named["values"] = dict(zip(scene.values, summary[VALUES:SUMS], strict=False))
        if scene.heat_table:
            walls = zip(scene.wall_names, scene.walls, summary[SUMS:], strict=True)
            named["heat"] = summary[ENERGY]
            named["wall_heat"] = {name: heat for name, wall, heat in walls if wall.temperature is not None}
        if summary[CAPACITY]:
            mean = named["mean_temperature"] = summary[ENERGY] / summary[CAPACITY]
            named["temperature_spread"] = math.sqrt(max(0.0, summary[SQUARES] / summary[CAPACITY] - mean**2))
        return named

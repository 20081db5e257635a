"""Changes a particle's temperature and values by its flows. Any of a step's kernels may be the one that does it."""

import functools

import warp as wp

from warp_examples.core.intrinsics import multiply_add
from warp_examples.core.rounding import dithered_add_scalar, rounding_offset
from warp_examples.dem.data.accumulators import add_term
from warp_examples.dem.data.flows import HEAT
from warp_examples.dem.data.force_sums import MOST_UNITS
from warp_examples.dem.data.model import Model, material_number
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, numbers_in, record_of
from warp_examples.particles.records import load, store
from warp_examples.stepping.clock import report_fault, steps_taken
from warp_examples.stepping.faults import FLOW_OUT_OF_RANGE


@wp.func
def note_wall_heat(model: Model, wall: int, copy: int, flows: wp.vec4) -> None:
    if flows[HEAT] != 0.0:
        add_term(model.flows.wall_heat, wall, copy, flows[HEAT] * model.flows.units[HEAT])


@functools.cache
def make_gain_flows(flowing: tuple[bool, ...], has_clumps: bool = False) -> wp.Function:
    """Build `gain_flows`, which writes a row's new values to `target`. A frozen particle keeps its own.

    With `has_clumps` it only leaves the flows there, since a clump has one temperature for all its spheres.
    """

    @wp.func
    def gain_flows(model: Model, k: int, row: int, flows: wp.vec4, source: Particles, target: Particles) -> None:
        values = numbers_in(load(source.values, row))
        inverse_mass = inverse_mass_of(load(source.spin, row))
        if wp.static(has_clumps):
            values = flows
        elif inverse_mass > 0.0:
            dither = rounding_offset(steps_taken(model.schedule, k))
            for index in range(4):
                fits = flows[index] == 0.0
                if wp.static(flowing[index]):
                    fits = wp.abs(flows[index]) * model.flows.units[index] < 1024.0 * MOST_UNITS
                    per_flow = model.dt
                    if wp.static(index == HEAT):
                        per_flow *= inverse_mass * model.flows.inverse_specific_heats[material_number(model, row)]
                    change = multiply_add(flows[index], per_flow, 0.0)  # This keeps a CPU from fusing it with the sum.
                    values[index] = dithered_add_scalar(values[index], change, dither)
                    if wp.static(index == HEAT):
                        fits = fits and values[index] > 0.0
                if not fits:
                    report_fault(model.schedule, FLOW_OUT_OF_RANGE, id_of(load(source.velocity, row)))
        store(target.values, row, record_of(values))

    return gain_flows

"""Chooses the strain rates that hold a cell's stresses, once in `SERVO_STEPS` steps.

The contacts' measured resistance bounds how much a strain can change the stress, so the gain follows the sample from a
gas to a stiff solid. An integral part removes the error that a steady dilation would otherwise leave.
"""

import warp as wp

from warp_examples.dem.cell.state import Cell, CellStage, CellState, Components, volume_of
from warp_examples.dem.data.accumulators import Total, units_in
from warp_examples.dem.data.cell_stress import (
    MASS,
    MOMENT,
    MOMENTUM,
    READINGS,
    RESISTANCE,
    RESISTANCE_SHRINK,
    StressReadings,
)
from warp_examples.dem.data.poses import SERVO_STEPS

# A strain along all three axes meets a third of the resistance on each. So one choice takes away half of such an error.
_GAIN = 1.5
_INTEGRAL_GAIN = 0.1  # of `_GAIN`, in each choice; with much more, the stress of an elastic sample rings
_FULL_SPEED = (
    0.2  # However few the contacts are, it takes an error of this share of the stress to give the greatest rate.
)
_NEAR = 0.05  # The integral part sees errors of up to this share of the stress, so that it cannot wind up far.


@wp.func
def take_reading(readings: StressReadings, first: int) -> tuple[Components, wp.float64]:
    """Return the moment and the resistance [J] in a merged accumulator, from row `first` on, and clear those rows."""
    sums = wp.vector(length=READINGS, dtype=wp.float64)
    for row in range(READINGS):
        sums[row] = units_in(readings.totals[first + row, 0]) / wp.float64(readings.per_joule)
        readings.totals[first + row, 0] = Total()
    # The motion that all particles share is no stress.
    x, y, z = sums[MOMENTUM], sums[MOMENTUM + 1], sums[MOMENTUM + 2]
    moment = -Components(x * x, y * y, z * z, x * y, x * z, y * z) / wp.max(sums[MASS], wp.float64(1.0e-300))
    for index in range(6):
        moment[index] += sums[MOMENT + index]
    return moment, sums[RESISTANCE] / wp.float64(RESISTANCE_SHRINK)


@wp.func
def holds_stress(stage: CellStage, index: int) -> bool:
    return stage.holds_stress >> index & 1 == 1


@wp.func
def with_new_rates(cell: Cell, before: CellState) -> CellState:
    """Take the reading of the step that has just ended, and choose the rates that follow from it."""
    state = before
    stage = cell.stages[state.stage]
    interval = wp.float64(SERVO_STEPS) * cell.dt
    moment, resistance = take_reading(cell.readings, 0)
    stress = moment / volume_of(state)
    state.stress_sum += stress
    if stage.holds_stress == 0:
        return state
    level = wp.float64(1.0e-300)  # the stress that errors are measured against [Pa]
    for index in range(6):
        level = wp.max(level, wp.abs(wp.where(holds_stress(stage, index), stage.targets[index], stress[index])))
    viscosity = (
        resistance * interval / (wp.float64(_GAIN) * volume_of(state))
    )  # the error that gives a unit rate [Pa s]
    viscosity = wp.max(viscosity, wp.float64(_FULL_SPEED) * level / stage.rate_limit)
    near = wp.float64(_NEAR) * level
    for index in range(6):
        if holds_stress(stage, index):
            excess = stress[index] - stage.targets[index]
            steady = state.steady_rates[index]
            if wp.abs(excess) > near and excess * steady < wp.float64(0.0):
                steady *= wp.float64(0.5)  # The stress has overshot, as when a sample jams.
            steady += wp.float64(_INTEGRAL_GAIN) * wp.clamp(excess, -near, near) / viscosity
            steady = wp.clamp(steady, -stage.rate_limit, stage.rate_limit)
            state.steady_rates[index] = steady
            state.rates[index] = wp.clamp(steady + excess / viscosity, -stage.rate_limit, stage.rate_limit)
    return state

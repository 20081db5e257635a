"""Moves the cell step by step, and tells each step of a batch what shape it has.

A list of pairs stays valid while the cell's strain since the sort uses up under half of the skin, and the particles'
own moves the other half. A batch ends early, and a sort follows, when the strain has used its half.
"""

import warp as wp

from warp_examples.dem.cell.servo import holds_stress, take_reading, with_new_rates
from warp_examples.dem.cell.state import Cell, CellState, as_upper_matrix, volume_of
from warp_examples.dem.data.cell_stress import READINGS
from warp_examples.dem.data.poses import SERVO_STEPS
from warp_examples.particles.deformation import Deformation
from warp_examples.particles.store import Common
from warp_examples.stepping.clock import Schedule, report_fault
from warp_examples.stepping.faults import CELL_TOO_NARROW

wp.set_module_options({"enable_backward": False, "max_unroll": 0})

# The cell's numbers in a summary start at these places.
SIZE, STRAIN, STRESS, MEAN_STRESS, SUMMARY = 0, 3, 9, 15, 21
MOST_STRETCH = 8.0
"""An edge may grow or shrink by this factor. Beyond it, stored positions would lose their range or their precision."""
_MOST_LISTED_STRAIN = 0.1


@wp.func
def is_servo_step(step: wp.int64) -> bool:
    return step % wp.int64(SERVO_STEPS) == wp.int64(0)


@wp.func
def is_too_tilted(edges: wp.mat33d) -> bool:
    along_x = wp.max(wp.abs(edges[0, 1]), wp.abs(edges[0, 2])) / edges[0, 0]
    return wp.max(along_x, wp.abs(edges[1, 2]) / edges[1, 1]) > wp.float64(0.5)


@wp.func
def _with_due_stages(cell: Cell, before: CellState) -> CellState:
    """Begin the stages that are due. A component whose stress stays held keeps its rate."""
    state = before
    while cell.stages[state.stage + 1].first_step <= state.step:
        old, new = cell.stages[state.stage], cell.stages[state.stage + 1]
        for index in range(6):
            if not (holds_stress(old, index) and holds_stress(new, index)):
                state.rates[index] = wp.where(holds_stress(new, index), wp.float64(0.0), new.targets[index])
                state.steady_rates[index] = wp.float64(0.0)
        state.stage += 1
    return state


@wp.func
def _one_step_on(cell: Cell, before: CellState) -> CellState:
    state = before
    strain = as_upper_matrix(state.rates) * cell.dt
    change = strain * state.edges
    state.edges += change + wp.float64(0.5) * strain * change
    state.strain += state.rates * cell.dt
    state.step += wp.int64(1)
    return _with_due_stages(cell, state)


@wp.func
def _greatest_stretch(matrix: wp.mat33) -> float:
    """A bound on the factor by which a matrix lengthens any vector. It is exact for a diagonal one."""
    square = wp.transpose(matrix) * matrix
    most = float(0.0)
    for row in range(3):
        most = wp.max(most, wp.dot(wp.abs(square[row]), wp.vec3(1.0)))
    return wp.sqrt(most)


@wp.func
def deformation_of(cell: Cell, state: CellState) -> Deformation:
    to_stored = wp.inverse(wp.diag(cell.undeformed))
    deformation = Deformation()
    deformation.to_real = wp.mat33(state.edges * to_stored)
    deformation.to_stored = wp.inverse(deformation.to_real)
    deformation.gradient = wp.mat33(as_upper_matrix(state.rates))
    listed_stretch = _greatest_stretch(wp.mat33(cell.listed_edges[0] * to_stored))
    deformation.skin_share = 0.5 / ((1.0 + _MOST_LISTED_STRAIN) * listed_stretch)
    deformation.reads_stress = wp.where(is_servo_step(state.step + wp.int64(1)), 1, 0)
    return deformation


@wp.func
def _outgrows_list(cell: Cell, state: CellState, to_listed: wp.mat33d, skin: float) -> bool:
    change = wp.mat33(state.edges * to_listed - wp.identity(3, wp.float64))
    strain = wp.sqrt(wp.ddot(change, change))
    return strain > wp.min(0.5 * skin / (cell.widest_contact + skin), _MOST_LISTED_STRAIN)


@wp.func
def _check_widths(schedule: Schedule, cell: Cell, deformation: Deformation) -> None:
    for axis in range(3):
        stretch = 1.0 / wp.length(deformation.to_stored[axis])
        is_narrow = wp.float64(stretch) * cell.undeformed[axis] < cell.least_width
        if is_narrow or not (stretch * MOST_STRETCH > 1.0 and stretch < MOST_STRETCH):
            if report_fault(schedule, CELL_TOO_NARROW, wp.uint32(0)):
                schedule.fault[0].other = wp.uint32(axis)
                schedule.fault[0].measured = stretch * float(cell.undeformed[axis])


@wp.kernel
def follow_clock(schedule: Schedule, common: Common, cell: Cell) -> None:
    """Bring the cell up to the clock's step, and work out its shape in each step of the next batch."""
    state = _with_due_stages(cell, cell.state[0])
    while state.step < schedule.clock[0].steps_done:
        if state.step % wp.int64(schedule.steps_per_frame) == wp.int64(0):
            state.frame_sum = state.stress_sum
        state = _one_step_on(cell, state)
        if is_servo_step(state.step):  # No batch goes past such a step, so the reading is that of the step before.
            state = with_new_rates(cell, state)
            _check_widths(schedule, cell, deformation_of(cell, state))
    cell.state[0] = state
    common.deformations[0] = deformation_of(cell, state)
    to_listed = wp.inverse(cell.listed_edges[0])
    for k in range(schedule.clock[0].batch_length):
        common.deformations[k] = deformation_of(cell, state)
        state = _one_step_on(cell, state)
        must_flip = is_servo_step(state.step) and is_too_tilted(state.edges)
        if must_flip or _outgrows_list(cell, state, to_listed, schedule.clock[0].skin):
            schedule.clock[0].batch_length = k + 1
            schedule.clock[0].stale = 1
            return


@wp.kernel
def sum_up_cell(schedule: Schedule, cell: Cell, summary: wp.array[wp.float64]) -> None:
    """Write the `SUMMARY` numbers, after a measuring pass. With no reading in the frame, the mean is the present."""
    state = cell.state[0]
    moment, _resistance = take_reading(cell.readings, READINGS)
    stress = moment / volume_of(state)
    frame_start = wp.max(state.step - wp.int64(1), wp.int64(0))
    frame_start -= frame_start % wp.int64(schedule.steps_per_frame)
    readings = state.step // wp.int64(SERVO_STEPS) - frame_start // wp.int64(SERVO_STEPS)
    mean = stress
    if readings > wp.int64(0):
        mean = (state.stress_sum - state.frame_sum) / wp.float64(readings)
    for axis in range(3):
        summary[SIZE + axis] = state.edges[axis, axis]
    for index in range(6):
        summary[STRAIN + index] = state.strain[index]
        summary[STRESS + index] = stress[index]
        summary[MEAN_STRESS + index] = mean[index]

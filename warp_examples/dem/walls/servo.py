"""How a servo chooses its speed. A servo needs no tuning, since it measures the contacts that it presses on.

Moving at a speed v raises the force by about v × R before the next choice, where the *resistance* R is the contacts'
stiffness times that interval, plus their impedance, sqrt(mass × stiffness). The servo makes up a fixed share of its
error in this way, so it is stable on any pack, and absorbs the waves that reach it.

On a pack that keeps giving way an error would remain. So the servo adds a *trim* to its target, which is a slow
integral of the error. The trim that builds up while the pack closes would overload the pack, so it is reset the first
time that the force is too high.

The servo also takes no speed whose forecast (`step/servo_forecast.py`) is over that fixed share of its target force.
"""

from typing import TypeAlias

import warp as wp

from warp_examples.core.reduce import lane_max, lanes
from warp_examples.dem.data.accumulators import Total, take_total, units_in
from warp_examples.dem.data.poses import SERVO_STEPS, WallState
from warp_examples.dem.data.wall_loads import IMPEDANCE, PRESS, SERVO_READINGS, STIFFNESS_TIME, Loads
from warp_examples.stepping.clock import Schedule, halted

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_GAIN = 0.4  # the damper of any restitution is under √5 impedances, so with this the loop's gain stays under 1
_TRIM_RADIANS = 100.0  # the trim is learned over this much of a contact's own vibration
_LEARNED_ERROR = 0.1  # of the force; a greater error trims no faster, or each new load would overshoot
_TOO_HIGH = 1.01  # of the force

TRIAL_SPEEDS = 32  # the number of speeds that are forecast
TARGET_UNITS = 2.0**32  # a forecast's fixed-point units in the servo's target force
Forecasts: TypeAlias = wp.array2d[wp.int64]  # by wall and trial speed


@wp.func
def is_choosing(schedule: Schedule, state: WallState) -> bool:
    step = schedule.clock[0].steps_done
    is_due = step % wp.int64(SERVO_STEPS) == wp.int64(0) and state.servo_step != step
    return is_due and state.stage.servo_force > wp.float64(0.0) and not halted(schedule)


@wp.func
def trial_speed(schedule: Schedule, limit: float, dt: float, trial: int) -> float:
    """A trial speed [m/s]. The first is the servo's limit. The others halve, from that or the fastest sound step."""
    if trial == 0:
        return limit
    return wp.min(limit, schedule.longest_move / dt) / (2.0 * float(wp.uint32(1) << wp.uint32(trial - 1)))


@wp.func
def _take_safe_trial(forecasts: Forecasts, wall: int, lane: int) -> int:
    """The first trial from which on every forecast is low enough. All lanes must call this, which clears them."""
    safe = int(0)
    for trial in range(lane, TRIAL_SPEEDS, lanes()):
        if float(forecasts[wall, trial]) > _GAIN * TARGET_UNITS:
            safe = trial + 1
        forecasts[wall, trial] = wp.int64(0)
    return lane_max(safe)


@wp.kernel
def hand_in_readings(
    schedule: Schedule, loads: Loads, states: wp.array[WallState], readings: wp.array2d[Total]
) -> None:
    """Move the readings of each servo that is due to `readings`, for the ranks to add up."""
    row, lane = wp.tid()
    total = Total()
    if is_choosing(schedule, states[row // SERVO_READINGS]):
        total = take_total(loads.servos, row, lane)
    if lane == 0:
        readings[row, 0] = total


@wp.kernel
def choose_speeds(
    schedule: Schedule,
    dt: wp.float64,
    loads: Loads,
    readings: wp.array2d[Total],
    forecasts: Forecasts,
    states: wp.array[WallState],
) -> None:
    """Choose the speed of each servo that is due. One warp works on each wall."""
    wall, lane = wp.tid()
    step = schedule.clock[0].steps_done
    state = states[wall]
    target = state.stage.servo_force
    if not is_choosing(schedule, state):
        return
    first = wall * SERVO_READINGS
    per_resistance = wp.float64(loads.per_resistance)
    force = units_in(take_total(readings, first + PRESS, lane)) / wp.float64(loads.per_newton)
    stiffness_time = units_in(take_total(readings, first + STIFFNESS_TIME, lane)) / per_resistance
    impedance = units_in(take_total(readings, first + IMPEDANCE, lane)) / per_resistance
    safe_trial = _take_safe_trial(forecasts, wall, lane)
    safe_speed = wp.float64(state.stage.servo_limit)
    if safe_trial > 0:
        safe_speed = wp.float64(trial_speed(schedule, float(safe_speed), float(dt), safe_trial))
    if lane != 0:
        return

    state.servo_travel += state.servo_speed * wp.float64(step - state.servo_step) * dt
    state.servo_step = step
    state.servo_speed = safe_speed
    if impedance > wp.float64(0.0):
        if state.servo_has_arrived == 0 and force > wp.float64(_TOO_HIGH) * target:
            state.servo_has_arrived = 1
            state.servo_trim = wp.float64(0.0)
        speed = wp.float64(_GAIN) * (target + state.servo_trim - force) / (stiffness_time + impedance)
        state.servo_speed = wp.clamp(speed, -state.stage.servo_limit, safe_speed)
        error = wp.clamp(target - force, -wp.float64(_LEARNED_ERROR) * target, wp.float64(_LEARNED_ERROR) * target)
        radians = stiffness_time / impedance
        if speed == state.servo_speed or error * speed < wp.float64(0.0):
            state.servo_trim += error * radians / wp.float64(_TRIM_RADIANS)
    elif state.servo_touches == 1:  # The pack has outrun the servo, which aims higher and will arrive again.
        state.servo_trim += wp.float64(_LEARNED_ERROR) * target
        state.servo_has_arrived = 0
    state.servo_touches = wp.where(impedance > wp.float64(0.0), 1, 0)
    states[wall] = state

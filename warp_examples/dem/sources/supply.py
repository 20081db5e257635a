"""What each stock has made and still owes, and when the next exchange is."""

import warp as wp

from warp_examples.stepping.clock import NEVER_IN_KERNELS, Schedule, halted

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_TRAILING_EXCHANGES = 4  # a feed may be this far behind, and two spheres more, before it says so


@wp.struct
class DeviceStock:
    """A `Stock`."""

    first_step: wp.int64
    last_step: wp.int64  # of a feed
    count: wp.int64  # of a fill
    rate: wp.float64  # of a feed [1/step]
    radius: wp.float64  # that its shape is scaled by [m]
    mass: wp.float64  # [kg]
    first_member: int  # of its shape, in `Bodies.members`
    members: int
    largest_radius: float  # of those [m]
    material: int
    type: int
    velocity: wp.vec3  # [m/s]
    seed: int
    # Where a centre may be; see `Region`.
    centre: wp.vec3d
    axes: wp.mat33d
    half_size: wp.vec3d
    is_round: int
    inside: wp.vec3d  # see `Stock`
    extent: wp.vec3  # half the size of a box around all those places [m]
    most_proposals: int  # in one round


@wp.struct
class Traffic:
    stocks: wp.array[DeviceStock]
    made: wp.array[wp.int64]  # by stock
    behind: wp.array[wp.int32]  # by stock: whether it has ever failed to keep up
    fell_behind: wp.array[wp.int32]  # a flag for the host
    next_id: wp.array[wp.int32]
    next_label: wp.array[wp.int64]
    next_exchange: wp.array[wp.int64]  # its step
    is_due: wp.array[wp.int32]
    interval: int  # the most steps between two exchanges
    has_sinks: int


@wp.func
def asked_of(supply: DeviceStock, step: wp.int64) -> wp.int64:
    """How many it should have made by this step."""
    if step < supply.first_step:
        return wp.int64(0)
    fed = supply.rate * wp.float64(wp.min(step, supply.last_step) - supply.first_step)
    return supply.count + wp.int64(wp.min(fed + wp.float64(0.5), wp.float64(1.0e18)))


@wp.func
def owed_by(traffic: Traffic, stock: int, step: wp.int64) -> wp.int64:
    """How many it may make now. A fill goes on until it is done, and a feed stops at its end."""
    supply = traffic.stocks[stock]
    if step > supply.last_step:
        return wp.int64(0)
    return asked_of(supply, step) - traffic.made[stock]


@wp.kernel
def check_due(schedule: Schedule, traffic: Traffic) -> None:
    is_due = traffic.next_exchange[0] == schedule.clock[0].steps_done and not halted(schedule)
    traffic.is_due[0] = wp.where(is_due, 1, 0)


@wp.kernel
def note_shortfalls(schedule: Schedule, traffic: Traffic) -> None:
    stock = wp.tid()
    step = schedule.clock[0].steps_done
    supply = traffic.stocks[stock]
    allowed = wp.int64(0)
    if supply.rate > wp.float64(0.0):
        allowed = wp.int64(2)
        if step < supply.last_step:
            trailing = wp.int64(_TRAILING_EXCHANGES * traffic.interval)
            allowed += asked_of(supply, step) - asked_of(supply, wp.max(step - trailing, supply.first_step))
    if owed_by(traffic, stock, step) > allowed and traffic.behind[stock] == 0:
        traffic.behind[stock] = 1
        traffic.fell_behind[0] = 1


@wp.kernel
def plan_exchange(schedule: Schedule, traffic: Traffic) -> None:
    """Exchanges end each frame, and split a long one evenly. They stop while there is nothing for them to do."""
    step = schedule.clock[0].steps_done
    is_busy = traffic.has_sinks == 1
    due = wp.int64(NEVER_IN_KERNELS)
    for stock in range(traffic.stocks.shape[0]):
        supply = traffic.stocks[stock]
        if step < supply.first_step:
            due = wp.min(due, supply.first_step)
        elif step < supply.last_step and (supply.rate > wp.float64(0.0) or traffic.made[stock] < supply.count):
            due = wp.min(due, supply.last_step)
            is_busy = True
    if is_busy:
        frame = wp.int64(schedule.steps_per_frame)
        interval = wp.int64(traffic.interval)
        into_frame = step % frame
        due = wp.min(due, step - into_frame + wp.min((into_frame // interval + wp.int64(1)) * interval, frame))
    traffic.next_exchange[0] = due
    schedule.clock[0].next_stop = wp.min(schedule.clock[0].next_stop, due)


@wp.kernel
def sum_up_stocks(schedule: Schedule, traffic: Traffic, summary: wp.array[wp.float64]) -> None:
    """For each stock, how many it has made; and then how many it lacked at the last exchange."""
    stock = wp.tid()
    step = schedule.clock[0].steps_done
    into_frame = step % wp.int64(schedule.steps_per_frame)
    last_exchange = step - into_frame % wp.int64(traffic.interval)
    lacking = wp.max(asked_of(traffic.stocks[stock], last_exchange) - traffic.made[stock], wp.int64(0))
    summary[stock] = wp.float64(traffic.made[stock])
    summary[traffic.made.shape[0] + stock] = wp.float64(lacking)

"""The arguments of Newton's present call, on the device. They change in each step, and the graph of a step does not."""

import newton
import warp as wp

wp.set_module_options({"enable_backward": False})


@wp.struct
class Call:
    particle_q: wp.array[wp.vec3]
    particle_qd: wp.array[wp.vec3]
    particle_f: wp.array[wp.vec3]  # empty in a reset
    body_q: wp.array[wp.transform]
    body_qd: wp.array[wp.spatial_vector]
    next_q: wp.array[wp.vec3]
    next_qd: wp.array[wp.vec3]
    dt: wp.float64  # [s]
    coupled_dt: wp.float64  # of the coupled step that this is a substep of [s]
    is_first: int  # whether it is the first such substep
    world_mask: wp.array[wp.bool]  # of a reset; empty for all worlds
    with_particles: int  # whether a reset takes the particles anew


def call_between(state: newton.State, following: newton.State) -> Call:
    call = Call()
    call.particle_q, call.particle_qd = state.particle_q, state.particle_qd
    call.body_q, call.body_qd = state.body_q, state.body_qd
    call.next_q, call.next_qd = following.particle_q, following.particle_qd
    return call


@wp.kernel
def post(call: Call, calls: wp.array[Call]) -> None:
    calls[0] = call

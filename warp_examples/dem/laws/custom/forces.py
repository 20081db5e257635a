"""Forces that act on each particle by itself, such as drag."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import warp as wp

from warp_examples.core.descriptions import Description
from warp_examples.core.structs import EmptyStruct
from warp_examples.dem.laws.custom.functions import UserFunction, distinct_struct, field_kinds, read_function
from warp_examples.dem.laws.law import Grain

_FORM = "a dem.Particle, and nothing after it. One @wp.struct of parameters may come before it"


@wp.struct
class Particle:
    """What a body force acts on. A clump is one particle, with the radius of a sphere of its volume."""

    position: wp.vec3  # [m]
    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]
    radius: float  # [m]
    mass: float  # [kg]
    time: float  # since the original start [s]
    id: int  # as in a snapshot; a clump has that of its first sphere
    material: int  # its place in the scene's materials; a particle that has none gets the number after the last
    temperature: float  # [K]
    values: wp.vec3  # the scene's `values`, in their order
    solid_fraction: float  # of the space within about two diameters


@wp.func
def particle_at(position: wp.vec3, grain: Grain, time: float, solid_fraction: float) -> Particle:
    particle = Particle()
    particle.position = position
    particle.velocity = grain.velocity
    particle.spin = grain.spin
    particle.radius = grain.radius
    particle.mass = 1.0 / grain.inverse_mass
    particle.time = time
    particle.id = grain.traits.id
    particle.material = grain.traits.material
    particle.temperature = grain.traits.temperature
    particle.values = grain.traits.values
    particle.solid_fraction = solid_fraction
    return particle


@dataclass(eq=False)
class UserCall(Description):
    """A user's function, and the values of its parameters."""

    written: UserFunction
    values: dict[str, Any]

    def _check_together(self) -> None:
        self.values = self.written.checked_values(self.values)
        self.written.filled(self.values)  # Warp checks the types of the values that are not plain.

    @property
    def plain_values(self) -> dict[str, Any]:
        """The values that a saved state can hold: numbers, switches and vectors, but no arrays."""
        return {name: self.values[name] for name, kind in field_kinds(self.written.parameters).items() if kind}


class BodyForce(UserCall):
    """The result of `body_force`."""


@dataclass(frozen=True)
class DeviceForces:
    total: wp.Function
    """`total(parameters, particle)` returns the sum of the forces [N], and that of the torques [N m]."""
    parameters_type: Any
    inflows: wp.Function | None = None
    """`inflows(parameters, particle)` returns the flows from its surroundings. See `exchanges.py`."""


@wp.func
def _no_force(parameters: EmptyStruct, particle: Particle) -> tuple[wp.vec3, wp.vec3]:
    return wp.vec3(), wp.vec3()


NO_FORCES = DeviceForces(_no_force, EmptyStruct)


@functools.cache
def chained_type(Own: Any, Earlier: Any) -> Any:
    """Return a struct of one function's parameters, and those of all the functions before it."""

    @distinct_struct
    class Parameters:
        own: Own
        earlier: Earlier

    return Parameters


def _new_sum(earlier: DeviceForces, force: UserFunction) -> DeviceForces:
    written, earlier_total = force.function, earlier.total
    Parameters: Any = chained_type(force.parameters, earlier.parameters_type)
    has_parameters, has_torque = force.parameters is not EmptyStruct, force.returns_two

    @wp.func
    def total(parameters: Parameters, particle: Particle) -> tuple[wp.vec3, wp.vec3]:
        earlier_force, earlier_torque = earlier_total(parameters.earlier, particle)
        if wp.static(has_parameters and has_torque):
            own_force, own_torque = written(parameters.own, particle)
        elif wp.static(has_torque):
            own_force, own_torque = written(particle)
        elif wp.static(has_parameters):
            own_force = written(parameters.own, particle)
            own_torque = wp.vec3()
        else:
            own_force = written(particle)
            own_torque = wp.vec3()
        return earlier_force + own_force, earlier_torque + own_torque

    return DeviceForces(total, Parameters)


_sum = functools.cache(_new_sum)


def device_forces(forces: Sequence[BodyForce]) -> DeviceForces:
    return functools.reduce(_sum, [force.written for force in forces], NO_FORCES)


def chained_parameters(calls: Sequence[UserCall], device: wp.Device) -> Any:
    """Return the filled struct that the sum of these functions takes."""
    kind, parameters = EmptyStruct, EmptyStruct()
    for call in calls:
        for name, value in call.values.items():
            if isinstance(value, wp.array) and value.device != device:
                raise call.written.mistake(f"has its array {name} on {value.device}, and the solver is on {device}")
        kind, earlier = chained_type(call.written.parameters, kind), parameters
        parameters = kind()
        parameters.own, parameters.earlier = call.written.filled(call.values), earlier
    return parameters


def body_force(function: wp.Function, /, **values: Any) -> BodyForce:
    """A force from a `wp.func`, for a `Scene`'s `forces`.

        @wp.func
        def drag(air: Air, particle: dem.Particle) -> wp.vec3: ...

        dem.body_force(drag, viscosity=1.8e-5)

    Args:
        function: It takes a struct of parameters, which it may leave out, and a `Particle`. It returns a force [N],
            or a force and a torque [N m].
        values: One for each parameter. These may be Warp arrays on the solver's device, which every step reads anew.
    """
    written = read_function(function, Particle, _FORM)
    if written.history is not EmptyStruct:
        raise written.mistake(f"must take {_FORM}")
    alone = _new_sum(NO_FORCES, written)
    total = alone.total
    Parameters: Any = alone.parameters_type

    @wp.kernel(name="probe_force", module="unique", enable_backward=False)
    def probe(parameters: Parameters, particle: Particle) -> None:
        total(parameters, particle)

    must_return = "a force as a wp.vec3, and may return a torque after it"
    return BodyForce(written.compiled_in(probe, must_return, Particle), values)

"""Exchanges: functions that say how heat and a user's own values flow through contacts, or in from the surroundings."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import warp as wp

from warp_examples.core.structs import EmptyStruct
from warp_examples.dem.laws.custom.forces import DeviceForces, Particle, UserCall, chained_parameters, chained_type
from warp_examples.dem.laws.custom.functions import UserFunction, read_function
from warp_examples.dem.laws.law import Contact, Flows, Response

_FORM = (
    "a dem.Contact, which a dem.Response may follow, or else a dem.Particle. "
    "One @wp.struct of parameters may come before it"
)


class Exchange(UserCall):
    @property
    def subject(self) -> Any:
        """The struct that the function takes: `Contact` or `Particle`."""
        return _subject_of(self.written.function)


@dataclass(frozen=True)
class DeviceExchanges:
    total: wp.Function
    """`total(parameters, subject, response)` returns the sum of the flows: the heat, and then the three values."""
    parameters_type: Any


def _subject_of(function: Any) -> Any:
    return Particle if Particle in getattr(function, "input_types", {}).values() else Contact


@wp.func
def flows_as_vector(flows: Flows) -> wp.vec4:
    return wp.vec4(flows.heat, flows.values[0], flows.values[1], flows.values[2])


@functools.cache
def _no_exchanges(Subject: Any) -> DeviceExchanges:
    @wp.func
    def total(parameters: EmptyStruct, subject: Subject, response: Response) -> wp.vec4:
        return wp.vec4()

    return DeviceExchanges(total, EmptyStruct)


def _new_sum(earlier: DeviceExchanges, exchange: UserFunction) -> DeviceExchanges:
    written, earlier_total = exchange.function, earlier.total
    Subject: Any = _subject_of(written)
    Parameters: Any = chained_type(exchange.parameters, earlier.parameters_type)
    has_parameters, has_response = exchange.parameters is not EmptyStruct, exchange.history is Response

    @wp.func
    def total(parameters: Parameters, subject: Subject, response: Response) -> wp.vec4:
        if wp.static(has_parameters and has_response):
            flows = written(parameters.own, subject, response)
        elif wp.static(has_response):
            flows = written(subject, response)
        elif wp.static(has_parameters):
            flows = written(parameters.own, subject)
        else:
            flows = written(subject)
        return earlier_total(parameters.earlier, subject, response) + flows_as_vector(flows)

    return DeviceExchanges(total, Parameters)


_sum = functools.cache(_new_sum)


def device_exchanges(exchanges: Sequence[Exchange], subject: Any) -> DeviceExchanges:
    """Return the sum of those exchanges that take this `subject`."""
    chosen = [exchange.written for exchange in exchanges if exchange.subject is subject]
    return functools.reduce(_sum, chosen, _no_exchanges(subject))


def exchange_parameters(exchanges: Sequence[Exchange], subject: Any, device: wp.Device) -> Any:
    """Return the filled struct that the `total` of `device_exchanges` takes."""
    return chained_parameters([exchange for exchange in exchanges if exchange.subject is subject], device)


@functools.cache
def with_inflows(forces: DeviceForces, exchanges: DeviceExchanges) -> DeviceForces:
    """Return the forces with the exchanges that take a `Particle`. The new parameters chain those of both."""
    forces_total, exchanges_total = forces.total, exchanges.total
    Parameters: Any = chained_type(exchanges.parameters_type, forces.parameters_type)

    @wp.func
    def total(parameters: Parameters, particle: Particle) -> tuple[wp.vec3, wp.vec3]:
        force, torque = forces_total(parameters.earlier, particle)
        return force, torque

    @wp.func
    def inflows(parameters: Parameters, particle: Particle) -> wp.vec4:
        return exchanges_total(parameters.own, particle, Response())

    return DeviceForces(total, Parameters, inflows)


def exchange(function: wp.Function, /, **values: Any) -> Exchange:
    """An exchange from a `wp.func`, for a `Scene`'s `exchanges`.

        @wp.func
        def wicking(wick: Wick, contact: dem.Contact) -> dem.Flows: ...

        dem.exchange(wicking, rate=2.0)

    Args:
        function: It takes a struct of parameters, which it may leave out, and then either a `Contact` or a `Particle`.
            The law's `Response` may follow a contact. It returns the `Flows` into the particle, or those from the
            contact's second body into its first.
        values: One for each parameter, as for `body_force`.
    """
    Subject: Any = _subject_of(function)
    written = read_function(function, Subject, _FORM)
    if written.history is not EmptyStruct and (written.history is not Response or Subject is Particle):
        raise written.mistake(f"must take {_FORM}")
    alone = _new_sum(_no_exchanges(Subject), written)
    total = alone.total
    Parameters: Any = alone.parameters_type

    @wp.kernel(name="probe_exchange", module="unique", enable_backward=False)
    def probe(parameters: Parameters, subject: Subject) -> None:
        total(parameters, subject, Response())

    return Exchange(written.compiled_in(probe, "a dem.Flows", Particle), values)

"""Heat that is conducted through a contact, and the `DeviceLaw` that has this and the user's exchanges.

Conduction is an exchange like a user's, except that its parameters differ from one pair of materials to another. So
they are kept beside the contact law's constants.
"""

import functools
from dataclasses import replace
from typing import Any

import warp as wp

from warp_examples.dem.laws.custom.exchanges import DeviceExchanges, flows_as_vector
from warp_examples.dem.laws.custom.functions import distinct_struct
from warp_examples.dem.laws.law import Contact, DeviceLaw, Flows, Response, springs_type


@wp.struct
class Conduction:
    conductivity: float  # 4 k₁ k₂ / (k₁ + k₂), or 0 for an insulated wall [W/(m K)]
    narrowing: float  # the radius of contact under the true moduli, over that under the law's, at the same force
    wall_temperature: float  # [K]


@wp.func
def with_wall_temperature(conduction: Conduction, contact: Contact) -> Contact:
    """Give the second body its temperature, if that is a wall. An insulated one has the particle's."""
    at_wall = wp.where(conduction.wall_temperature > 0.0, conduction.wall_temperature, contact.first.temperature)
    contact.second.temperature = wp.where(contact.wall >= 0, at_wall, contact.second.temperature)
    return contact


@wp.func
def conduct(conduction: Conduction, contact: Contact, response: Response) -> Flows:
    """Batchelor and O'Brien's flow through a circle of radius a between two large bodies: 4 a k₁k₂/(k₁ + k₂) ΔT."""
    touching = wp.max(wp.sqrt(wp.max(contact.overlap, 0.0) * contact.radius), response.patch)
    patch = wp.where(response.is_bond, response.patch, conduction.narrowing * touching)
    flows = Flows()
    flows.heat = conduction.conductivity * patch * (contact.second.temperature - contact.first.temperature)
    return flows


@functools.cache
def _constants_type(Own: Any, Users: Any) -> Any:
    @distinct_struct
    class Constants:
        own: Own
        conduction: Conduction
        users: Users

    return Constants


@functools.cache
def with_flows(law: DeviceLaw, users: DeviceExchanges, conducts: bool, value_count: int) -> DeviceLaw:
    """Return the law with an `exchange`. Its constants hold the law's `own`, the `conduction`, and the `users`'."""
    respond_alone, users_total = law.respond, users.total
    Constants: Any = _constants_type(law.constants_type, users.parameters_type)
    Springs: Any = springs_type(len(law.springs))

    @wp.func
    def respond(constants: Constants, contact: Contact, springs: Springs) -> tuple[Response, Springs]:
        response, after = respond_alone(constants.own, with_wall_temperature(constants.conduction, contact), springs)
        return response, after

    @wp.func
    def exchange(constants: Constants, contact: Contact, response: Response) -> wp.vec4:
        seen = with_wall_temperature(constants.conduction, contact)
        flows = users_total(constants.users, seen, response)
        if wp.static(conducts):
            flows += flows_as_vector(conduct(constants.conduction, seen, response))
        return flows

    flowing = (conducts, *(index < value_count for index in range(3)))
    return replace(law, respond=respond, constants_type=Constants, exchange=exchange, flowing=flowing, has_traits=True)

"""The linear law with history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import warp as wp

from warp_examples.core.checks import NotNegative
from warp_examples.dem.laws.friction import (
    BaseResponse,
    Coefficient,
    RollAndTwistKeys,
    Rolling,
    Stiffness,
    coulomb,
    frictional_law,
    stored_energy,
)
from warp_examples.dem.laws.law import Contact, DeviceLaw, Impact, Law, TimeSteps, contact_time, step_for_damper


@wp.struct
class HookeConstants:
    normal_stiffness: float  # [N/m]
    tangential_stiffness: float  # [N/m]
    normal_damping: float  # [1/s]
    tangential_damping: float  # [1/s]
    friction: float
    rolling: Rolling
    twisting_friction: float


@wp.func
def hooke(constants: HookeConstants, contact: Contact, spring: wp.vec3) -> BaseResponse:
    """Fn = kn δ − m* γn vn, and Ft = −kt s − m* γt vt."""
    normal_speed = wp.dot(contact.velocity, contact.normal)
    slip = contact.velocity - normal_speed * contact.normal
    elastic = constants.normal_stiffness * contact.overlap
    normal = elastic - contact.mass * constants.normal_damping * normal_speed
    stretched = spring + slip * contact.dt
    stretched -= wp.dot(stretched, contact.normal) * contact.normal
    stiffness = constants.tangential_stiffness
    damper = contact.mass * constants.tangential_damping
    limit = constants.friction * wp.abs(normal)
    tangential, kept = coulomb(limit, stiffness, stretched, damper * slip)

    result = BaseResponse()
    result.response.normal = normal
    result.response.tangential = tangential
    result.response.energy = 0.5 * elastic * contact.overlap + stored_energy(limit, stiffness, kept)
    result.spring = kept
    result.load = wp.abs(normal)
    result.patch = wp.sqrt(contact.overlap * contact.radius)
    result.normal_stiffness = constants.normal_stiffness
    result.tangential_stiffness = stiffness
    result.tangential_damper = damper
    return result


@dataclass(unsafe_hash=True)
class Hooke(RollAndTwistKeys, Law):
    """Linear springs and dampers: Fn = kn δ − m* γn vn and Ft = −kt s − m* γt vt, capped at μ |Fn|.

    It matches LAMMPS's `gran/hooke/history`.

        Hooke(kn=2e5, kt=5.7e4, gamma_n=50.0, gamma_t=0.0, friction=0.5)
    """

    name: ClassVar[str] = "hooke"
    stiffness_key: ClassVar[str] = "kn"
    kn: Stiffness
    """[N/m]"""
    kt: NotNegative
    """[N/m]"""
    gamma_n: NotNegative
    """[1/s]"""
    gamma_t: NotNegative
    """[1/s]"""
    friction: NotNegative
    rolling_friction: Coefficient = 0.0
    rolling_stiffness: Stiffness | None = None
    """[N/m]"""
    rolling_damping: Coefficient | None = None
    """[N s/m]"""
    twisting: bool = False

    def on_device(self, others: Sequence[Self] = ()) -> DeviceLaw:
        return frictional_law(hooke, HookeConstants, *self.rolls_and_twists(others), is_hertzian=False)

    def constants(self, rigid: bool = False, other: Self | None = None) -> HookeConstants:
        """The values describe a contact and not a body, so nothing is mixed, and a rigid wall changes nothing."""
        pair, constants = other or self, HookeConstants()
        constants.normal_stiffness, constants.tangential_stiffness = pair.kn, pair.kt
        constants.normal_damping, constants.tangential_damping = pair.gamma_n, pair.gamma_t
        pair.set_friction(constants)
        return constants

    def time_steps(self, impact: Impact) -> TimeSteps:
        """Return 1/30 and 1/5 of the contact time. The default step is shorter if the restitution needs it."""
        pair, mass = impact.values, impact.mass
        damped = 2.5 / max(pair.gamma_n, 3.5 * pair.gamma_t, 1e-30)
        shortest = min(contact_time(mass, max(pair.kn, 3.5 * pair.kt)), damped, pair.rolling_time(mass))
        # Against a wall or a frozen particle the effective mass is the whole mass, which gives the most damping.
        return TimeSteps(min(shortest / 30, step_for_damper(mass, pair.kn, mass * pair.gamma_n)), shortest / 5)

    def full_force(self, radius: np.ndarray, mass: np.ndarray, other: Self | None = None) -> np.ndarray:
        pair = other or self
        elastic = (1 + min(pair.friction, 10.0)) * pair.kn
        return np.asarray((elastic + mass * pair.gamma_n**2) * radius)

"""The law of Warp's own DEM example."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import warp as wp

from warp_examples.core.checks import NotNegative, Number
from warp_examples.dem.laws.law import Contact, DeviceLaw, Impact, Law, Response, TimeSteps, contact_time, springs_type

NoSprings: Any = springs_type(0)


@wp.struct
class CohesiveConstants:
    normal_stiffness: float  # [N/m]
    normal_damping: float  # [N s/m]
    tangential_damping: float  # [N s/m]
    friction: float


@wp.func
def cohesive(constants: CohesiveConstants, contact: Contact, springs: NoSprings) -> tuple[Response, NoSprings]:
    """Fn = k δ − c min(vn, 0), which pulls across a small gap, and viscous friction capped at μ |Fn|."""
    normal_speed = wp.dot(contact.velocity, contact.normal)
    slip = contact.velocity - normal_speed * contact.normal
    elastic = constants.normal_stiffness * contact.overlap
    response = Response()
    response.normal = elastic - constants.normal_damping * wp.min(normal_speed, 0.0)
    drag = constants.tangential_damping
    limit = constants.friction * wp.abs(response.normal)
    if drag * drag * wp.length_sq(slip) > limit * limit:
        drag = limit / wp.length(slip)
    response.tangential = -drag * slip
    response.energy = 0.5 * elastic * contact.overlap
    return response, springs


_ON_DEVICE = DeviceLaw(cohesive, CohesiveConstants, springs=(), spins=False)


@dataclass(unsafe_hash=True)
class Cohesive(Law):
    """A spring that also pulls across a small gap, with no spin or history: the law of Warp's own example.

    Fn = k δ − c min(vn, 0) while δ ≥ −reach, and Ft = min(drag |vt|, μ |Fn|) against the sliding.
    Walls act on particle centres.
    """

    name: ClassVar[str] = "cohesive"
    spins: ClassVar[bool] = False
    force_resolution: ClassVar[float] = 2**-28  # less than the force of one quantum of position
    overlap_limit: ClassVar[float] = 1.0
    rolling_friction: ClassVar[float] = 0.0
    stiffness: Annotated[float, Number(high=1e18, above=True)] = 8000.0
    """[N/m]"""
    damping: NotNegative = 2.0
    """[N s/m]"""
    drag: NotNegative = 1.0
    """[N s/m]"""
    friction: NotNegative = 1e5
    reach: NotNegative = 0.0075
    """[m]"""

    def on_device(self, others: Sequence[Self] = ()) -> DeviceLaw:
        return _ON_DEVICE

    def constants(self, rigid: bool = False, other: Self | None = None) -> CohesiveConstants:
        pair, constants = other or self, CohesiveConstants()
        constants.normal_stiffness, constants.normal_damping = pair.stiffness, pair.damping
        constants.tangential_damping, constants.friction = pair.drag, pair.friction
        return constants

    def time_steps(self, impact: Impact) -> TimeSteps:
        """Return 1/12 and 1/5 of the contact time, or of the damper's time scale if that is shorter."""
        pair = impact.values
        damped = 2.5 * impact.share * impact.mass / pair.damping if pair.damping else math.inf
        shortest = min(contact_time(impact.mass, pair.stiffness), damped)
        return TimeSteps(shortest / 12, shortest / 5)

    def full_force(self, radius: np.ndarray, mass: np.ndarray, other: Self | None = None) -> np.ndarray:
        pair = other or self
        return np.asarray((pair.stiffness + pair.damping**2 / mass) * radius)

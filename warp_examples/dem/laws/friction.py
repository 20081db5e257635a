"""What the frictional laws share: a spring that slips, and resistance to rolling and to twisting."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

import warp as wp

from warp_examples.core.checks import Number
from warp_examples.dem.laws.law import Contact, DeviceLaw, Response, Spring, springs_type

SLIDING = Spring("contact_spring", sign_if_swapped=-1.0)
ROLLING = Spring("contact_rolling_spring", sign_if_swapped=1.0)
TWISTING = Spring("contact_twisting_spring", sign_if_swapped=1.0)  # only its first number is used
_NO_STIFFNESS = 1.0e-18  # [N/m]
_LONGEST_ROLLING_SPRING = 10.0  # radii, unless the contact has really rolled that far


@wp.struct
class BaseResponse:
    """A frictional law's result for a contact, before any resistance to rolling or twisting."""

    response: Response
    spring: wp.vec3  # [m]
    load: float  # the normal load that each limit of friction is proportional to [N]
    patch: float  # the radius of the circle of contact [m]
    normal_stiffness: float  # without adhesion, the elastic force over the overlap [N/m]
    tangential_stiffness: float  # [N/m]
    tangential_damper: float  # [N s/m]


@wp.struct
class Rolling:
    """Rolling resistance. The stiffness and the damping are each fixed or a ratio, and the unused field is 0."""

    friction: float
    stiffness: float  # [N/m]
    stiffness_ratio: float  # to the contact's normal stiffness
    damping: float  # [N s/m]
    damping_ratio: float  # to sqrt(mass × stiffness)


@wp.func
def turned_into_plane(spring: wp.vec3, normal: wp.vec3) -> wp.vec3:
    """Return the spring turned into the contact's present tangent plane, with its length kept."""
    turned = spring - wp.dot(spring, normal) * normal
    if wp.length_sq(turned) > 0.0:
        turned *= wp.sqrt(wp.length_sq(spring) / wp.length_sq(turned))
    return turned


@wp.func
def coulomb(limit: float, stiffness: float, spring: wp.vec3, damping: wp.vec3) -> tuple[wp.vec3, wp.vec3]:
    """Return the force −stiffness × spring − damping, capped at `limit` [N], and the spring that gives it."""
    force = -stiffness * spring - damping
    if wp.length_sq(force) > limit * limit:
        # As in LAMMPS, a contact that slips in a run's first step has no friction yet.
        force *= wp.where(wp.length_sq(spring) > 0.0, limit / wp.length(force), 0.0)
        return force, (force + damping) * wp.where(stiffness > _NO_STIFFNESS, -1.0 / stiffness, 0.0)
    return force, spring


@wp.func
def stored_energy(limit: float, stiffness: float, spring: wp.vec3) -> float:
    """Return the spring's energy [J]. Only the part up to the friction `limit` [N] counts, since the rest is lost."""
    return 0.5 * wp.min(stiffness * wp.length_sq(spring), limit * limit / wp.max(stiffness, _NO_STIFFNESS))


@wp.func
def resist_rolling(rolling: Rolling, contact: Contact, base: BaseResponse, spring: wp.vec3) -> tuple[Response, wp.vec3]:
    """Add a couple R* n × Fr, where Fr = −kr q − cr vr is capped at μr |Fn|. This is LAMMPS's `rolling sds`."""
    response = base.response
    velocity = contact.radius * wp.cross(contact.spin, contact.normal)
    stiffness = rolling.stiffness + rolling.stiffness_ratio * base.normal_stiffness
    damper = rolling.damping + rolling.damping_ratio * wp.sqrt(contact.mass * stiffness)
    stretched = turned_into_plane(spring, contact.normal) + velocity * contact.dt
    limit = rolling.friction * base.load
    force, kept = coulomb(limit, stiffness, stretched, damper * velocity)
    # Slipping would wind a very soft spring up without end.
    longest = _LONGEST_ROLLING_SPRING * contact.radius
    longest_squared = wp.max(wp.length_sq(stretched), longest * longest)
    if wp.length_sq(kept) > longest_squared:
        kept = -wp.sqrt(longest_squared) * wp.normalize(force + damper * velocity)
    # On a wall this couple has the same arm as friction, so that a sphere starts to roll at a slope of exactly μr.
    arm = contact.radius - wp.where(contact.second_radius == 0.0, response.inset, 0.0)
    response.couple = arm * wp.cross(contact.normal, force)
    response.energy += stored_energy(limit, stiffness, kept)
    return response, kept


@wp.func
def resist_twisting(friction: float, contact: Contact, base: BaseResponse, spring: wp.vec3) -> tuple[Response, wp.vec3]:
    """Add Marshall's couple about the normal: −(Kt φ + Ct Ω) a²/2, capped at (2/3) a μ |Fn|."""
    response = base.response
    rate = wp.vec3(wp.dot(contact.spin, contact.normal), 0.0, 0.0)
    stiffness = base.tangential_stiffness
    # The couple is worked out as a force at the patch's radius of gyration, where it acts like any sliding spring.
    arm = wp.sqrt(0.5) * base.patch
    if arm == 0.0:
        return response, spring
    limit = (2.0 / 3.0) * wp.sqrt(2.0) * friction * base.load
    stretched = arm * (spring + rate * contact.dt)
    force, kept = coulomb(limit, stiffness, stretched, base.tangential_damper * arm * rate)
    response.couple += arm * force.x * contact.normal
    response.energy += stored_energy(limit, stiffness, kept)
    return response, kept / arm


@functools.cache
def frictional_law(
    base_law: wp.Function,
    constants_type: Any,
    rolls: bool,
    twists: bool,
    is_hertzian: bool,
    acts_across_gaps: bool = False,
) -> DeviceLaw:
    """Build a whole law from `base_law(constants, contact, spring) -> BaseResponse`.

    The constants must have the fields `rolling` and `twisting_friction`.
    """
    history = (SLIDING,) + (ROLLING,) * rolls + (TWISTING,) * twists
    Springs: Any = springs_type(len(history))
    last = len(history) - 1

    @wp.func
    def respond(constants: constants_type, contact: Contact, springs: Springs) -> tuple[Response, Springs]:
        base = base_law(constants, contact, springs[0])
        response = base.response
        after = Springs()
        after[0] = base.spring
        if wp.static(rolls):
            response, rolled = resist_rolling(constants.rolling, contact, base, springs[1])
            after[1] = rolled
        if wp.static(twists):
            base.response = response
            response, twisted = resist_twisting(constants.twisting_friction, contact, base, springs[last])
            after[last] = twisted
        if wp.static(acts_across_gaps):
            if contact.dt == 0.0:  # Before the first step such a contact gets a history, but its springs stay slack.
                after = springs
        return response, after

    traits: dict[str, Any] = {
        "acts_across_gaps": acts_across_gaps,
        "is_hertzian": is_hertzian,
        "has_linear_dampers": True,
    }
    return DeviceLaw(respond, constants_type, history, spins=True, **traits)


Coefficient = Annotated[float, Number(high=1e18)]
Stiffness = Annotated[float, Number(high=1e18, above=True)]


class RollAndTwistKeys:
    """The keys for rolling and twisting, which each frictional law declares as fields."""

    friction: float
    twisting: bool
    rolling_friction: float
    rolling_stiffness: float | None
    rolling_damping: float | None

    def rolls_and_twists(self, others: Sequence[Self]) -> tuple[bool, bool]:
        """Return whether this law or any of the others resists rolling, and whether any resists twisting."""
        laws = (self, *others)
        return any(law.rolling_friction > 0 for law in laws), any(law.twisting for law in laws)

    def set_friction(self, constants: Any) -> None:
        """Fill in sliding, twisting and rolling. By default kr = min(2.25 μr², 1/2) Kn, at 30% of critical damping."""
        rolling = Rolling()
        rolling.friction = self.rolling_friction
        if self.rolling_stiffness is None:
            rolling.stiffness_ratio = min(2.25 * self.rolling_friction**2, 0.5)
        else:
            rolling.stiffness = self.rolling_stiffness
        if self.rolling_damping is None:
            rolling.damping_ratio = 0.3 * 2 * math.sqrt(1.4)  # a rolling sphere moves as 1.4 times its mass
        else:
            rolling.damping = self.rolling_damping
        constants.friction, constants.rolling = self.friction, rolling
        constants.twisting_friction = self.friction if self.twisting else 0.0

    def rolling_time(self, mass: float) -> float:
        """Return the shorter of a given rolling spring's half period and a given rolling damper's time scale [s]."""
        if not self.rolling_friction:
            return math.inf
        inertia = 0.4 * mass
        springy = math.pi * math.sqrt(inertia / self.rolling_stiffness) if self.rolling_stiffness else math.inf
        return min(springy, 2.5 * inertia / self.rolling_damping if self.rolling_damping else math.inf)

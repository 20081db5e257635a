"""The Hertz–Mindlin law, dry or with JKR adhesion.

Two spheres meet in a circle of radius a, the *patch*. JKR is simplest in s = sqrt(a) and in the *stickiness*
c = sqrt(4 π γ / E*):    δ = s⁴/R* − c s    and    F = E* (4 s⁶ / (3 R*) − 2 c s³)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
import warp as wp

from warp_examples.core.checks import NotNegative, Number
from warp_examples.dem.laws.friction import (
    BaseResponse,
    Coefficient,
    RollAndTwistKeys,
    Rolling,
    Stiffness,
    coulomb,
    frictional_law,
    stored_energy,
    turned_into_plane,
)
from warp_examples.dem.laws.law import DEEPEST_IMPACT, LEAST_RESTITUTION, Contact, DeviceLaw, Impact, Law, TimeSteps

# The pull is greatest where s³ = (3/4) c R*. The gap there is this share of (c R*)^(4/3) / R*.
_NECK_SHARE = 0.25 * 0.75 ** (1 / 3)
_NEWTON_STEPS = 3  # from the first guess, these reach the precision of float32 at any overlap
_FASTEST_IMPACT = 100.0  # [m/s]; a stiff material would need more to reach `DEEPEST_IMPACT`


@wp.struct
class HertzConstants:
    normal_modulus: float  # (4/3) E* [Pa]
    tangential_modulus: float  # 8 G* [Pa]
    normal_damping: float  # α
    friction: float
    rolling: Rolling
    twisting_friction: float
    stickiness: float  # sqrt(4 π γ / E*) [sqrt(m)]


@wp.struct
class Patch:
    radius: float  # [m]
    force: float  # elastic, and positive if it repels [N]
    energy: float  # elastic, less that of the surfaces that have joined [J]
    pull_off: float  # the greatest pull that the contact can bear [N]


@wp.func
def dry_patch(stiffness: float, contact: Contact) -> Patch:
    """Return Hertz's patch. `stiffness` is (4/3) E* [Pa]."""
    patch = Patch()
    patch.radius = wp.sqrt(contact.overlap * contact.radius)
    patch.force = stiffness * patch.radius * contact.overlap
    patch.energy = 0.4 * patch.force * contact.overlap
    return patch


@wp.func
def longest_neck(stickiness: float, radius: float) -> float:
    """Return the gap at which a stretched contact lets go [m]."""
    return _NECK_SHARE * stickiness * wp.cbrt(stickiness * radius)


@wp.func
def sticky_patch(stiffness: float, stickiness: float, contact: Contact) -> Patch:
    """Return JKR's patch. The overlap must be over −`longest_neck`."""
    # Solve s⁴ − c R* s = δ R*, starting from the s that a contact has at no overlap.
    linear = stickiness * contact.radius
    constant = contact.overlap * contact.radius
    root = wp.sqrt(wp.sqrt(constant + linear * wp.cbrt(linear)))
    for _step in range(_NEWTON_STEPS):
        cube = root * root * root
        root = (3.0 * cube * root + constant) / (4.0 * cube - linear)

    patch = Patch()
    patch.radius = root * root
    depth = patch.radius * patch.radius / contact.radius  # the overlap of a dry patch of this radius [m]
    neck = stickiness * root  # by how much adhesion lessens that overlap [m]
    patch.force = stiffness * patch.radius * (depth - 1.5 * neck)
    patch.energy = stiffness * patch.radius * (0.4 * depth * depth - depth * neck + 0.375 * neck * neck)
    patch.pull_off = 0.5625 * stiffness * stickiness * linear
    return patch


@wp.func
def _mindlin(
    constants: HertzConstants, contact: Contact, spring: wp.vec3, patch: Patch, is_adhesive: bool
) -> BaseResponse:
    """Add damping and friction to a patch of radius a: Kn = (4/3) E* a, Kt = 8 G* a, both dampers α sqrt(m* Kn)."""
    normal_speed = wp.dot(contact.velocity, contact.normal)
    slip = contact.velocity - normal_speed * contact.normal
    normal_stiffness = constants.normal_modulus * patch.radius
    stiffness = constants.tangential_modulus * patch.radius
    damper = constants.normal_damping * wp.sqrt(contact.mass * normal_stiffness)
    normal = patch.force - damper * normal_speed
    stretched = turned_into_plane(spring, contact.normal) + slip * contact.dt
    load = wp.abs(wp.where(is_adhesive, patch.force + 2.0 * patch.pull_off, normal))
    limit = constants.friction * load
    tangential, kept = coulomb(limit, stiffness, stretched, damper * slip)

    result = BaseResponse()
    result.response.normal = normal
    result.response.tangential = tangential
    result.response.inset = 0.5 * contact.overlap  # Friction acts in the middle of the overlap.
    result.response.energy = patch.energy + stored_energy(limit, stiffness, kept)
    result.response.patch = wp.where(is_adhesive, patch.radius, 0.0)
    result.spring = kept
    result.load = load
    result.patch = patch.radius
    result.normal_stiffness = normal_stiffness
    result.tangential_stiffness = stiffness
    result.tangential_damper = damper
    return result


@wp.func
def hertz(constants: HertzConstants, contact: Contact, spring: wp.vec3) -> BaseResponse:
    return _mindlin(constants, contact, spring, dry_patch(constants.normal_modulus, contact), False)


@wp.func
def jkr(constants: HertzConstants, contact: Contact, spring: wp.vec3) -> BaseResponse:
    """A contact starts when the surfaces meet, and lasts until its pull is greatest."""
    least_overlap = wp.where(contact.is_new, 0.0, -longest_neck(constants.stickiness, contact.radius))
    if contact.overlap <= least_overlap:
        parted = BaseResponse()
        parted.response.apart = True
        return parted
    patch = sticky_patch(constants.normal_modulus, constants.stickiness, contact)
    return _mindlin(constants, contact, spring, patch, constants.stickiness > 0.0)


def _damping_for(restitution: float) -> float:
    """Return the α of the damper Cn = α sqrt(m* Kn) that gives this restitution."""
    decrement = math.log(restitution)
    return -math.sqrt(5) * decrement / math.hypot(math.pi, decrement)


@dataclass(unsafe_hash=True)
class Hertz(RollAndTwistKeys, Law):
    """Hertz–Mindlin, with damping set by the coefficient of restitution.

    Fn = (4/3) E* sqrt(R*) δ^1.5 − Cn vn and Ft = −8 G* sqrt(R* δ) s − Cn vt, capped at μ |Fn|.
    It matches LAMMPS's `granular` style with `hertz/material`, `mindlin` and `coeff_restitution`.
    With a `surface_energy`, the normal force and the radius of contact are those of JKR.

        Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5)
    """

    name: ClassVar[str] = "hertz"
    body_keys: ClassVar[tuple[str, ...]] = ("youngs_modulus", "poisson_ratio")
    stiffness_key: ClassVar[str] = "youngs_modulus"
    youngs_modulus: Annotated[float, Number(high=1e15, above=True)]
    """[Pa]"""
    poisson_ratio: Annotated[float, Number(-1.0, 0.5, above=True)]
    restitution: Annotated[float, Number(high=1.0, above=True)]
    friction: NotNegative
    rolling_friction: Coefficient = 0.0
    rolling_stiffness: Stiffness | None = None
    """[N/m]"""
    rolling_damping: Coefficient | None = None
    """[N s/m]"""
    twisting: bool = False
    surface_energy: Annotated[float, Number(high=1e15)] = 0.0
    """γ [J/m²]. The work of adhesion is twice this."""

    def on_device(self, others: Sequence[Self] = ()) -> DeviceLaw:
        is_adhesive = any(law.surface_energy > 0 for law in (self, *others))
        base_law = jkr if is_adhesive else hertz
        return frictional_law(
            base_law, HertzConstants, *self.rolls_and_twists(others), is_hertzian=True, acts_across_gaps=is_adhesive
        )

    def reach_against(self, other: Self, radius: float, rigid: bool = False) -> float:
        """Return a little more than `longest_neck`, so that the law ends a contact before the reach does."""
        if not other.surface_energy:
            return 0.0
        stickiness = float(self.constants(rigid, other).stickiness)
        return float(1.01 * _NECK_SHARE * (stickiness * radius) ** (4 / 3) / radius + 1e-6 * radius)

    def constants(self, rigid: bool = False, other: Self | None = None) -> HertzConstants:
        """The modulus and Poisson's ratio of `other` are those of its body, and its other values those of the pair."""
        pair = other or self
        bodies = [self] if rigid else [self, pair]
        normal_compliance = sum((1 - body.poisson_ratio**2) / body.youngs_modulus for body in bodies)
        shear_compliance = sum(
            2 * (2 - body.poisson_ratio) * (1 + body.poisson_ratio) / body.youngs_modulus for body in bodies
        )
        constants = HertzConstants()
        constants.normal_modulus, constants.tangential_modulus = 4 / 3 / normal_compliance, 8 / shear_compliance
        constants.normal_damping = _damping_for(pair.restitution)
        pair.set_friction(constants)
        constants.stickiness = math.sqrt(4 * math.pi * pair.surface_energy * normal_compliance)
        return constants

    def time_steps(self, impact: Impact) -> TimeSteps:
        """Return 10% and 40% of the Rayleigh time, and less if the restitution or adhesion needs it."""
        density = impact.mass / (4 / 3 * math.pi * impact.radius**3)
        shear = self.youngs_modulus / (2 + 2 * self.poisson_ratio)
        rayleigh = math.pi * impact.radius * math.sqrt(density / shear) / (0.1631 * self.poisson_ratio + 0.8766)
        shortest = min(rayleigh, impact.values.rolling_time(impact.mass) / 2)
        usual = min(0.1 * shortest, self._step_for_restitution(impact), self._step_for_adhesion(impact))
        # A damping ratio ζ scales the stable step of central differences by sqrt(1 + ζ²) − ζ. Here α stands for ζ.
        damping = _damping_for(impact.values.restitution)
        return TimeSteps(usual, 0.4 * shortest * (math.hypot(1, damping) - damping))

    def _step_for_adhesion(self, impact: Impact) -> float:
        """Return the step that gives the speed below which bodies stick within 3% [s].

        The force jumps when a contact starts and ends, so its work is uncertain by that of one step's move. The whole
        work is about the greatest pull times the gap at which the contact breaks.
        """
        if not impact.values.surface_energy:
            return math.inf
        radius = impact.share * impact.radius
        gap = self.reach_against(impact.values, radius, impact.is_rigid)
        work = 3 * math.pi * impact.values.surface_energy * radius * gap
        return gap / math.sqrt(2 * work / (impact.share * impact.mass)) / 8

    def _step_for_restitution(self, impact: Impact) -> float:
        """Return the step that gives the restitution within 3%, in the quickest impact that a run allows [s].

        The damper acts at a speed that is half a step old, so the steps that an impact needs grow with its damping.
        The formula for `steps` gives enough of them for one contact, wherever in a step the impact begins.
        """
        decrement = -math.log(max(impact.values.restitution, LEAST_RESTITUTION))
        steps = 7 + 6 * decrement + 15 * decrement**2
        mass, modulus = impact.share * impact.mass, self.constants(impact.is_rigid, impact.values).normal_modulus
        stiffness = float(modulus) * math.sqrt(impact.share * impact.radius)  # the force is this times δ^1.5
        # Damping stops an impact short, so a faster one can stay within the limit.
        overlap = DEEPEST_IMPACT * math.sqrt(1 + 0.9 * decrement) * impact.radius
        overlap = min(overlap, (1.25 * mass * _FASTEST_IMPACT**2 / stiffness) ** 0.4)
        duration = 2.943 * math.sqrt(1.25 * mass / stiffness) / overlap**0.25  # Hertz's, with no damping
        return duration / steps

    def full_force(self, radius: np.ndarray, mass: np.ndarray, other: Self | None = None) -> np.ndarray:
        return np.asarray(self.constants(rigid=True).normal_modulus * radius**2)

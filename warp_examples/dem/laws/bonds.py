"""Bonds as users describe them, and the step and the reach that they need."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import warp as wp

from warp_examples.core.checks import Fraction, NotNegative, Number, OneOf
from warp_examples.core.descriptions import Value
from warp_examples.dem.laws.law import Contact, DeviceLaw, Response, Spring, TimeSteps, contact_time, springs_type

LONGEST_STRETCH = 1.0  # of any bond, in radii of the scene's smallest sphere
_REACH_MARGIN = 0.05  # in the same radii; it keeps a bond in the contact list for the step in which it breaks
Modulus = Annotated[float, Number(high=1e15, above=True)]
Strength = Annotated[float, Number(1e-20, may_be_infinite=True)]


@dataclass(unsafe_hash=True, kw_only=True)
class Bonds(Value):
    """Joins each two spheres that are within `gap` of each other at `start`, by a rod between their centres.

    Bonds(gap=1e-5, youngs_modulus=1e9, shear_modulus=4e8, tensile_strength=1e6, shear_strength=2e6)
    """

    youngs_modulus: Modulus
    """[Pa]"""
    shear_modulus: Modulus
    """[Pa]"""
    tensile_strength: Strength
    """[Pa]"""
    shear_strength: Strength
    """[Pa]"""
    gap: NotNegative = 0.0
    """[m]"""
    radius_ratio: Annotated[float, Number(1e-3, 2.0)] = 1.0
    """The rod's radius, over that of the smaller sphere."""
    damping: Fraction = 0.0
    """The share of the critical damping, for two spheres alone."""
    model: Annotated[str, OneOf(("beam", "parallel"), "models")] = "beam"
    """A "beam" bends as Euler's does, and breaks as LAMMPS's do. A "parallel" bond is Potyondy and Cundall's."""
    start: NotNegative = 0.0
    """[s]"""

    def reach(self, smallest: float, largest: float) -> float:
        """Return the widest gap that a bond between spheres of such radii can span [m]."""
        at_break = self.tensile_strength / self.youngs_modulus * (2 * largest + self.gap)
        return self.gap + min(at_break, LONGEST_STRETCH * smallest) + _REACH_MARGIN * smallest

    def time_steps(self, radius: float, mass: float, largest: float) -> TimeSteps:
        """Return the steps that a sphere's bonds allow, to an equal sphere or to one of the `largest` radius."""
        area = math.pi * (self.radius_ratio * radius) ** 2
        second_moment, inertia_per_mass = area**2 / (4 * math.pi), 0.4 * radius**2
        stiffnesses = []  # each mode's, as the axial stiffness that has the same frequency
        for length in (2 * radius, radius + largest + self.gap):
            shear = self.shear_modulus * area / length
            if self.model == "beam":
                shear = 12 * self.youngs_modulus * second_moment / length**3
            turning = max(self.youngs_modulus, 2 * self.shear_modulus) * second_moment / length
            stiffnesses.append(self.youngs_modulus * area / length)
            stiffnesses.append(shear * (1 + length**2 / 4 / inertia_per_mass))
            stiffnesses.append(turning / inertia_per_mass)
        # The divisors allow for a sphere with as many bonds as the gap allows, whose springs and dampers all add up.
        shortest = contact_time(mass, max(stiffnesses)) / (1 + 5 * self.damping) / (1 + 0.5 * self.gap / radius)
        return TimeSteps(shortest / 15, shortest / 6)

    def full_force(self, radius: np.ndarray) -> np.ndarray:
        """Estimate a bond's greatest force [N], as `Law.full_force` does for a contact."""
        return np.asarray(max(self.youngs_modulus, self.shear_modulus) * np.pi * (self.radius_ratio * radius) ** 2)


STATUS, REST_GAP, STRETCH = range(3)  # the components of the first of `BOND_SPRINGS`
HOLDS, JUST_BROKE = 1.0, -1.0  # A pair with no bond has the status 0, but may keep a negative `REST_GAP`.
BOND_SPRINGS = (
    Spring("contact_bond", sign_if_swapped=1.0),
    Spring("contact_bond_shear", sign_if_swapped=-1.0),
    Spring("contact_bond_turn", sign_if_swapped=-1.0),
)


@functools.cache
def with_bonds(law: DeviceLaw) -> DeviceLaw:
    """Return the law with `BOND_SPRINGS` appended to its history. Its `respond` sets those to zero."""
    respond_alone, count = law.respond, len(law.springs)
    Constants: Any = law.constants_type
    OwnSprings: Any = springs_type(count)
    Springs: Any = springs_type(count + len(BOND_SPRINGS))

    @wp.func
    def respond(constants: Constants, contact: Contact, springs: Springs) -> tuple[Response, Springs]:
        own = OwnSprings()
        for index in range(count):
            own[index] = springs[index]
        response, stretched = respond_alone(constants, contact, own)
        after = Springs()
        for index in range(count):
            after[index] = stretched[index]
        return response, after

    return replace(law, respond=respond, springs=law.springs + BOND_SPRINGS, bonded=True)

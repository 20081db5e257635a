"""The contact laws' parameters, and the time steps that they allow."""

import math
from dataclasses import dataclass
from typing import ClassVar

from warp_examples.core.checks import require
from warp_examples.dem.laws import Material


def _material(*constants: float) -> Material:
    material = Material()
    for name, value in zip(
        (
            "normal_stiffness",
            "tangential_stiffness",
            "normal_damping",
            "tangential_damping",
            "friction",
            "rolling_friction",
            "reach",
        ),
        constants,
        strict=True,
    ):
        setattr(material, name, value)
    return material


def _contact_time(mass: float, stiffness: float) -> float:
    """Half a period of two spheres of this mass on a linear spring [s]."""
    return math.pi * math.sqrt(0.5 * mass / stiffness)


@dataclass(frozen=True)
class Hertz:
    """Hertz–Mindlin, with damping set by the coefficient of restitution.

    Fn = (4/3) E* sqrt(R*) δ^1.5 − Cn vn and Ft = −8 G* sqrt(R* δ) s − Cn vt, held to μ |Fn|.
    It matches LAMMPS's `granular` style with `hertz/material`, `mindlin` and `coeff_restitution`.

        Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5)
    """

    name: ClassVar[str] = "hertz"
    youngs_modulus: float
    """[Pa]"""
    poisson_ratio: float
    restitution: float
    friction: float
    rolling_friction: float = 0.0

    def __post_init__(self) -> None:
        require("youngs_modulus", self.youngs_modulus, high=1e15, above=True)
        require("poisson_ratio", self.poisson_ratio, -1.0, 0.5, above=True)
        require("restitution", self.restitution, high=1.0, above=True)
        require("friction", self.friction)
        require("rolling_friction", self.rolling_friction)

    def constants(self, rigid: bool = False) -> Material:
        modulus, ratio = self.youngs_modulus * (2 if rigid else 1), self.poisson_ratio
        normal, shear = modulus / (2 * (1 - ratio**2)), modulus / (4 * (2 - ratio) * (1 + ratio))
        decrement = math.log(self.restitution)
        damping = -math.sqrt(5) * decrement / math.hypot(math.pi, decrement)
        return _material(4 / 3 * normal, 8 * shear, damping, damping, self.friction, self.rolling_friction, 0.0)

    def time_steps(self, radius: float, mass: float) -> tuple[float, float]:
        """The default step and the longest stable one [s]: 10% and 40% of the Rayleigh time."""
        density, shear = (
            mass / (4 / 3 * math.pi * radius**3),
            self.youngs_modulus / (2 + 2 * self.poisson_ratio),
        )
        rayleigh = math.pi * radius * math.sqrt(density / shear) / (0.1631 * self.poisson_ratio + 0.8766)
        return 0.1 * rayleigh, 0.4 * rayleigh


@dataclass(frozen=True)
class Hooke:
    """Linear springs and dampers: Fn = kn δ − m* γn vn and Ft = −kt s − m* γt vt, held to μ |Fn|.

    It matches LAMMPS's `gran/hooke/history`.

        Hooke(kn=2e5, kt=5.7e4, gamma_n=50.0, gamma_t=0.0, friction=0.5)
    """

    name: ClassVar[str] = "hooke"
    kn: float
    """[N/m]"""
    kt: float
    """[N/m]"""
    gamma_n: float
    """[1/s]"""
    gamma_t: float
    """[1/s]"""
    friction: float
    rolling_friction: float = 0.0

    def __post_init__(self) -> None:
        require("kn", self.kn, high=1e18, above=True)
        for name in ("kt", "gamma_n", "gamma_t", "friction", "rolling_friction"):
            require(name, getattr(self, name))

    def constants(self, rigid: bool = False) -> Material:
        """The stiffnesses describe a contact and not a body, so a rigid wall changes nothing."""
        return _material(self.kn, self.kt, self.gamma_n, self.gamma_t, self.friction, self.rolling_friction, 0.0)

    def time_steps(self, radius: float, mass: float) -> tuple[float, float]:
        """The default step and the longest stable one [s]: 1/30 and 1/5 of the contact time."""
        damped = 2.5 / max(self.gamma_n, 3.5 * self.gamma_t, 1e-30)
        shortest = min(_contact_time(mass, max(self.kn, 3.5 * self.kt)), damped)
        return shortest / 30, shortest / 5


@dataclass(frozen=True)
class Cohesive:
    """A spring that also pulls across a small gap, with no spin or history: the law of Warp's own example.

    Fn = k δ − c min(vn, 0) while δ ≥ −reach, and Ft = min(drag |vt|, μ |Fn|) against the sliding.
    Walls act on particle centres.
    """

    name: ClassVar[str] = "cohesive"
    rolling_friction: ClassVar[float] = 0.0
    stiffness: float = 8000.0
    """[N/m]"""
    damping: float = 2.0
    """[N s/m]"""
    drag: float = 1.0
    """[N s/m]"""
    friction: float = 1e5
    reach: float = 0.0075
    """[m]"""

    def __post_init__(self) -> None:
        require("stiffness", self.stiffness, high=1e18, above=True)
        for name in ("damping", "drag", "friction", "reach"):
            require(name, getattr(self, name))

    def constants(self, rigid: bool = False) -> Material:
        return _material(self.stiffness, 0.0, self.damping, self.drag, self.friction, 0.0, self.reach)

    def time_steps(self, radius: float, mass: float) -> tuple[float, float]:
        """The default step and the longest stable one [s]: 1/12 and 1/5 of the contact time."""
        contact = _contact_time(mass, self.stiffness)
        return contact / 12, contact / 5


Law = Hertz | Hooke | Cohesive
LAWS: dict[str, type[Law]] = {"hertz": Hertz, "hooke": Hooke, "cohesive": Cohesive}

"""How users describe a wall's motion, as stages that follow one another."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from warp_examples.core.checks import Vector, require, vector
from warp_examples.dem.scene.keys import from_table, within
from warp_examples.errors import InputError

STILL = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Oscillation:
    """A sine that starts from where the wall is."""

    frequency: float
    """[Hz]"""
    amplitude: Vector = STILL
    """[m]"""
    angle: Vector = STILL
    """The amplitude of rocking about the wall's centre: its direction is the axis [rad]."""

    def __post_init__(self) -> None:
        require("frequency", self.frequency, above=True)
        object.__setattr__(self, "amplitude", vector("amplitude", self.amplitude))
        object.__setattr__(self, "angle", vector("angle", self.angle))
        if not any(self.amplitude) and not any(self.angle):
            raise InputError("give it an amplitude or an angle")


@dataclass(frozen=True)
class Servo:
    """Moves the wall back and forth along a direction, so that it presses on the particles with a set force."""

    force: float
    """[N]"""
    max_speed: float
    """[m/s]"""
    direction: Vector | None = None
    """In which it presses, as the wall lies at the start of the run. By default, a plane's normal."""

    def __post_init__(self) -> None:
        require("force", self.force, high=1e30, above=True)
        require("max_speed", self.max_speed, high=1e30, above=True)
        if self.direction is not None:
            object.__setattr__(self, "direction", vector("direction", self.direction, unit=True))


@dataclass(frozen=True)
class Motion:
    """One stage of a wall's motion. It holds from `start` [s] until the next stage, and its parts add up.

    Motion(0.3, servo={"force": 200.0, "max_speed": 0.05})
    Motion(1.0, oscillation={"amplitude": (0, 0, 0.001), "frequency": 30.0})
    """

    start: float = 0.0
    _: KW_ONLY
    velocity: Vector = STILL
    """[m/s]"""
    angular_velocity: Vector = STILL
    """About the wall's `center` [rad/s]."""
    oscillation: Any = None
    """The keys of an `Oscillation`."""
    servo: Any = None
    """The keys of a `Servo`."""
    surface_velocity: Vector | None = None
    """[m/s]; by default the wall's own."""
    removed: bool = False

    def __post_init__(self) -> None:
        require("start", self.start)
        for key in ("velocity", "angular_velocity"):
            object.__setattr__(self, key, vector(key, getattr(self, key)))
        if self.surface_velocity is not None:
            object.__setattr__(self, "surface_velocity", vector("surface_velocity", self.surface_velocity))
        for key, kind in (("oscillation", Oscillation), ("servo", Servo)):
            if getattr(self, key) is not None:
                with within(key):
                    object.__setattr__(self, key, from_table(kind, getattr(self, key)))
        if not isinstance(self.removed, bool):
            raise InputError(f"removed must be true or false, not {self.removed!r}")

    @property
    def spins(self) -> list[Vector]:
        """The greatest angular velocity of each part that turns the wall [rad/s]."""
        spins = [self.angular_velocity]
        if self.oscillation:
            rate = 2 * math.pi * self.oscillation.frequency
            x, y, z = self.oscillation.angle
            spins.append((rate * x, rate * y, rate * z))
        return [spin for spin in spins if any(spin)]


def step_at(time: float, dt: float) -> int:
    """The step nearest to a time [s]. Times that no run reaches all give the same one."""
    return round(min(time / dt, 2.0**61))

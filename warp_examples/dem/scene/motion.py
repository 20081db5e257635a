"""How users describe a wall's motion, as stages that follow one another."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from warp_examples.core.checks import Direction, NotNegative, Positive, PositiveAmount, Vector, require_one_of
from warp_examples.core.descriptions import Value
from warp_examples.errors import InputError

STILL = (0.0, 0.0, 0.0)


@dataclass(unsafe_hash=True)
class Oscillation(Value):
    """A sine that starts from where the wall is."""

    is_inner_table: ClassVar[bool] = True
    frequency: Positive
    """[Hz]"""
    amplitude: Vector = STILL
    """[m]"""
    angle: Vector = STILL
    """The amplitude of rocking about the stage's centre: its direction is the axis [rad]."""

    def _check_together(self) -> None:
        if not any(self.amplitude) and not any(self.angle):
            raise InputError("give it an amplitude or an angle")


@dataclass(unsafe_hash=True)
class Servo(Value):
    """Moves the wall back and forth along a direction, so that it presses with a set force or stress."""

    is_inner_table: ClassVar[bool] = True
    force: PositiveAmount | None = None
    """[N]"""
    _: KW_ONLY
    stress: PositiveAmount | None = None
    """The force on each unit of the area that the other walls leave a plane [Pa]."""
    max_speed: PositiveAmount
    """[m/s]"""
    direction: Direction | None = None
    """The direction in which the wall presses, as it lies at the start of the run. By default, a plane's normal."""

    def _check_together(self) -> None:
        require_one_of(force=self.force, stress=self.stress)


@dataclass(unsafe_hash=True)
class Motion(Value):
    """One stage of a wall's motion. It holds from `start` [s] until the next stage, and its parts add up.

    Motion(0.3, servo={"force": 200.0, "max_speed": 0.05})
    Motion(1.0, oscillation={"amplitude": (0, 0, 0.001), "frequency": 30.0})
    """

    start: NotNegative = 0.0
    _: KW_ONLY
    velocity: Vector = STILL
    """[m/s]"""
    angular_velocity: Vector = STILL
    """The spin about `center` [rad/s]."""
    center: Vector | None = None
    """The point of the scene that the wall turns about as this stage begins [m]; by default the wall's own `center`."""
    oscillation: Oscillation | None = None
    servo: Servo | None = None
    surface_velocity: Vector | None = None
    """[m/s]; by default the wall's own."""
    removed: bool = False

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
    """Return the step nearest to a time [s]. Times that no run reaches all give the same step."""
    return round(min(time / dt, 2.0**61))

"""How users describe the motion of a periodic cell, as stages that follow one another."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

from warp_examples.core.checks import LARGEST_NUMBER, NotNegative, Number, PositiveAmount, checked_keys, within
from warp_examples.core.descriptions import Description
from warp_examples.errors import InputError

COMPONENTS = ("x", "y", "z", "xy", "xz", "yz")
"""The components of a strain or a stress. A shear "xz" moves the cell's top along x."""
LEAST_WIDTH = 6
"""A cell stays this many of the largest radii wide, beyond twice the law's reach, so that no list has a pair twice."""


def _components(name: str, value: Any) -> dict[str, float]:
    with within(name):
        table = checked_keys(value, COMPONENTS)
        return {key: Number(-LARGEST_NUMBER, LARGEST_NUMBER)(key, number) for key, number in table.items()}


Components = Annotated[Mapping[str, float], _components]


@dataclass
class CellMotion(Description):
    """One stage of a periodic cell's motion, from `start` [s] until the next. A component that it leaves out is held.

    CellMotion(0.2, strain_rate={"z": -0.1}, stress={"x": 1e5, "y": 1e5})
    """

    start: NotNegative = 0.0
    _: KW_ONLY
    strain_rate: Components = field(default_factory=dict)
    """Components of the velocity gradient, negative in compression [1/s]."""
    stress: Components = field(default_factory=dict)
    """The stresses to hold, positive in compression [Pa]."""
    max_strain_rate: PositiveAmount | None = None
    """The fastest that the cell strains to reach a stress [1/s]. By default, an inertial number of 0.01."""

    def _check_together(self) -> None:
        if both := [key for key in COMPONENTS if key in self.strain_rate and key in self.stress]:
            raise InputError(f"{both[0]} has both a strain_rate and a stress; give it one")
        if self.max_strain_rate is not None and not self.stress:
            raise InputError("max_strain_rate limits the motion that holds a stress, and this stage holds none")

    @property
    def sets_a_pace(self) -> bool:
        """Whether a default `max_strain_rate` follows from this stage, for itself and for the next."""
        return any((*self.stress.values(), *self.strain_rate.values()))

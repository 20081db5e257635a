"""What a contact law is: its parameters on the host, and a pure function of one contact on the device."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import warp as wp


@wp.struct
class Contact:
    """Two bodies within a law's reach. The first is a particle, and the second is another or a wall.

    The same particle is the first for as long as a contact lasts.
    """

    normal: wp.vec3  # towards the first
    overlap: float  # negative across a gap [m]
    velocity: wp.vec3  # of the first's surface, relative to the second's [m/s]
    spin: wp.vec3  # of the first, relative to the second [rad/s]
    radius: float  # R1 R2 / (R1 + R2) [m]
    mass: float  # m1 m2 / (m1 + m2) [kg]
    dt: float  # over which springs stretch; 0 for the forces at the very start of a run [s]
    first_radius: float  # [m]
    second_radius: float  # 0 for a wall [m]
    is_new: bool  # whether the two had no contact in the last step


@wp.struct
class Response:
    """What the first body feels. The second feels the opposite."""

    normal: float  # repulsion [N]
    tangential: wp.vec3  # [N]
    couple: wp.vec3  # a torque beyond that of the tangential force [N m]
    inset: float  # how far inside each surface the tangential force acts [m]
    energy: float  # stored elastically [J]
    apart: bool  # whether there is no contact after all: nothing is felt, and the history is forgotten


@dataclass(frozen=True)
class Spring:
    """A vector that a contact remembers from step to step. It starts at zero, and is lost on separation."""

    name: str
    """Its array in a saved state."""
    sign_if_swapped: float
    """What it is multiplied by when the two particles change places."""


@functools.cache
def springs_type(count: int) -> Any:
    """A contact's history in a kernel: a matrix with a row for each spring."""
    return wp.types.matrix((max(1, count), 3), wp.float32)


@dataclass(frozen=True)
class DeviceLaw:
    """The part of a law that is compiled into kernels."""

    respond: wp.Function
    """`respond(constants, contact, springs)` returns the `Response`, and the springs after the step."""
    constants_type: Any
    """The struct that `Law.constants` returns."""
    springs: tuple[Spring, ...]
    spins: bool
    acts_across_gaps: bool = False
    """Whether it may pull across a gap, and says itself when two bodies are `apart`."""
    bonded: bool = False
    """Whether the last of its springs are those of a bond, which takes the law's place while it holds."""


class Law(ABC):
    """A subclass is a frozen dataclass, whose fields are the keys of `[contact]` in a scene file."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]
    spins: ClassVar[bool] = True
    """Whether particles have spin and their own masses, and move by velocity Verlet.

    Without, they have one mass, meet walls with their centres, and move by symplectic Euler.
    """
    body_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that describe one body. The others describe a contact, so a pair of materials may set them."""
    force_resolution: ClassVar[float] = 0.0
    """The share of `full_force` below which forces do not matter. By default sums are as fine as they can be."""
    reach: float = 0.0
    """The widest gap that still counts as a contact [m], where that does not depend on the bodies."""

    @abstractmethod
    def on_device(self, walls: Sequence[Self] = ()) -> DeviceLaw:
        """The law for a scene whose other contacts have these values. It leaves out whatever none of them uses."""

    @abstractmethod
    def constants(self, rigid: bool = False, wall: Self | None = None) -> Any:
        """The struct for a particle of these values against its like, or a body that is rigid or has other values."""

    def reach_against(self, other: Self, radius: float, rigid: bool = False) -> float:
        """The `reach` of a contact whose `Contact.radius` is at most this [m]. `other` is as `wall` in `constants`."""
        return other.reach

    def mixed(self, key: str, first: Any, second: Any) -> Any:
        """A contact's value from those of two materials, which differ: their geometric mean, as LAMMPS takes it."""
        if first is None or second is None:  # a value that the law works out for itself
            return second if first is None else first
        if isinstance(first, bool | np.bool_):
            return first and second
        return math.sqrt(first * second)

    @abstractmethod
    def time_steps(self, radius: float, mass: float) -> tuple[float, float]:
        """The default step and the longest stable one [s]."""

    def wall_time_steps(self, wall: Self, radius: float, mass: float) -> tuple[float, float]:
        """`time_steps` against a wall that has its own values."""
        return wall.time_steps(radius, mass)

    @abstractmethod
    def full_force(self, radius: np.ndarray, mass: np.ndarray, wall: Self | None = None) -> np.ndarray:
        """About the greatest force [N] on the way to an overlap of a whole radius. It sets the range of sums."""


def contact_time(mass: float, stiffness: float) -> float:
    """Half a period of two spheres of this mass on a linear spring [s]."""
    return math.pi * math.sqrt(0.5 * mass / stiffness)

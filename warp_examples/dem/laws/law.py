"""What a contact law is: its parameters on the host, and a pure function of one contact on the device."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import warp as wp

from warp_examples.core.descriptions import Value

DEEPEST_IMPACT = 0.5
"""Default steps are accurate for impacts that reach this overlap [radii]."""
LEAST_RESTITUTION = 0.05
"""Default steps give any restitution of at least this value to within 3%, and a lower one to within 0.002."""


@wp.struct
class Traits:
    """Which particle a body is, and what it carries. For a wall, the `id` and the `material` are −1 and the rest 0."""

    id: int  # as in a snapshot
    material: int  # its place in the scene's materials; a particle that has none gets the number after the last
    mass: float  # of a whole clump; infinite if it is frozen [kg]
    temperature: float  # [K]
    values: wp.vec3  # the scene's `values`, in their order


@wp.func
def traits_of_a_wall() -> Traits:
    traits = Traits()
    traits.id = -1
    traits.material = -1
    return traits


@wp.struct
class Flows:
    """The rates at which a particle gains heat, and each of the scene's `values`."""

    heat: float  # [W]
    values: wp.vec3  # [1/s]


@wp.struct
class Grain:
    """One particle's values, unpacked from the records that store them."""

    id: wp.uint32
    radius: float  # [m]
    inverse_mass: float  # [1/kg]
    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]
    traits: Traits  # filled only if the `DeviceLaw` says `has_traits`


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
    dt: float  # the time over which springs stretch; 0 for the forces at the very start of a run [s]
    first_radius: float  # [m]
    second_radius: float  # 0 for a wall [m]
    is_new: bool  # whether the two had no contact in the last step
    first: Traits
    second: Traits
    wall: int  # the second body's place in the scene's walls, or −1 if it is a particle


@wp.func
def with_normal_speed_scaled(whole: Contact, share: float) -> Contact:
    """Return the contact with its normal speed scaled, so that a law applies only that `share` of its damping."""
    contact = whole
    contact.velocity += (share - 1.0) * wp.dot(contact.velocity, contact.normal) * contact.normal
    return contact


@wp.struct
class Response:
    """The force and the torque on the first body. The second body gets the opposite."""

    normal: float  # repulsion [N]
    tangential: wp.vec3  # [N]
    couple: wp.vec3  # a torque beyond that of the tangential force [N m]
    inset: float  # how far inside each surface the tangential force acts [m]
    energy: float  # stored elastically [J]
    apart: bool  # whether there is no contact after all: nothing is felt, and the history is forgotten
    patch: float  # the radius of the circle of contact, if that is more than Hertz's sqrt(overlap × radius) [m]
    is_bond: bool  # whether a bond gave this response, in the law's place


@dataclass(frozen=True)
class Spring:
    """One vector of a contact's history. It starts at zero, and is lost on separation."""

    name: str
    """The name of its array in a saved state."""
    sign_if_swapped: float
    """The factor that the vector takes when the two particles change places."""


PROXY = Spring("contact_proxy", sign_if_swapped=1.0)
"""The history of a particle's contact with meshes, under a law with no spin. See `meshes/proxy.py`."""


@functools.cache
def springs_type(count: int) -> Any:
    """Return the type of a contact's history in a kernel: a matrix with a row for each spring."""
    return wp.types.matrix((max(1, count), 3), wp.float32)


@dataclass(frozen=True)
class DeviceLaw:
    """The part of a law that is compiled into kernels."""

    respond: wp.Function
    """`respond(constants, contact, springs)` returns the `Response`, and the contact history after the step."""
    constants_type: Any
    """The struct that `Law.constants` returns."""
    springs: tuple[Spring, ...]
    spins: bool
    acts_across_gaps: bool = False
    """Whether the law may pull across a gap, and says itself when two bodies are `apart`."""
    bonded: bool = False
    """Whether `springs` ends with the history of a bond, which takes the law's place while it holds."""
    is_hertzian: bool = True
    """Whether a contact is taken to stiffen with its overlap as under Hertz's law, when several share a load."""
    has_linear_dampers: bool = False
    """Whether the law uses speeds only for dampers in proportion to them, and `dt` only to stretch springs."""
    has_traits: bool = False
    """Whether kernels load each particle's `Traits`, for conduction or for a user's functions."""
    exchange: wp.Function | None = None
    """`exchange(constants, contact, response)` returns the flows into the first body. See `conduction.py`."""
    flowing: tuple[bool, ...] = (False,) * 4
    """Whether the scene has each of the flows: heat, and then the three values."""


class TimeSteps(NamedTuple):
    usual: float  # the default step [s]
    longest: float  # the longest stable step [s]


@dataclass(frozen=True)
class Impact:
    """A particle that hits an equal particle or a wall."""

    radius: float  # [m]
    mass: float  # [kg]
    values: Any  # the law's values for the contact, as `other` in `Law.constants`
    is_wall: bool
    is_rigid: bool

    @property
    def share(self) -> float:
        """The contact's effective mass and radius, over the particle's."""
        return 1.0 if self.is_wall else 0.5


class Law(Value, ABC):
    """A contact law. A subclass is a hashable dataclass, whose fields are the keys of `[contact]` in a scene file."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    in_words: ClassVar[str] = "a law, such as dem.Hertz(...) or dem.contact_law(...)"
    name: ClassVar[str]
    spins: ClassVar[bool] = True
    """Whether particles have spin and their own masses, and move by velocity Verlet.

    If not, they all have one mass, meet walls with their centres, and move by symplectic Euler.
    """
    body_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that describe one body. The others describe a contact, so a pair of materials may set them."""
    force_resolution: ClassVar[float] = 0.0
    """The share of `full_force` below which forces do not matter. By default sums are as fine as they can be."""
    overlap_limit: ClassVar[float] = 0.5
    """The default `max_overlap` [radii]."""
    stiffness_key: ClassVar[str] = "stiffness"
    """The key that messages tell the user to raise for smaller overlaps."""
    reach = 0.0
    """The widest gap that still counts as a contact [m]. It is a field of the laws that let users choose it."""

    @abstractmethod
    def on_device(self, others: Sequence[Self] = ()) -> DeviceLaw:
        """Return the device code, with only the features that this law or one of the other values in `others` uses."""

    @abstractmethod
    def constants(self, rigid: bool = False, other: Self | None = None) -> Any:
        """Return the constants for a contact with a like particle, a `rigid` body, or one with `other`'s values."""

    def reach_against(self, other: Self, radius: float, rigid: bool = False) -> float:
        """Return the `reach` [m] for a `Contact.radius` of at most `radius`. `other` is as `other` in `constants`."""
        return other.reach

    def mixed(self, key: str, first: Any, second: Any) -> Any:
        """Return a contact's value where two materials differ: their geometric mean, as LAMMPS takes it."""
        if first is None or second is None:  # a value that the law works out for itself
            return second if first is None else first
        if isinstance(first, bool | np.bool_):
            return first and second
        return math.sqrt(first * second)

    @abstractmethod
    def time_steps(self, impact: Impact) -> TimeSteps: ...

    @abstractmethod
    def full_force(self, radius: np.ndarray, mass: np.ndarray, other: Self | None = None) -> np.ndarray:
        """Estimate the greatest force [N] up to an overlap of a whole radius, which sets the range of force sums."""


def contact_time(mass: float, stiffness: float) -> float:
    """Return half the period of two spheres of this mass on a linear spring [s]."""
    return math.pi * math.sqrt(0.5 * mass / stiffness)


def step_for_damper(mass: float, stiffness: float, damper: float) -> float:
    """Return the step [s] at which a linear spring and damper give their restitution to 3%. `mass` is the contact's.

    A step applies the damper for its whole length, wherever in it the contact began or ended, and at a speed that is
    half a step old. The first error is in proportion to the damping in one step, and the second grows with the ratio
    to the critical damping.
    """
    if not damper:
        return math.inf
    decrement = -math.log(LEAST_RESTITUTION)
    ratio = damper / (2 * math.sqrt(mass * stiffness)) if stiffness else math.inf
    ratio = min(ratio, decrement / math.hypot(math.pi, decrement))
    return 0.027 / (1 + 2.3 * ratio**2) * mass / damper

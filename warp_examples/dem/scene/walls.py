"""What all walls share, and the methods that each shape must have. See `primitives.py` and `mesh.py`."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np

from warp_examples.core.checks import Amount, Coordinate, Vector, as_list, from_table, within
from warp_examples.core.descriptions import Description
from warp_examples.dem.laws import Law
from warp_examples.dem.scene.body import Body
from warp_examples.dem.scene.drawing import DrawingLimits, Triangles
from warp_examples.dem.scene.mass import MassProperties, Moments, mass_properties
from warp_examples.dem.scene.motion import STILL, Motion
from warp_examples.dem.scene.supports import Support
from warp_examples.errors import InputError
from warp_examples.particles.space import Period

MOST_WALLS = 1024
NEGLIGIBLE = 1e-6  # This share of a unit vector or of a period allows for numbers that have been through float32.


def _stages(name: str, value: Any) -> list[Motion]:
    """Check a wall's stages. Each is a `Motion`, or a table of its keys."""
    stages = []
    for number, stage in enumerate(as_list(value), 1):
        with within(f"[[wall.motion]] {number}"):
            stages.append(stage if isinstance(stage, Motion) else from_table(Motion, stage))
    return stages


@functools.lru_cache
def _steady(velocity: Vector, angular_velocity: Vector) -> Motion:
    """A solver's set-up asks for a wall's stages hundreds of times, and checking a new `Motion` is slow."""
    return Motion(velocity=velocity, angular_velocity=angular_velocity)


@dataclass
class Wall(Description, ABC):
    """What all shapes share. A wall moves at `velocity`, and turns about `center`, which moves with it."""

    in_words: ClassVar[str] = "a wall, such as a dem.Plane or a dem.Mesh"
    shape: ClassVar[str]
    """The shape's name in a scene file."""
    widest_turn: ClassVar[float] = math.inf
    """The most that the wall may turn in one step [rad]."""
    _: KW_ONLY
    name: str | None = None
    """The wall's key among the wall forces. By default, its shape and its number."""
    velocity: Vector = STILL
    """[m/s]"""
    angular_velocity: Vector = STILL
    """[rad/s]"""
    center: Vector | None = None
    """[m]; by default a body's centre of mass, or else the wall's `point`, or where a mesh's origin is placed."""
    rigid: bool = False
    """Under `Hertz`, whether the wall is infinitely stiff, and not of the particles' material."""
    contact: dict[str, Any] | Law | None = None
    """The same kind of law as between the particles, with other values; or only the keys that differ.

    Under `Hertz`, the modulus and Poisson's ratio are the wall's own, and are mixed with the particle's.
    """
    material: str | None = None
    """The name of one of the scene's materials. By default a wall is of the material that touches it."""
    surface_velocity: Vector = STILL
    """A belt's velocity [m/s]. The surface slides at the tangential part of this, and the wall stays where it is."""
    wear: Amount = 0.0
    """Archard's K/H: the volume lost for each newton of load and metre of sliding [1/Pa]."""
    erosion: Amount = 0.0
    """Finnie's constant: an impact removes this × mass × speed² × a function of its angle, as a volume [1/Pa]."""
    temperature: Coordinate | None = None
    """[K]; a wall without one is insulated."""
    motion: Annotated[Sequence[Motion], _stages] = ()
    """Stages, in order. `velocity` and `angular_velocity` hold until the first."""
    body: Body | None = None

    def _check_together(self) -> None:
        if self.body:
            with within("body"):
                self._mass_properties = self._weighed()
        if self.material is not None and isinstance(self.contact, Law):
            raise InputError(
                "a whole law as contact leaves nothing for material to say; give only the keys that differ"
            )
        for number, stage in enumerate(self.motion, 1):
            with within(f"[[wall.motion]] {number}"):
                self.require_possible(stage)
        for number, (earlier, later) in enumerate(pairwise(self.motion), 2):
            if later.start <= earlier.start:
                raise InputError(
                    f"[[wall.motion]] {number}: start is {later.start:g}, and must be after the {earlier.start:g} "
                    "of the stage before. List the stages in order."
                )

    def require_possible(self, stage: Motion) -> None:
        if self.body and stage.servo:
            raise InputError("a body can have no servo; to press with it, free an axis and give the body a force")
        if self.body and stage.center:
            raise InputError("a body turns about the wall's own center, so a stage can have none")
        if stage.servo is None:
            return
        if stage.servo.stress and self.flat_normal is None:
            raise InputError(f"servo: stress needs a plane, since a {self.shape} has no one area; give force")
        if stage.servo.direction is None and self.flat_normal is None:
            raise InputError(f"servo: the key direction is missing; a {self.shape} has no one normal to press along")
        if stage.servo.direction and self.flat_normal and np.dot(stage.servo.direction, self.flat_normal) < 0.1:
            raise InputError("servo: direction lies along the plane or points behind it, so it could not press")

    def require_repeatable(self, name: str, stage: Motion, periodic: Sequence[Period], largest_radius: float) -> None:
        """Refuse a wall that cannot repeat along each periodic axis, as the particles and every wall must."""
        for axis, period in enumerate(periodic):
            for spin in stage.spins + self._free_turns or [STILL]:
                if period and (reason := self.why_not_periodic(spin, axis, period[1] - period[0], largest_radius)):
                    raise InputError(f"the wall {name!r} cannot repeat along the periodic axis {'xyz'[axis]}: {reason}")

    @property
    def pivot(self) -> Vector:
        """`center`, or its default [m]."""
        if self.body and self.center is None:
            x, y, z = self.mass_properties.center.tolist()
            return x, y, z
        return self.center or self.origin

    def _weighed(self) -> MassProperties:
        assert self.body is not None
        pivot = np.array(self.center or self.origin)
        return mass_properties(self.body, self.volume_moments(), self.area_moments(), pivot)

    @property
    def mass_properties(self) -> MassProperties:
        """Those of a body. Only a solver's copy of the wall can keep them, since any other may be edited."""
        return self._mass_properties if self._why_sealed else self._weighed()

    @property
    def _free_turns(self) -> list[Vector]:
        return self.body.turning_axes if self.body else []

    @property
    def wear_scale(self) -> float:
        """The greater of `wear` and `erosion` [1/Pa], which is 0 for a wall that does not wear."""
        return max(self.wear, self.erosion)

    @property
    def stages(self) -> list[Motion]:
        """Every stage of the wall's motion. The first has the wall's own `velocity` and `angular_velocity`."""
        return [_steady(self.velocity, self.angular_velocity), *self.motion]

    @property
    def spins(self) -> list[Vector]:
        """The angular velocity of each part of its motion that turns it [rad/s], and each free axis of turning."""
        return [spin for stage in self.stages for spin in stage.spins] + self._free_turns

    @property
    def shaft(self) -> Vector | None:
        """The direction of the wall's axis of rotation, or None unless it has exactly one."""
        spins = self.spins
        return spins[0] if spins and not np.cross(spins, spins[0]).any() else None

    def stage_at(self, time: float) -> Motion:
        return [stage for stage in self.stages if stage.start <= time][-1]

    @property
    def moves(self) -> bool:
        """Whether the wall's place or its motion ever changes."""
        return any(self.velocity) or any(self.angular_velocity) or bool(self.motion) or self.body is not None

    # What differs from shape to shape

    @property
    @abstractmethod
    def origin(self) -> Vector:
        """The default `center` of a wall that is no body [m]."""

    @abstractmethod
    def distances(self, points: np.ndarray, far_enough: float) -> np.ndarray:
        """Return each point's distance to the wall [m], negative behind it. Beyond `far_enough` it may be inexact."""

    @abstractmethod
    def triangles(self, limits: DrawingLimits) -> Triangles:
        """Return the wall as it is drawn at the start."""

    @abstractmethod
    def volume_moments(self) -> Moments | None:
        """Return the moments of the solid that the wall encloses, or None if it is open, endless or a vessel."""

    @abstractmethod
    def area_moments(self) -> Moments | None:
        """Return the moments of the wall's surface, or None if it is endless."""

    @abstractmethod
    def supports(self) -> list[Support]:
        """Return the parts that can touch a plane. An endless wall has none."""

    @property
    def curvature(self) -> float:
        """The curvature that the contact law sees [1/m]."""
        return 0.0

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        """Return why the wall cannot repeat every `length` [m] along an axis while it turns at `spin`, or None."""
        return f"a {self.shape} cannot repeat. Use a mesh"

    @property
    def flat_normal(self) -> Vector | None:
        """The normal of a wall that is flat and endless, or else None."""
        return None

    @property
    def geometry(self) -> dict[str, Any]:
        """The fields that this shape adds to those of every wall."""
        return {name: getattr(self, name) for name in self._annotations if name not in Wall._annotations}


def are_parallel(first: Vector | np.ndarray, second: Vector | np.ndarray, angle: float = NEGLIGIBLE) -> bool:
    """Whether two directions differ by no more than `angle` [rad]. It is also true if either is zero."""
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(np.linalg.norm(np.cross(first, second)) <= angle * scale)

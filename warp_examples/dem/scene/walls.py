"""Walls as users describe them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np

from warp_examples.core.checks import Amount, Direction, Positive, Vector, as_list, from_table, within
from warp_examples.core.descriptions import Description
from warp_examples.core.rows import Rows
from warp_examples.dem.laws import Law
from warp_examples.dem.scene.motion import STILL, Motion
from warp_examples.errors import InputError

MOST_WALLS = 1024


def _stages(name: str, value: Any) -> list[Motion]:
    """Each is a `Motion`, or a table of its keys."""
    stages = []
    for number, stage in enumerate(as_list(value), 1):
        with within(f"[[wall.motion]] {number}"):
            stages.append(stage if isinstance(stage, Motion) else from_table(Motion, stage))
    return stages


@dataclass
class Wall(Description):
    """What all shapes share. A wall moves at `velocity`, and turns about `center`, which moves with it."""

    in_words: ClassVar[str] = "a dem.Plane, a dem.Cylinder or a dem.Mesh"
    shape: ClassVar[str]
    _: KW_ONLY
    name: str | None = None
    """Its key among the wall forces. By default, its shape and its number."""
    velocity: Vector = STILL
    """[m/s]"""
    angular_velocity: Vector = STILL
    """[rad/s]"""
    center: Vector | None = None
    """[m]; by default the wall's `point`, or a mesh's origin."""
    rigid: bool = False
    """Under `Hertz`, whether the wall is infinitely stiff, and not of the particles' material."""
    contact: dict[str, Any] | Law | None = None
    """The same kind of law as between the particles, with other values; or only the keys that differ.

    Under `Hertz`, the modulus and Poisson's ratio are the wall's own, and are mixed with the particle's.
    """
    material: str | None = None
    """The name of one of the scene's materials. By default a wall is of the material that touches it."""
    surface_velocity: Vector = STILL
    """A belt's: the surface slides at the part of this that lies along it, and the wall stays where it is [m/s]."""
    wear: Amount = 0.0
    """Archard's K/H: the volume lost for each newton of load and metre of sliding [1/Pa]."""
    motion: Annotated[Sequence[Motion], _stages] = ()
    """Stages, in order. `velocity` and `angular_velocity` hold until the first."""

    def _check_together(self) -> None:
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
        if stage.servo and stage.servo.direction is None and not isinstance(self, Plane):
            raise InputError(f"servo: the key direction is missing; a {self.shape} has no one normal to press along")
        if (
            stage.servo
            and stage.servo.direction
            and isinstance(self, Plane)
            and np.dot(stage.servo.direction, self.normal) < 0.1
        ):
            raise InputError("servo: direction lies along the plane or points behind it, so it could not press")

    @property
    def pivot(self) -> Vector:
        """`center`, or its default [m]."""
        return self.center or getattr(self, "point", STILL)

    @property
    def stages(self) -> list[Motion]:
        """All of its motion. The first is the wall's own."""
        return [Motion(velocity=self.velocity, angular_velocity=self.angular_velocity), *self.motion]

    @property
    def shaft(self) -> Vector | None:
        """The direction of the axis that it turns about, if it turns, and about no other."""
        spins = [spin for stage in self.stages for spin in stage.spins]
        return spins[0] if spins and not np.cross(spins, spins[0]).any() else None

    def stage_at(self, time: float) -> Motion:
        return [stage for stage in self.stages if stage.start <= time][-1]

    @property
    def moves(self) -> bool:
        """Whether its place or its motion ever changes."""
        return any(self.velocity) or any(self.angular_velocity) or bool(self.motion)


@dataclass
class Plane(Wall):
    """An infinite plane through `point` [m]. Particles stay on the side that `normal` points to."""

    shape: ClassVar[str] = "plane"
    point: Vector
    normal: Direction


@dataclass
class Cylinder(Wall):
    """An infinite cylinder of `radius` [m], along `axis` through `point` [m]."""

    shape: ClassVar[str] = "cylinder"
    point: Vector
    axis: Direction
    radius: Positive
    inside: bool = True
    """Whether the particles are inside it."""


@dataclass
class Mesh(Wall):
    """Triangles, solid from both sides: `vertices` [m] of shape (V, 3) and `faces` of shape (F, 3)."""

    shape: ClassVar[str] = "mesh"
    vertices: Annotated[np.ndarray, Rows(3, locate="vertex {}".format)]
    faces: Annotated[np.ndarray, Rows(3, "whole", "face {}".format)]

    def _check_together(self) -> None:
        if ((self.faces < 0) | (self.faces >= len(self.vertices))).any():
            raise InputError("a face of the mesh names a vertex that does not exist; faces count them from 0")
        corners = self.vertices[self.faces]
        has_area = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any(axis=1)
        if not has_area.any():
            raise InputError("the mesh has no triangles")
        vars(self)["faces"] = self.faces[has_area].astype(np.int32)
        super()._check_together()


SHAPES: dict[str, type[Wall]] = {"plane": Plane, "cylinder": Cylinder, "mesh": Mesh}


def are_parallel(first: Vector | np.ndarray, second: Vector | np.ndarray, angle: float) -> bool:
    """Whether two directions differ by no more than `angle` [rad]. It is also true if either is zero."""
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(np.linalg.norm(np.cross(first, second)) <= angle * scale)

"""The walls of a running solver, as programs read and steer them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from warp_examples.core.checks import Vector, checked
from warp_examples.core.descriptions import RefusedAssignmentError
from warp_examples.core.scenery import SurfaceStress
from warp_examples.core.turns import using
from warp_examples.dem.access.wall_control import WallArrays, follow_steering, move_to, take_wall_edits
from warp_examples.dem.data.accumulators import pooled_copy
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.scene.checks import check_stage
from warp_examples.dem.scene.motion import STILL, Motion
from warp_examples.dem.walls.load_totals import WallTotals
from warp_examples.errors import InputError
from warp_examples.stepping.faults import NO_AREA_ADVICE

_SETTABLE = ("velocity", "angular_velocity", "surface_velocity", "removed", "motion")
_RATES = {"velocity": "shift_end", "angular_velocity": "turn_end"}  # Setting each ends that part of a move.


def _as_vector(values: np.ndarray) -> Vector:
    return float(values[0]), float(values[1]), float(values[2])


def _without(stage: Motion, part: str) -> Any:
    """Return the stage's oscillation without its `amplitude` or its `angle`, or None if nothing is left of it."""
    swing = stage.oscillation
    if swing is None or not any(swing.angle if part == "amplitude" else swing.amplitude):
        return None
    return replace(swing, amplitude=STILL) if part == "amplitude" else replace(swing, angle=STILL)


class LiveWall:
    """One wall of a running solver. Reading or setting any property but `arrays` waits for the device.

    A value that is set applies from the wall's present pose until its next stage in the scene. Every contact keeps its
    history.
    """

    __slots__ = ("_engine", "_number")

    def __init__(self, engine: Engine, number: int) -> None:
        self._engine, self._number = engine, number

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in (*self.__slots__, *_SETTABLE):
            raise RefusedAssignmentError(
                f"a wall's {name} cannot be set during a run. Set its {', '.join(_SETTABLE)}; "
                "or change the scene, and make a new solver from that."
            )
        super().__setattr__(name, value)

    def _pose(self) -> np.void:
        take_wall_edits(self._engine)
        return self._engine.walls.present_poses()[self._number]["exact"]

    def _velocities(self) -> np.ndarray:
        """Return the velocity and the angular velocity. A measuring pass brings a body's up to date."""
        engine, pose, bodies = self._engine, self._pose(), self._engine.walls.bodies
        if bodies is None or self._number not in engine.scene.free_walls:
            return np.array([pose["velocity"], pose["angular_velocity"]])
        with engine.ranks.together(), using(engine.device):
            engine.launch_observe()
            totals = pooled_copy(engine.model.loads.walls, engine.ranks)
            bodies.launch_move(0, totals, engine.model.gravity, observing=True)
            return bodies.level_velocities(self._number)

    @property
    def _freedom(self) -> np.ndarray:
        """Which axes are free: a row for shifts, and one for turns."""
        body = self._engine.scene.walls[self._number].body
        return body.freedom.reshape(2, 3) if body else np.zeros((2, 3), bool)

    def _steer(self, stage: Motion, whole: Collection[str] = (), kept_ends: Sequence[str] = ()) -> None:
        """Begin a stage. A body's free axes take its velocities where those are not 0, as they do a scene's stage's.

        Of the `_RATES` that are in `whole` they take the zeros too, if all three axes are free or all three are 0.
        """
        engine, number, scene = self._engine, self._number, self._engine.scene
        scene.walls[number].require_possible(stage)
        check_stage(scene, number, stage)
        if stage.servo and stage.servo.stress and not stage.removed and self.area is None:
            raise InputError(f"the wall {scene.wall_names[number]!r} cannot hold a stress: {NO_AREA_ADVICE}")
        walls, was_removed = engine.walls, self.motion.removed
        was_steered, needs_before = number in walls.steered, walls.needs
        with engine.ranks.together(), using(engine.device):
            walls.steer(number, stage, kept_ends)
            follow_steering(engine, number, was_steered, needs_before)
            walls.launch_servos_on_ranks(engine.ranks.add_up)
            if stage.removed != was_removed:
                engine.rebuild()
            engine.check(wait=stage.removed != was_removed)
            given, free = np.array([stage.velocity, stage.angular_velocity]), self._freedom
            is_whole = np.isin(list(_RATES), list(whole)) & (free.all(axis=1) | ~given.any(axis=1))
            is_taken = free & ((given != 0) | is_whole[:, None])
            if walls.bodies and is_taken.any():
                walls.bodies.launch_add_velocities(number, *np.where(is_taken, given - self._velocities(), 0.0))
            if engine.control:
                engine.control.launch_show()

    def _change(self, stage: Motion, **changes: Any) -> None:
        """Go on with the present stage, with these changes. A stage's own centre stays where it has moved to."""
        # A body has had the stage's velocities along its free axes already, and must not be launched again.
        velocity, spin = np.where(self._freedom, 0.0, [stage.velocity, stage.angular_velocity]).tolist()
        kept = {"velocity": velocity, "angular_velocity": spin, "center": stage.center and self.center}
        kept_ends = [end for rate, end in _RATES.items() if rate not in changes]
        self._steer(replace(stage, **kept | changes), changes.keys(), kept_ends)

    def move_to(self, position: Any = None, orientation: Any = None, *, seconds: float) -> None:
        """Take the wall to a pose at a steady rate over the next `seconds`, and hold it there.

        Args:
            position: Of the wall's own `center` [m].
            orientation: The turn since the start, as a quaternion (x, y, z, w).

        Either may be left out, and that part of the motion then goes on. With device arrays, the call does not wait.
        """
        move_to(self._engine, self._number, position, orientation, seconds)

    @property
    def arrays(self) -> WallArrays:
        """The wall's pose and loads on the device, for Warp and PyTorch."""
        return WallArrays(self._engine, self._number)

    @property
    def motion(self) -> Motion:
        """The wall's present stage. Assign a `Motion` with no `start` to replace the whole stage."""
        take_wall_edits(self._engine)
        return self._engine.walls.motion_of(self._number, self._engine.steps)

    @motion.setter
    def motion(self, stage: Motion) -> None:
        stage = checked("motion", stage, Motion)
        now = self._engine.steps * self._engine.scene.dt
        if stage.start > now + self._engine.scene.dt:
            raise InputError("a motion that is set begins now, so leave its start out; later stages go in the scene")
        start, swing, earlier = now, stage.oscillation, self.motion
        if swing and earlier.oscillation:  # Keep the phase, or each new amplitude would shift the wall.
            cycles = (now - earlier.start) * earlier.oscillation.frequency
            is_in_step = swing.frequency == earlier.oscillation.frequency
            start = earlier.start if is_in_step else max(0.0, now - cycles % 1 / swing.frequency)
        self._steer(replace(stage, start=start))

    @property
    def velocity(self) -> Vector:
        """The velocity of the wall's centre [m/s]. Setting it also ends a servo, and an oscillation's `amplitude`."""
        return _as_vector(self._velocities()[0])

    @velocity.setter
    def velocity(self, velocity: Vector) -> None:
        stage = self.motion
        self._change(stage, velocity=velocity, servo=None, oscillation=_without(stage, "amplitude"))

    @property
    def angular_velocity(self) -> Vector:
        """The wall's angular velocity [rad/s]. Setting it also ends an oscillation's `angle`."""
        return _as_vector(self._velocities()[1])

    @angular_velocity.setter
    def angular_velocity(self, angular_velocity: Vector) -> None:
        stage = self.motion
        self._change(stage, angular_velocity=angular_velocity, oscillation=_without(stage, "angle"))

    @property
    def surface_velocity(self) -> Vector:
        """The velocity of the wall's surface [m/s], in the orientation that the wall had at the start."""
        return self.motion.surface_velocity or self._engine.scene.walls[self._number].surface_velocity

    @surface_velocity.setter
    def surface_velocity(self, surface_velocity: Vector) -> None:
        self._change(self.motion, surface_velocity=surface_velocity)

    @property
    def removed(self) -> bool:
        return self.motion.removed

    @removed.setter
    def removed(self, removed: bool) -> None:
        self._change(self.motion, removed=removed)

    @property
    def center(self) -> Vector:
        """The point that the wall now turns about [m]: its stage's `center`, or else its own."""
        return _as_vector(self._pose()["turning_center"])

    @property
    def orientation(self) -> tuple[float, ...]:
        """The wall's turn since the start, as a quaternion (x, y, z, w)."""
        from scipy.spatial.transform import Rotation

        return tuple(Rotation.from_matrix(np.array(self._pose()["rotation"])).as_quat(canonical=True).tolist())

    @property
    def area(self) -> float | None:
        """The area that the other walls and the periods now leave a plane [m²]; None if there is no such area."""
        self._engine.finish()
        return self._engine.walls.area_of(self._number)

    @property
    def transform(self) -> np.ndarray:
        """The 4 × 4 matrix that takes the wall's points from where they started to where they are."""
        pose, matrix = self._pose(), np.eye(4)
        matrix[:3, :3] = pose["rotation"]
        matrix[:3, 3] = pose["center"] - pose["rotation"] @ self._engine.scene.walls[self._number].pivot
        return matrix

    @property
    def totals(self) -> WallTotals:
        """The wall's `impulse`, `angular_impulse`, `work` and `worn_volume` since the start of the run."""
        self._engine.finish()
        return self._engine.wall_loads.totals_of(self._number)

    @property
    def wear(self) -> np.ndarray | None:
        """The depth that each of a mesh's `faces` has lost [m]; None for a wall that is no mesh, or does not wear."""
        self._engine.finish()
        return self._engine.wall_loads.faces.wear_depths(self._number)

    @property
    def erosion(self) -> np.ndarray | None:
        """The part of `wear` that impacts have cut [m]; None for a wall that is no mesh, or has no `erosion`."""
        self._engine.finish()
        return self._engine.wall_loads.faces.erosion_depths(self._number)


class LiveWalls(Mapping[str, LiveWall]):
    def __init__(self, engine: Engine) -> None:
        self._engine, self._names = engine, engine.scene.wall_names

    def __getitem__(self, name: str | None) -> LiveWall:
        if name not in self._names:
            raise KeyError(f"there is no wall {name!r}; the walls are: {', '.join(self._names) or 'none'}")
        return LiveWall(self._engine, self._names.index(name))

    def __setitem__(self, name: str, wall: Any) -> None:
        raise RefusedAssignmentError(
            "a wall cannot be added or replaced during a run. Steer it, as with solver.walls[name].velocity = ...; "
            "or change the scene, and make a new solver from that."
        )

    def measure_face_stresses(self) -> None:
        """Add up the forces on each face of the meshes from now on."""
        engine, faces = self._engine, self._engine.wall_loads.faces
        engine.finish()
        if not faces.measures_forces:
            with engine.ranks.together(), using(engine.device):
                faces.measure_forces(engine.steps)
                engine.allow_for_changes()

    def face_stresses(self) -> dict[int, SurfaceStress]:
        """Return each mesh's mean stresses since the last call, or since they were first measured, by its number."""
        self.measure_face_stresses()
        with self._engine.ranks.together(), using(self._engine.device):
            return self._engine.wall_loads.faces.mean_stresses(self._engine.steps)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

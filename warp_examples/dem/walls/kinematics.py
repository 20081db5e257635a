"""Owns the walls' states and poses, and moves each wall on from one stage of its motion to the next."""

from collections.abc import Callable, Sequence

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.checks import Vector
from warp_examples.core.reduce import lanes_on
from warp_examples.core.turns import using
from warp_examples.dem.data.accumulators import Total
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.poses import SERVO_STEPS, Pose, Stage, WallState
from warp_examples.dem.data.wall_loads import Loads
from warp_examples.dem.scene.motion import Motion, step_at
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.walls import courses, poses, servo
from warp_examples.dem.walls.areas import WallAreas
from warp_examples.dem.walls.bodies import WallBodies
from warp_examples.dem.walls.relations import has_solids, tilts
from warp_examples.dem.walls.uploads import as_commanded, stage_of, start_of
from warp_examples.domain.ranks import AddUp, Ranks
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.loop import StepLoop

_SERVO_FIELDS = ("servo_step", "servo_travel", "servo_speed", "servo_trim", "servo_has_arrived", "servo_touches")
_SAVED_FIELDS = ("is_steered", "since", "center", "turn", *_SERVO_FIELDS)
_COMMANDED_FIELDS = (
    *("velocity", "angular_velocity", "shift_end", "turn_end", "frequency", "amplitude", "angle"),
    *("has_center", "center", "servo_force", "servo_stress", "servo_limit"),
)


class WallKinematics:
    """`poses[k, wall]` is where a wall is for step k of the batch."""

    launch_forecast: Callable[[wp.array, wp.array, bool], None]
    """The engine sets this to `ServoForecast.launch`."""

    def __init__(
        self, scene: ResolvedScene, checkpoint: Checkpoint, loop: StepLoop, loads: Loads, datum: wp.vec3d, ranks: Ranks
    ) -> None:
        self._scene, self._ranks = scene, ranks
        self._walls, self._dt, self._loop, self._loads = list(scene.walls), scene.dt, loop, loads
        self._device, self._count_changes = loop.schedule.clock.device, scene.count_changes
        self.steered = dict(checkpoint.steered)
        """By wall, the last motion that a program gave it."""
        self.has_tilted = dict.fromkeys(self.steered, False)
        """By each of those walls, whether steering has tilted it, so that it may meet any other."""
        self._primitives, self._has_solids = scene.primitives, has_solids(scene)
        self.holds_stress = False
        self.moving = bool(self.steered) or any(wall.moves for wall in self._walls)
        self.has_servos = self.may_be_put_back = False
        for motion in [*self.steered.values(), *(stage for wall in self._walls for stage in wall.motion)]:
            self._allow_for(motion)

        starts = [start_of(scene, number, number in self.steered) for number in range(len(self._walls))]
        self._starts = wp.array(starts, dtype=poses.WallStart, device=self._device)
        self.courses = wp.zeros(len(self._walls), courses.Course, device=self._device)
        self.poses = wp.empty((loop.schedule.max_batch_length, len(self._walls)), Pose, device=self._device)
        self._forecasts = wp.zeros((len(self._walls), servo.TRIAL_SPEEDS), wp.int64, device=self._device)
        self._pooled_readings = wp.zeros((len(loads.servos) if ranks.size > 1 else 0, 1), Total, device=self._device)
        self._make_states(checkpoint)
        walls = self.on_device = poses.Walls()
        walls.starts, walls.states, walls.poses = self._starts, self._states, self.poses
        walls.datum, walls.dt = datum, scene.dt
        self.bodies = (
            WallBodies(scene, checkpoint, walls, loop.schedule, loads, self.courses) if scene.free_walls else None
        )
        self._areas = WallAreas(scene, loop.schedule, self.poses, self._states)
        self._launch_pose_kernel()

    def _make_states(self, checkpoint: Checkpoint) -> None:
        now = checkpoint.steps if checkpoint.is_saved else -1
        stages: list[Stage] = []
        states, last = [], Stage()
        last.first_step = NEVER
        for wall in self._walls:
            own = [stage_of(wall, motion, self._dt) for motion in wall.stages]
            passed = sum(int(stage.first_step) <= now for stage in own[1:])
            for stage in own[passed + 1 :]:
                stage.launches = int(wall.body is not None)
            state = WallState()
            state.stage, state.next_stage = own[passed], len(stages) + passed
            state.center, state.turn = wp.vec3d(*wall.pivot), wp.quat_identity(wp.float64)
            states.append(state)
            stages += [*own[1:], last]
        self._stages = wp.array(stages, dtype=Stage, device=self._device)
        self._states = wp.array(states, dtype=WallState, device=self._device)
        # A program may have given the walls of a resumed scene their first stages, and its state then has none.
        has_begun = any(step_at(stage.start, self._dt) <= now for wall in self._walls for stage in wall.motion)
        if self.steered or has_begun or "wall_since" in checkpoint.arrays:
            rows = self._states.numpy().copy()
            for name in _SAVED_FIELDS:  # States of formats 1 to 4 have no `servo_touches`.
                rows[name] = checkpoint.array(f"wall_{name}", rows[name], is_optional=name == "servo_touches")
            for number, motion in self.steered.items():
                if rows["is_steered"][number]:
                    rows["stage"][number] = stage_of(self._walls[number], motion, self._dt).numpy_value()  # type: ignore[attr-defined]
            rows["is_commanded"] = checkpoint.array("wall_is_commanded", rows["is_commanded"], is_optional=True)
            if (commanded := rows["is_commanded"] == 1).any():
                for name in _COMMANDED_FIELDS:
                    saved = checkpoint.array(f"wall_stage_{name}", rows["stage"][name])
                    rows["stage"][name][commanded] = saved[commanded]
            for number, motion in self.steered.items():
                turned_about = rows["turn"][number][:3]  # A quaternion lies along its axis.
                self._note_tilt(number, [*motion.spins, rows["stage"]["angular_velocity"][number], turned_about])
            self._states.assign(rows)

    @property
    def have_extras(self) -> bool:
        """Whether any wall may have a belt, wear or a servo."""
        return self._has_own_state or any(wall.wear_scale or any(wall.surface_velocity) for wall in self._walls)

    @property
    def _has_own_state(self) -> bool:
        """Whether the walls' states must be saved, because the scene and the time do not say where the walls are."""
        return bool(self.steered) or any(wall.motion or wall.body for wall in self._walls)

    def _note_tilt(self, wall: int, axes: Sequence[Vector]) -> None:
        is_tilted = wall in self._primitives and tilts(self._primitives[wall], axes)
        self.has_tilted[wall] = self.has_tilted.get(wall, False) or is_tilted

    def _allow_for(self, motion: Motion) -> None:
        self.may_be_put_back |= motion.removed
        self.holds_stress |= bool(motion.servo and motion.servo.stress)
        if motion.servo and not self.has_servos:
            self.has_servos = True
            self._loop.end_batches_every(SERVO_STEPS)

    def _launch_forecasts(self) -> None:
        self._launch_pose_kernel()
        if self.holds_stress:
            self._areas.launch_servo_forces()
        self.launch_forecast(self._states, self._forecasts, self._has_solids)

    def _launch_choice(self, readings: wp.array) -> None:
        inputs = [self._loop.schedule, wp.float64(self._dt), self._loads, readings, self._forecasts, self._states]
        launching.launch(servo.choose_speeds, (len(self._walls), lanes_on(self._device)), inputs)

    def launch_servos(self) -> None:
        """Have the servos choose their speeds, if that is due and not yet done. Ranks have always done it already."""
        if self.has_servos and self._ranks.size == 1:
            self._launch_forecasts()
            self._launch_choice(self._loads.servos)

    def launch_servos_on_ranks(self, add_up: AddUp) -> None:
        """Do that from the readings and forecasts of all ranks. They call this as soon as a choice may be due."""
        if self.has_servos and self._ranks.size > 1:
            self._launch_forecasts()
            inputs = [self._loop.schedule, self._loads, self._states, self._pooled_readings]
            launching.launch(servo.hand_in_readings, (len(self._pooled_readings), lanes_on(self._device)), inputs)
            add_up(self._pooled_readings.view(wp.int64))
            add_up(self._forecasts)
            self._launch_choice(self._pooled_readings)

    def _launch_pose_kernel(self) -> None:
        launching.launch(poses.pose_walls, self.poses.shape, [self.on_device, self._loop.schedule])
        if self.bodies:
            self.bodies.launch_place()

    def launch_poses(self, with_stages: bool = False) -> None:
        """Place the moving walls for the next batch. A list allows for one stage, so stages begin only at a rebuild."""
        self.launch_servos()
        if with_stages and (self._count_changes or any(wall.motion for wall in self._walls)):
            launching.launch(
                poses.begin_stages, 1, [self._loop.schedule, wp.float64(self._dt), self._stages, self._states]
            )
        if self.moving:
            self._launch_pose_kernel()
        if with_stages and (self.steered or self.bodies):
            launching.launch(courses.set_courses, 1, [self.on_device, self._loop.schedule, self.courses])

    def motion_of(self, wall: int, steps: int) -> Motion:
        """The stage that a wall is in, after this many steps."""
        state, stages = self._states.numpy()[wall], self._walls[wall].stages
        begun = [stage for stage in stages if step_at(stage.start, self._dt) <= steps]
        motion = self.steered[wall] if state["is_steered"] else begun[-1]
        return as_commanded(motion, state["stage"], steps) if state["is_commanded"] else motion

    @property
    def needs(self) -> tuple[object, ...]:
        """All that steering can change about which kernels a frame launches."""
        return self.has_servos, self.holds_stress, self.may_be_put_back, dict(self.has_tilted)

    def allow_steering(self, wall: int, motion: Motion, axes: Sequence[Vector]) -> None:
        """Give a wall its leeway, and allow for turns about these axes. `motion` is the one that it has."""
        if wall not in self.steered:
            self._starts[wall : wall + 1].assign([start_of(self._scene, wall, is_steered=True)])
            self.steered[wall], self.moving = motion, True
        self._note_tilt(wall, axes)

    def steer(self, wall: int, motion: Motion, kept_ends: Sequence[str] = ()) -> None:
        """Give a wall this motion from where it is now, until the next stage of its scene.

        `kept_ends` names the ends of a move to a pose that still hold: "shift_end", "turn_end" or both.
        """
        self.launch_servos()
        self._allow_for(motion)
        self.allow_steering(wall, motion, motion.spins)
        self.steered[wall], stage = motion, stage_of(self._walls[wall], motion, self._dt)
        if kept_ends:
            earlier = self._states.numpy()[wall]["stage"]
            for end in kept_ends:
                setattr(stage, end, int(earlier[end]))
        launching.launch(poses.steer_wall, 1, [self._loop.schedule, wp.float64(self._dt), wall, stage, self._states])

    def present_poses(self) -> np.ndarray:
        """A `Pose` for each wall."""
        with using(self._device):
            self.launch_poses()
        return np.array(self.poses.numpy()[0])

    def area_of(self, wall: int) -> float | None:
        """The area that the other walls now leave a plane [m²], or None if there is no such area."""
        with using(self._device):
            self.launch_poses()
            return self._areas.area_of(wall) if self._walls[wall].flat_normal else None

    @property
    def has_steered_stage(self) -> bool:
        """Whether any wall is in a stage that `steered` describes. This waits for the device."""
        return bool(self._states.numpy()["is_steered"].any())

    @property
    def evolving(self) -> list[wp.array]:
        return [self._states, self._forecasts, *(self.bodies.evolving if self.bodies else ())]

    def saved(self) -> dict[str, np.ndarray]:
        if not self._has_own_state:
            return {}
        self.launch_servos()  # A choice of speed that is due now is made first, since a resumed run would not.
        rows = self._states.numpy()
        arrays = {f"wall_{name}": rows[name].copy() for name in _SAVED_FIELDS}
        if rows["is_commanded"].any():
            arrays["wall_is_commanded"] = rows["is_commanded"].copy()
            arrays |= {f"wall_stage_{name}": rows["stage"][name].copy() for name in _COMMANDED_FIELDS}
        return arrays | (self.bodies.saved() if self.bodies else {})

"""The owner of the walls' courses and poses, which moves them on from stage to stage."""

import math

import numpy as np
import warp as wp

from warp_examples.core.reduce import lanes_on
from warp_examples.dem.data.checkpoint import saved_array
from warp_examples.dem.data.poses import CYLINDER, MESH, PLANE, SERVO_STEPS, Pose, Stage, WallState
from warp_examples.dem.data.wall_loads import Loads
from warp_examples.dem.scene.motion import Motion, step_at
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Cylinder, Plane, Wall
from warp_examples.dem.step.servo_forecast import ServoForecast
from warp_examples.dem.walls import poses, servo
from warp_examples.domain.ranks import Ranks
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.loop import StepLoop

_SAVED_FIELDS = (
    "is_steered",
    "since",
    "center",
    "turn",
    "servo_step",
    "servo_travel",
    "servo_speed",
    "servo_trim",
    "servo_has_arrived",
    "servo_touches",
)


def _start_pose(wall: Wall, reach: float) -> Pose:
    pose = Pose()
    pose.shape, pose.reach, pose.wears = MESH, reach, int(wall.wear > 0)
    pose.center = wp.vec3d(*np.array(wall.pivot))
    if isinstance(wall, Plane):
        pose.shape, pose.point, pose.direction = PLANE, wp.vec3d(*wall.point), wp.vec3d(*wall.normal)
    elif isinstance(wall, Cylinder):
        pose.shape, pose.point, pose.direction = CYLINDER, wp.vec3d(*wall.point), wp.vec3d(*wall.axis)
        pose.radius = wall.radius if wall.inside else -wall.radius
    return pose


def _stage(wall: Wall, motion: Motion, dt: float) -> Stage:
    stage = Stage()
    stage.first_step, stage.removed = step_at(motion.start, dt), int(motion.removed)
    stage.velocity, stage.angular_velocity = wp.vec3d(*motion.velocity), wp.vec3d(*motion.angular_velocity)
    stage.belt = wp.vec3d(*(motion.surface_velocity or wall.surface_velocity))
    if swing := motion.oscillation:
        stage.frequency = 2 * math.pi * swing.frequency
        stage.amplitude, stage.angle = wp.vec3d(*swing.amplitude), wp.vec3d(*swing.angle)
    if motion.servo:
        stage.servo_force, stage.servo_limit = motion.servo.force, motion.servo.max_speed
        stage.servo_direction = wp.vec3d(*(motion.servo.direction or getattr(wall, "normal")))  # noqa: B009
    return stage


class WallKinematics:
    """`poses[k, wall]` is where a wall is for step k of the batch."""

    forecast: ServoForecast
    """The engine sets it."""

    def __init__(self, scene: ResolvedScene, loop: StepLoop, loads: Loads, is_split: bool) -> None:
        self._is_split = is_split
        self._walls, self._dt, self._loop, self._loads = list(scene.walls), scene.dt, loop, loads
        self._device, self._count_changes = loop.schedule.clock.device, scene.count_changes
        self.steered: dict[int, Motion] = dict(scene.resumption.steered) if scene.resumption else {}
        """By wall, the last motion that a program gave it."""
        self.moving = bool(self.steered) or any(wall.moves for wall in self._walls)
        self.has_servos = self.may_return = False
        for motion in [*self.steered.values(), *(stage for wall in self._walls for stage in wall.motion)]:
            self._allow_for(motion)

        start = [_start_pose(wall, reach) for wall, reach in zip(self._walls, scene.wall_reaches, strict=True)]
        self._start = wp.array(start, dtype=Pose, device=self._device)
        self.poses = wp.empty((loop.schedule.batch, len(self._walls)), Pose, device=self._device)
        self._forecasts = wp.zeros((len(self._walls), servo.TRIAL_SPEEDS), wp.int64, device=self._device)
        self._make_states(scene)
        self._launch_poses()

    def _make_states(self, scene: ResolvedScene) -> None:
        now, arrays = (scene.resumption.steps, scene.resumption.arrays) if scene.resumption else (-1, {})
        # A program may have given the walls of a resumed scene their first stages, and its state then has no courses.
        has_begun = any(step_at(stage.start, self._dt) <= now for wall in self._walls for stage in wall.motion)
        saved = arrays if self.steered or has_begun or "wall_since" in arrays else None
        stages: list[Stage] = []
        states, last = [], Stage()
        last.first_step = NEVER
        for wall in self._walls:
            own = [_stage(wall, motion, self._dt) for motion in wall.stages]
            passed = sum(int(stage.first_step) <= now for stage in own[1:])
            state = WallState()
            state.stage, state.next_stage = own[passed], len(stages) + passed
            state.center, state.turn = wp.vec3d(*np.array(wall.pivot)), wp.quat_identity(wp.float64)
            states.append(state)
            stages += [*own[1:], last]
        self._stages = wp.array(stages, dtype=Stage, device=self._device)
        self._states = wp.array(states, dtype=WallState, device=self._device)
        if saved is not None:
            rows = self._states.numpy().copy()
            saved = {"wall_servo_touches": rows["servo_touches"], **saved}  # formats 1 to 4 have none
            for name in _SAVED_FIELDS:
                rows[name] = saved_array(saved, f"wall_{name}", rows[name].shape, rows[name].dtype.type)
            for number, motion in self.steered.items():
                if rows["is_steered"][number]:
                    stage = _stage(self._walls[number], motion, self._dt)
                    rows["stage"][number] = stage.numpy_value()  # type: ignore[attr-defined]
            self._states.assign(rows)

    @property
    def have_extras(self) -> bool:
        """Whether any wall may have a belt, wear or a servo."""
        return self._has_history or any(wall.wear or any(wall.surface_velocity) for wall in self._walls)

    @property
    def _has_history(self) -> bool:
        """Whether the scene and the time are not enough to say where the walls are."""
        return bool(self.steered) or any(wall.motion for wall in self._walls)

    def _allow_for(self, motion: Motion) -> None:
        self.may_return |= motion.removed
        if motion.servo and not self.has_servos:
            self.has_servos = True
            self._loop.end_batches_every(SERVO_STEPS)

    def _launch_forecasts(self) -> None:
        self._launch_poses()
        self.forecast.launch(self._states, self._forecasts)

    def pool_forecasts(self, ranks: Ranks) -> None:
        """On several ranks, give each the forecasts of all, once, after the step before a choice of speed."""
        self._launch_forecasts()
        self._forecasts.assign(ranks.total(self._forecasts.numpy()))

    def _launch_servos(self) -> None:
        if self.has_servos:
            if not self._is_split:
                self._launch_forecasts()
            inputs = [self._loop.schedule, wp.float64(self._dt), self._loads, self._forecasts, self._states]
            wp.launch(servo.choose_speeds, (len(self._walls), lanes_on(self._device)), inputs)

    def _launch_poses(self) -> None:
        inputs = [self._loop.schedule, wp.float64(self._dt), self._start, self._states, self.poses]
        wp.launch(poses.pose_walls, self.poses.shape, inputs)

    def launch_placing(self, with_stages: bool = False) -> None:
        """Place the moving walls for the next batch. Stages begin only at a rebuild, since lists allow for one."""
        self._launch_servos()
        if with_stages and (self._count_changes or any(wall.motion for wall in self._walls)):
            wp.launch(poses.begin_stages, 1, [self._loop.schedule, wp.float64(self._dt), self._stages, self._states])
        if self.moving:
            self._launch_poses()

    def motion_of(self, wall: int, steps: int) -> Motion:
        """The stage that a wall is in, after this many steps."""
        if self._states.numpy()[wall]["is_steered"]:
            return self.steered[wall]
        return [stage for stage in self._walls[wall].stages if step_at(stage.start, self._dt) <= steps][-1]

    def steer(self, wall: int, motion: Motion) -> None:
        """Give a wall this motion from where it is now, until the next stage of its scene."""
        self._launch_servos()
        self._allow_for(motion)
        self.steered[wall], self.moving = motion, True
        stage = _stage(self._walls[wall], motion, self._dt)
        wp.launch(poses.steer_wall, 1, [self._loop.schedule, wp.float64(self._dt), wall, stage, self._states])

    def present_poses(self) -> np.ndarray:
        """A `Pose` for each wall."""
        with wp.ScopedDevice(self._device):
            self.launch_placing()
        return np.array(self.poses.numpy()[0])

    def saved(self) -> dict[str, np.ndarray]:
        if not self._has_history:
            return {}
        self._launch_servos()  # a choice of speed that is due now is made first, as on a resume it would not be
        rows = self._states.numpy()
        return {f"wall_{name}": rows[name].copy() for name in _SAVED_FIELDS}

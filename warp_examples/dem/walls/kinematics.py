"""Owns the walls' states and poses, and moves each wall on from one stage of its motion to the next."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import warp as wp

from warp_examples.core.checks import Vector
from warp_examples.core.reduce import lanes_on
from warp_examples.core.scenery import frame_around
from warp_examples.core.turns import using
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.poses import ENDLESS, MESH, SERVO_STEPS, Pose, Stage, WallState
from warp_examples.dem.data.wall_loads import Loads
from warp_examples.dem.scene.mesh import middle_of
from warp_examples.dem.scene.motion import STILL, Motion, step_at
from warp_examples.dem.scene.primitives import shape_number
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall
from warp_examples.dem.walls import poses, servo
from warp_examples.dem.walls.areas import WallAreas
from warp_examples.dem.walls.face_totals import FaceRows, face_rows
from warp_examples.dem.walls.relations import has_solids, tilts
from warp_examples.domain.ranks import Ranks
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.loop import StepLoop

_SERVO_FIELDS = ("servo_step", "servo_travel", "servo_speed", "servo_trim", "servo_has_arrived", "servo_touches")
_SAVED_FIELDS = ("is_steered", "since", "center", "turn", *_SERVO_FIELDS)


def _start_of(scene: ResolvedScene, number: int, rows: FaceRows) -> poses.WallStart:
    wall, start = scene.walls[number], poses.WallStart()
    start.reach, start.wears, start.center = scene.wall_reaches[number], int(wall.wear_scale > 0), wp.vec3d(*wall.pivot)
    start.axes, start.role, start.facets = wp.mat33d(np.eye(3)), ENDLESS, 1
    if wall.wear_scale:
        start.sliding_weight = wall.wear / wall.wear_scale
        start.impact_weight = wall.erosion / wall.wear_scale / scene.dt
        start.first_eroded_face = rows.erosion.get(number, 0) - rows.first.get(number, 0)
    if primitive := scene.primitives.get(number):
        start.shape, start.point = shape_number(primitive.shape), wp.vec3d(*primitive.point)
        start.can_be_jumped = int(primitive.can_be_jumped)
        start.direction, start.size = wp.vec3d(*primitive.direction), wp.vec3d(*primitive.dimensions)
        if any(primitive.direction):
            start.axes = wp.mat33d(frame_around(np.array(primitive.direction)))
        if solid := primitive.solid:
            start.shape, start.point = shape_number(solid.shape), wp.vec3d(*solid.middle)
            start.axes, start.slant = wp.mat33d(solid.axes), wp.vec3d(*solid.slant)
            start.role, start.facets = solid.role, sum(1 << facet for facet in solid.facets)
    else:
        start.shape, start.point = MESH, wp.vec3d(*middle_of(scene.meshes[number]))
    return start


def _stage(wall: Wall, motion: Motion, dt: float) -> Stage:
    stage = Stage()
    stage.first_step, stage.removed = step_at(motion.start, dt), int(motion.removed)
    stage.velocity, stage.angular_velocity = wp.vec3d(*motion.velocity), wp.vec3d(*motion.angular_velocity)
    stage.has_center, stage.center = int(motion.center is not None), wp.vec3d(*(motion.center or STILL))
    stage.belt = wp.vec3d(*(motion.surface_velocity or wall.surface_velocity))
    if swing := motion.oscillation:
        stage.frequency = 2 * math.pi * swing.frequency
        stage.amplitude, stage.angle = wp.vec3d(*swing.amplitude), wp.vec3d(*swing.angle)
    if motion.servo:
        stage.servo_force = motion.servo.force or motion.servo.stress  # A stress's force is not known yet.
        stage.servo_stress, stage.servo_limit = motion.servo.stress or 0.0, motion.servo.max_speed
        stage.servo_direction = wp.vec3d(*(motion.servo.direction or wall.flat_normal or STILL))
    return stage


class WallKinematics:
    """`poses[k, wall]` is where a wall is for step k of the batch."""

    launch_forecast: Callable[[wp.array, wp.array, bool], None]
    """The engine sets this to `ServoForecast.launch`."""

    def __init__(
        self, scene: ResolvedScene, checkpoint: Checkpoint, loop: StepLoop, loads: Loads, datum: wp.vec3d, ranks: Ranks
    ) -> None:
        self._ranks = ranks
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

        rows = face_rows(scene)
        starts = [_start_of(scene, number, rows) for number in range(len(self._walls))]
        self._starts, self._datum = wp.array(starts, dtype=poses.WallStart, device=self._device), datum
        self.poses = wp.empty((loop.schedule.max_batch_length, len(self._walls)), Pose, device=self._device)
        self._forecasts = wp.zeros((len(self._walls), servo.TRIAL_SPEEDS), wp.int64, device=self._device)
        self._make_states(checkpoint)
        self._areas = WallAreas(scene, loop.schedule, self.poses, self._states)
        self._launch_pose_kernel()

    def _make_states(self, checkpoint: Checkpoint) -> None:
        now = checkpoint.steps if checkpoint.is_saved else -1
        stages: list[Stage] = []
        states, last = [], Stage()
        last.first_step = NEVER
        for wall in self._walls:
            own = [_stage(wall, motion, self._dt) for motion in wall.stages]
            passed = sum(int(stage.first_step) <= now for stage in own[1:])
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
                self._note_tilt(number, [*motion.spins, rows["turn"][number][:3]])  # A quaternion lies along its axis.
                if rows["is_steered"][number]:
                    rows["stage"][number] = _stage(self._walls[number], motion, self._dt).numpy_value()  # type: ignore[attr-defined]
            self._states.assign(rows)

    @property
    def have_extras(self) -> bool:
        """Whether any wall may have a belt, wear or a servo."""
        return self._has_own_state or any(wall.wear_scale or any(wall.surface_velocity) for wall in self._walls)

    @property
    def _has_own_state(self) -> bool:
        """Whether the walls' states must be saved, because the scene and the time do not say where the walls are."""
        return bool(self.steered) or any(wall.motion for wall in self._walls)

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

    def pool_forecasts(self) -> None:
        """Give each rank the sum of all ranks' forecasts. Call this once, just before a choice of speed."""
        self._launch_forecasts()
        self._forecasts.assign(self._ranks.total(self._forecasts.numpy()))

    def _launch_servos(self) -> None:
        if self.has_servos:
            if self._ranks.size == 1:
                self._launch_forecasts()
            inputs = [self._loop.schedule, wp.float64(self._dt), self._loads, self._forecasts, self._states]
            wp.launch(servo.choose_speeds, (len(self._walls), lanes_on(self._device)), inputs)

    def _launch_pose_kernel(self) -> None:
        inputs = [self._loop.schedule, wp.float64(self._dt), self._datum, self._starts, self._states, self.poses]
        wp.launch(poses.pose_walls, self.poses.shape, inputs)

    def launch_poses(self, with_stages: bool = False) -> None:
        """Place the moving walls for the next batch. A list allows for one stage, so stages begin only at a rebuild."""
        self._launch_servos()
        if with_stages and (self._count_changes or any(wall.motion for wall in self._walls)):
            wp.launch(poses.begin_stages, 1, [self._loop.schedule, wp.float64(self._dt), self._stages, self._states])
        if self.moving:
            self._launch_pose_kernel()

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
        self._note_tilt(wall, motion.spins)
        stage = _stage(self._walls[wall], motion, self._dt)
        wp.launch(poses.steer_wall, 1, [self._loop.schedule, wp.float64(self._dt), wall, stage, self._states])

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

    def saved(self) -> dict[str, np.ndarray]:
        if not self._has_own_state:
            return {}
        self._launch_servos()  # A choice of speed that is due now is made first, since a resumed run would not.
        rows = self._states.numpy()
        return {f"wall_{name}": rows[name].copy() for name in _SAVED_FIELDS}

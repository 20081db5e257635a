"""Turns a scene's walls and their stages into the structs that kernels read, and a commanded stage back."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import warp as wp

from warp_examples.core.scenery import frame_around
from warp_examples.dem.data.poses import ENDLESS, MESH, NO_END, Stage
from warp_examples.dem.scene.mesh import middle_of
from warp_examples.dem.scene.motion import STILL, Motion, step_at
from warp_examples.dem.scene.primitives import shape_number
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.supports import Support, furthest_from
from warp_examples.dem.scene.walls import Wall
from warp_examples.dem.walls import poses
from warp_examples.dem.walls.face_totals import face_rows

_LEEWAY = 0.25  # in radii of the smallest particle, for a shift and again for a turn


def arm_of(scene: ResolvedScene, number: int) -> float:
    """Return how far from its `center` a wall can meet particles [m]. For an endless one this need only be rough."""
    wall = scene.walls[number]
    if mesh := scene.meshes.get(number):
        return float(np.linalg.norm(mesh.placed_vertices - wall.pivot, axis=1).max())
    extremes = wall.supports() or [Support(np.array(corner)) for corner in product(*scene.first_bounds.T)]
    return furthest_from(extremes, np.array(wall.pivot))


def start_of(scene: ResolvedScene, number: int, is_steered: bool) -> poses.WallStart:
    wall, start = scene.walls[number], poses.WallStart()
    start.reach, start.wears, start.center = scene.wall_reaches[number], int(wall.wear_scale > 0), wp.vec3d(*wall.pivot)
    start.axes, start.role, start.facets = wp.mat33d(np.eye(3)), ENDLESS, 1
    start.curvature = wall.curvature
    if is_steered or wall.body:
        start.leeway = _LEEWAY * scene.smallest_radius
        start.angular_leeway = start.leeway / (arm_of(scene, number) + scene.largest_radius)
    if wall.wear_scale:
        rows = face_rows(scene)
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


def stage_of(wall: Wall, motion: Motion, dt: float) -> Stage:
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


def as_commanded(base: Motion, stage: np.void, steps: int) -> Motion:
    """Return the motion that commands have made of `base`, given the device's `stage` after this many steps."""

    def rate(name: str, end: str) -> list[float]:
        return stage[name].tolist() if stage[end] == int(NO_END) or steps < stage[end] else [0.0] * 3

    swing = base.oscillation if stage["frequency"] else None
    return replace(
        base,
        velocity=rate("velocity", "shift_end"),  # type: ignore[arg-type]
        angular_velocity=rate("angular_velocity", "turn_end"),  # type: ignore[arg-type]
        center=stage["center"].tolist() if stage["has_center"] else None,
        oscillation=swing and replace(swing, amplitude=stage["amplitude"].tolist(), angle=stage["angle"].tolist()),
        servo=base.servo if stage["servo_force"] else None,
    )

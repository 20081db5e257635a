"""Which of a scene's walls could lie in one surface or meet in a fold, as far as that is known before a run.

See `meshes/coincident_walls.py` and `folds.py`.
"""

import math
from collections.abc import Callable, Mapping
from itertools import combinations

import numpy as np
import warp as wp

from warp_examples.dem.data.model import WallRelations
from warp_examples.dem.scene.primitives import SURELY_PARALLEL, Primitive
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall, are_parallel

COINCIDENT = 1.0e-3
"""Surfaces that are this close count as one [radii]. The float32 corners of an STL file are off by less."""


def _is_driven(wall: Wall) -> bool:
    turns_or_slides = any(stage.spins or any(stage.surface_velocity or ()) for stage in wall.stages)
    return _shifts(wall) or turns_or_slides or any(wall.surface_velocity)


def _shifts(wall: Wall) -> bool:
    return any(any(stage.velocity) or stage.servo or stage.oscillation for stage in wall.stages)


def _in_any_pair(scene: ResolvedScene, are_related: Callable[[Primitive, Primitive], bool]) -> list[int]:
    """The numbers of the primitive walls that are related in this way to another."""
    pairs = combinations(scene.primitives.items(), 2)
    return sorted({number for (i, first), (j, second) in pairs if are_related(first, second) for number in (i, j)})


def _coinciding(scene: ResolvedScene, is_steered: bool) -> list[int]:
    def may_coincide(wall: Primitive, other: Primitive) -> bool:
        tolerance = math.inf if is_steered or _shifts(wall) or _shifts(other) else COINCIDENT * scene.largest_radius
        return wall.shape == other.shape and wall.coincides_with(other, tolerance)

    return _in_any_pair(scene, may_coincide)


def _may_fold(first: Primitive, second: Primitive) -> bool:
    """Whether the two walls' normals can be at under a right angle where a particle touches both."""
    spins = ((spin, wall.direction) for wall in (first, second) for stage in wall.stages for spin in stage.spins)
    if not all(are_parallel(spin, direction, SURELY_PARALLEL) for spin, direction in spins):
        return True
    both_ways = (first, second), (second, first)
    return all(other.may_face(wall.flat_normal) for wall, other in both_ways if wall.flat_normal)


def folding(scene: ResolvedScene, is_steered: bool) -> list[int]:
    """The numbers of the planes and cylinders that may meet another in a fold. A steered wall may turn any way."""
    return _in_any_pair(scene, lambda wall, other: is_steered or _may_fold(wall, other))


def _likeness(scene: ResolvedScene) -> list[int]:
    table, materials = scene.material_table, scene.kinds.materials
    values = [([table.against(own, wall) for own in materials], wall.rigid) for wall in scene.walls]
    return [values.index(own) for own in values]


def _can_differ(scene: ResolvedScene, walls: Mapping[int, Wall], is_steered: bool) -> bool:
    """Whether these walls are several, and may differ in their contact parameters or their motion."""
    likeness, any_does_more = _likeness(scene), any(_is_driven(wall) or wall.wear for wall in walls.values())
    return len(walls) > 1 and (is_steered or any_does_more or len({likeness[number] for number in walls}) > 1)


def primitives_may_coincide(scene: ResolvedScene, is_steered: bool) -> bool:
    with_meshes = scene.meshes and scene.planes and _can_differ(scene, {**scene.meshes, **scene.planes}, is_steered)
    return bool(_coinciding(scene, is_steered) or with_meshes)


def make_relations(scene: ResolvedScene, is_steered: bool, device: wp.Device) -> WallRelations:
    def on_device(numbers: list[int]) -> wp.array:
        return wp.array(np.array(numbers, np.int32), dtype=wp.int32, device=device)

    relations = WallRelations()
    relations.planes = on_device(list(scene.planes))
    relations.coinciding, relations.likeness = on_device(_coinciding(scene, is_steered)), on_device(_likeness(scene))
    relations.folding = on_device(folding(scene, is_steered))
    relations.first_mesh = min(scene.meshes, default=0)
    relations.is_driven = on_device([int(_is_driven(wall)) for wall in scene.walls])
    relations.widest_gap = scene.widest_wall_gap
    relations.meshes_differ = int(_can_differ(scene, scene.meshes, is_steered))
    return relations

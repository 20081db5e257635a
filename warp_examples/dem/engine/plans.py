"""What follows from a scene before anything is allocated: its kernels, its constants and the range of its numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import warp as wp

from warp_examples.core import precise
from warp_examples.core.compiling import load_modules
from warp_examples.core.reduce import lanes_on
from warp_examples.dem.cell import flips
from warp_examples.dem.cell import motion as cell_motion
from warp_examples.dem.data import accumulators, body_store, particle_attributes
from warp_examples.dem.data.contact_list import block_threads_on
from warp_examples.dem.data.force_sums import strengths
from warp_examples.dem.data.model import Variant
from warp_examples.dem.engine.memory import roomy_layout
from warp_examples.dem.insertion import enclosures, placement, removal, timetable
from warp_examples.dem.insertion.dense import fills, relaxation, surroundings
from warp_examples.dem.laws.conduction import Conduction
from warp_examples.dem.laws.custom.exchanges import exchange_parameters
from warp_examples.dem.laws.custom.forces import NO_FORCES, Particle, chained_parameters
from warp_examples.dem.laws.law import Contact
from warp_examples.dem.meshes import mesh_bodies, mesh_search, proximity, work_assignment
from warp_examples.dem.meshes.centre_forces import make_centre_kernel
from warp_examples.dem.meshes.surface_forces import make_surface_kernel
from warp_examples.dem.neighbors import (
    activation,
    deformed_search,
    history_kernels,
    list_memory,
    pair_search,
    parts,
    segments,
)
from warp_examples.dem.scene.clumps.shapes import unit_shape
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall
from warp_examples.dem.step import group_sums, solid_fraction
from warp_examples.dem.step.clump_motion import make_body_kernel, make_sphere_kernel
from warp_examples.dem.step.integration import make_finish, written_records
from warp_examples.dem.step.kernel import make_step_kernel
from warp_examples.dem.step.servo_forecast import make_forecast_kernel
from warp_examples.dem.walls import areas, body_motion, courses, load_totals, poses, servo
from warp_examples.dem.walls.relations import Steered, folding, has_solids, primitives_may_coincide
from warp_examples.dem.walls.search import make_search_kernel
from warp_examples.neighbors.sort import compile_sorting
from warp_examples.particles.space import Space, aligned_origin, make_space


def space(scene: ResolvedScene) -> Space:
    """Return the fixed-point space that suits the scene's radii, origin and periods."""
    radius = scene.kinds.radius.astype(np.float32)
    smallest, largest = float(radius.min()), float(radius.max())
    origin = scene.earlier.origin if scene.earlier else aligned_origin(scene.bounds.mean(0), largest)
    return make_space(smallest, largest, origin.tolist(), scene.periodic)


def decisive_rows(scene: ResolvedScene) -> np.ndarray:
    """Return the few rows of `scene.kinds` that give the same kernels, ranges and resolutions as all rows do."""
    kinds, forces = scene.kinds, scene.full_forces()
    rows = [0, kinds.radius.argmin(), kinds.radius.argmax(), kinds.mass.argmin(), forces.argmin()]
    rows += [strengths(kinds.radius, forces).argmax(), *np.unique(kinds.material, return_index=True)[1]]
    for material in kinds.materials:  # The reach of adhesion depends on each material's largest radius.
        rows.append(np.where(kinds.material == material, kinds.radius, 0).argmax())
    return np.unique(np.array(rows))


def crowding(scene: ResolvedScene) -> int:
    """Return the power of two by which a sphere's contacts can outnumber those of loose spheres that touch."""
    overlapping = max(unit_shape(shape).volume_ratio for shape in scene.clump_shapes) if scene.has_clumps else 1.0
    layers = 4 if scene.contact.spins and scene.contact_reach > scene.smallest_radius else 1
    return int(layers * 2 ** math.ceil(math.log2(overlapping) - 1e-9))


def variant(
    scene: ResolvedScene, device: wp.Device, on_ranks: bool, steered: Steered, has_new_gravity: bool
) -> Variant:
    """Return the variant of the step kernel, given whether a program has steered a wall or changed gravity.

    A CPU gains nothing from `is_simple_scene`, and most other features cost it almost nothing. So it leaves them on,
    and compiles fewer kernels.
    """
    has_new_gravity = has_new_gravity or any(change.sets_gravity for change in scene.changes)
    has_coincident_walls, spins = primitives_may_coincide(scene, steered), scene.contact.spins
    has_folds = spins and (device.is_cpu or bool(folding(scene, steered)))
    is_simple_scene = device.is_cuda and not (steered or has_new_gravity or has_coincident_walls or has_folds)
    has_obstacles = any(wall.can_be_jumped for wall in scene.primitives.values())
    for wall in scene.walls:
        does_more = wall.moves or wall.wear_scale or any(wall.surface_velocity)
        is_simple_scene = is_simple_scene and wall.flat_normal is not None and not does_more and not any(scene.periodic)
    return Variant(
        scene.device_law,
        has_materials=len(scene.kinds.materials) > 1,
        is_simple_scene=is_simple_scene,
        has_sinks=bool(scene.sinks) or device.is_cpu,
        has_obstacles=spins and (has_obstacles or device.is_cpu),
        on_ranks=on_ranks or device.is_cpu,
        has_clumps=scene.has_clumps,
        has_damping_groups=spins and (scene.has_damping_groups or device.is_cpu),
        has_coincident_walls=has_coincident_walls,
        has_folds=has_folds,
        has_solids=has_solids(scene),
        has_free_primitives=any(wall.body for wall in scene.primitives.values()) or device.is_cpu,
        has_one_mesh=device.is_cuda and len(scene.meshes) == 1 and not any(scene.periodic),
        culls_pairs=device.is_cpu and not scene.cell_motion,
        deforms=bool(scene.cell_motion),
        forces=NO_FORCES if scene.has_clumps else scene.device_forces,
    )


def mesh_kernel(variant: Variant) -> wp.Kernel:
    law, finish = variant.law, make_finish(variant.law, is_simple_scene=False, has_clumps=variant.has_clumps)
    if law.spins:
        return make_surface_kernel(law, finish, variant.has_clumps, variant.has_one_mesh)
    return make_centre_kernel(law, finish)


def constants(scene: ResolvedScene, device: wp.Device) -> tuple[Any, wp.array]:
    """Return the law's constants for pairs, indexed by both materials, and for walls, by material and wall.

    If all particles have one material, kernels index it as 0, and the constants for pairs are a single struct.
    """
    table, in_use = scene.material_table, scene.kinds.materials
    numbers = in_use if len(in_use) == 1 else list(range(max(in_use) + 1))

    heat, users = scene.heat_table, exchange_parameters(scene.exchanges, Contact, device)

    def with_flows(own: Any, conduction: Any) -> Any:
        if scene.device_law.exchange is None:
            return own
        whole = scene.device_law.constants_type()
        whole.own, whole.conduction, whole.users = own, conduction or Conduction(), users
        return whole

    def of_pair(first: int, second: int) -> Any:
        own = table.own(first).constants(other=table.between(first, second))
        return with_flows(own, heat.between(first, second) if heat and {first, second} <= {*in_use} else None)

    def of_wall(material: int, wall: Wall) -> Any:
        own = table.own(material).constants(wall.rigid, table.against(material, wall))
        return with_flows(own, heat.against(material, wall) if heat and material in in_use else None)

    def as_array(rows: list[list[Any]]) -> wp.array:
        flat = wp.array([item for row in rows for item in row], dtype=scene.device_law.constants_type, device=device)
        return flat.reshape((len(rows), len(rows[0])))

    walls = [[of_wall(i, wall) for wall in scene.walls] for i in numbers]
    if len(in_use) == 1:
        return of_pair(in_use[0], in_use[0]), as_array(walls)
    return as_array([[of_pair(*sorted((first, second))) for second in numbers] for first in numbers]), as_array(walls)


def force_parameters(scene: ResolvedScene, device: wp.Device) -> Any:
    """Return the filled struct that the scene's `device_forces` take."""
    of_forces = chained_parameters(scene.forces, device)
    if scene.device_forces.inflows is None:
        return of_forces
    both = scene.device_forces.parameters_type()
    both.own, both.earlier = exchange_parameters(scene.exchanges, Particle, device), of_forces
    return both


def sorts_seldom(scene: ResolvedScene) -> bool:
    """Whether steps are so short, as for stiff particles, that moving a radius at 1 m/s takes hundreds of them."""
    return scene.smallest_radius / scene.dt > 500 and scene.steps_per_frame >= 250


def compile_kernels(scene: ResolvedScene, device: wp.Device, more: Sequence[Any], on_ranks: bool = False) -> None:
    """Compile or load the modules that a run of this scene will launch kernels from, and those in `more`."""
    chosen, stages = (
        variant(scene, device, on_ranks, {}, False),
        [stage for wall in scene.walls for stage in wall.motion],
    )
    modules = [*more, pair_search, segments, list_memory, precise]
    modules += [make_step_kernel(chosen).module, make_step_kernel(chosen.observer).module]
    optional = (
        (chosen.law.springs, history_kernels),
        (device.is_cpu, parts),
        (scene.primitives, make_search_kernel(chosen.has_solids).module),
        (any(stage.servo and stage.servo.stress for stage in stages), areas),
        (scene.free_walls, courses),
        (scene.meshes, mesh_bodies),
        (scene.meshes, work_assignment),
        (any(stage.removed for stage in stages), proximity),
        (chosen.has_materials or on_ranks or scene.bonds, particle_attributes),
        (roomy_layout(scene, scene.count, device).idle_pairs or (on_ranks and device.is_cuda), activation),
        (scene.count_changes, timetable),
        (scene.sinks, removal),
        (scene.reads_solid_fraction, solid_fraction),
        (scene.sources, placement),
        (scene.sources and scene.meshes, enclosures),
    )
    modules += [module for is_needed, module in optional if is_needed]
    if any(source.solid_fraction for source in scene.sources):
        modules += [fills, relaxation, surroundings]
    if scene.cell_motion:
        modules += [cell_motion, flips, deformed_search, accumulators]
    if scene.has_clumps:
        modules += [body_store, make_body_kernel(scene.device_forces, chosen.law.flowing).module]
        modules += [make_sphere_kernel(chosen.has_sinks, written_records(chosen.law)).module]
    if scene.has_damping_groups:
        modules += [group_sums, group_sums.make_summing_kernel(chosen.law.is_hertzian, chosen.has_solids).module]
    if scene.walls or scene.count_changes or scene.bonds:
        modules += [poses, load_totals, accumulators]
    if any(stage.servo for stage in stages):
        modules += [servo, make_forecast_kernel(chosen.law, chosen.has_solids).module]

    compile_sorting(device)
    load_modules(modules, device, block_threads_on(device))
    if scene.free_walls:
        wp.load_module(body_motion, device=device, block_dim=lanes_on(device))
    for module in (mesh_search, mesh_kernel(chosen).module) if scene.meshes else ():
        wp.load_module(module, device=device, block_dim=mesh_search.BLOCK if device.is_cuda else 1)

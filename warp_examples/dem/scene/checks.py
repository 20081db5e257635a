"""The checks of a scene as a whole, which run before anything is compiled."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from warp_examples.core.checks import Number, OneOf, within
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import HOLDS, STATUS
from warp_examples.dem.laws.custom.laws import UserLaw
from warp_examples.dem.scene.cell_checks import check_cell
from warp_examples.dem.scene.clumps.shapes import unit_shape
from warp_examples.dem.scene.flow_checks import check_flows
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.reports import QUANTITIES, Report
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.resting import warnings_about_bodies
from warp_examples.dem.scene.resumption import Resumption, check_edits
from warp_examples.dem.scene.sieve import WIDEST_SIZE_RATIO, least_size_beside
from warp_examples.dem.scene.size_bins import SizeBin
from warp_examples.dem.scene.sources import Source
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.scene.wall_checks import check_walls
from warp_examples.dem.scene.walls import MOST_WALLS
from warp_examples.errors import InputError
from warp_examples.particles.columns import TEMPERATURE
from warp_examples.particles.space import nearest_image

_FEWEST_STEPS_IN_A_CYCLE = 20
_SAMPLES_FOR_MESHES = 64
_TABLE_OF = {"bonds": "[bonds]", "cell_motion": "[[domain.motion]]", "heat_table": "[heat]"}
_ANOTHER_LAW = "use hertz or hooke, as --scene bed does"


def check_scene(scene: ResolvedScene, resumption: Resumption | None) -> None:
    check_edits(scene, resumption)
    _check_lists(scene)
    _check_densities(scene)
    _check_wall_contacts(scene)
    _check_sizes(scene)
    _check_law(scene)
    if resumption is None or (resumption.as_saved and resumption.as_saved.bonds != scene.bonds):
        _check_existing_bonds(scene)
    _check_periods(scene)
    check_cell(scene)
    check_flows(scene)
    check_walls(scene)
    for number, largest in scene.largest_bins.items():
        with within(f"[[source]] {scene.source_names[number]!r}"):
            _check_space_for(scene, scene.sources[number], largest)
    for number, report in enumerate(scene.reports, 1):
        with within(f"[[report]] {number}"):
            _check_report(scene, report)
    for number, wall in enumerate(scene.walls):
        for stage in wall.stages:
            check_stage(scene, number, stage)


def warnings_about(scene: ResolvedScene) -> Iterator[str]:
    """Yield a warning for each thing that is allowed, but is unlikely to be meant."""
    if scene.dt > scene.time_steps.longest:
        yield (
            f"dt = {scene.dt:g} s is likely to be unstable for this material and its smallest particle. "
            f"{scene.time_steps.usual:.2g} s is safe."
        )
    yield from warnings_about_bodies(scene)
    for report in scene.reports:
        if reason := report.why_unreadable(scene.dt * scene.steps_per_frame, scene.duration):
            yield reason
    if scene.heat_table is None and scene.spheres and TEMPERATURE in scene.spheres.extra_columns:
        yield "the particles' temperatures are not used, since the scene has no [heat]"
    if scene.heat_table and (softer := scene.heat_table.softer_true_moduli(scene.kinds.materials)):
        yield f"true_youngs_modulus = {softer[0]:g} is under the law's youngs_modulus; check that it is in Pa"
    are_bonded = scene.spheres and scene.spheres.bonds
    if scene.bonds and scene.duration and scene.bonds.start > scene.duration and not are_bonded:
        yield "the bonds are not made within the scene's duration; check their start"


def _check_lists(scene: ResolvedScene) -> None:
    if scene.particles is None and not scene.sources and not scene.earlier:
        raise InputError("there are no particles; give some, or a source")
    if len(scene.walls) > MOST_WALLS:
        raise InputError(f"a scene has at most {MOST_WALLS} walls; join the others into a mesh")
    names = {"walls": scene.wall_names, "sources": scene.source_names, "sinks": scene.sink_names}
    names["clumps"] = [clump.name for clump in scene.clumps]
    names["materials"] = [material.name for material in scene.materials]
    names["reports"] = [report.title for report in scene.reports]
    for plural, given in names.items():
        if repeated := [name for name, times in Counter(given).items() if times > 1]:
            raise InputError(f"two {plural} are named {repeated[0]!r}; give each its own name")


def _check_densities(scene: ResolvedScene) -> None:
    used = scene.spheres.material_densities if scene.spheres else ()
    for material in scene.materials:
        if any(name == material.name and density != material.density for name, density in used):
            raise InputError(
                f"the particles' masses came from the density that {material.name!r} had when their file was read. "
                f"To change it, read the scene with overrides={{'material.{material.name}.density': ...}}."
            )


def _check_existing_bonds(scene: ResolvedScene) -> None:
    """Refuse a bond that the contact list cannot reach, which would be lost without a message."""
    spheres = scene.spheres
    if not spheres or not spheres.bonds:
        return
    if scene.bonds is None:
        raise InputError("the particles are bonded, so the scene needs bonds that say how stiff and strong those are")
    contacts = spheres.bonds.contacts
    holds = contacts["contact_bond"][:, STATUS] == HOLDS
    first, second = contacts["contact_particle"][holds], contacts["contact_key"][holds]
    apart = nearest_image(spheres.position[first] - spheres.position[second], scene.periodic)
    gaps = np.linalg.norm(apart, axis=1) - spheres.radius[first] - spheres.radius[second]
    if len(gaps) and gaps.max() > scene.reach:
        one, other = (spheres.locate(int(rows[gaps.argmax()])) for rows in (first, second))
        raise InputError(
            f"the bond between {one} and {other} spans {gaps.max():.3g} m, which the scene's bonds cannot. "
            "Give the scene the gap of bonds and the periodic axes that it was made with."
        )


def _check_wall_contacts(scene: ResolvedScene) -> None:
    table = scene.material_table
    for name, wall in zip(scene.wall_names, scene.walls, strict=True):
        if isinstance(wall.contact, Law) and wall.contact.name != scene.contact.name:
            raise InputError(f"the wall {name!r} must use the particles' law, {scene.contact.name}")
        with within(f"[[wall]] {name!r}"):
            table.against(table.default, wall)


def _check_sizes(scene: ResolvedScene) -> None:
    kinds, particles, law = scene.kinds, scene.particles, scene.contact

    def described(radius: float) -> str:
        if isinstance(particles, Spheres) and radius in particles.radius:
            return f"{radius:g} ({particles.locate(int((particles.radius == radius).argmax()))})"
        sources = [size_bin.source for size_bin in scene.size_bins if radius in size_bin.kinds(0).radius]
        if not sources:
            return f"{radius:g}"
        key = "sieve" if scene.sources[sources[0]].sieve else "diameters"
        return f"{radius:g} (the {key} of [[source]] {scene.source_names[sources[0]]!r})"

    smallest, largest = kinds.radius.min(), kinds.radius.max()
    if largest > WIDEST_SIZE_RATIO * smallest * (1 + 1e-6):
        finest = described(smallest)
        cut = f". Cut that sieve's fine tail with min_size = {least_size_beside(2 * largest):.3g} or more"
        raise InputError(
            f"radii run from {finest} to {described(largest)}; the widest ratio is 1:{WIDEST_SIZE_RATIO}"
            + (cut if "(the sieve of" in finest else "")
        )
    any_frozen = particles is not None and particles.frozen.any()
    if not law.spins and (np.ptp(kinds.mass) > 1e-6 * kinds.mass[0] or any_frozen):
        raise InputError(f"the {law.name} law needs equal masses and none frozen; {_ANOTHER_LAW}")


def _check_law(scene: ResolvedScene) -> None:
    law, smallest = scene.contact, scene.smallest_radius
    if not law.spins and (scene.has_clumps or scene.bonds or any(force.written.returns_two for force in scene.forces)):
        raise InputError(f"the {law.name} law has no spin, which clumps, bonds and torques need; {_ANOTHER_LAW}")
    Number(high=2 * smallest)("reach", law.reach)
    if scene.bonds:
        with within("[bonds]"):
            Number(high=smallest)("gap", scene.bonds.gap)
    # A law without spin meets walls with centres, and a wall's own reach may then be anything.
    reach = max([scene.contact_reach, *scene.wall_reaches]) if law.spins else scene.contact_reach
    if reach > 2 * smallest:
        raise InputError(
            f"some contacts would reach across {reach:.3g} m, more than the smallest diameter. "
            "Check each reach; or for adhesion, use less surface_energy or a higher youngs_modulus."
        )
    if isinstance(law, UserLaw) and not scene.full_forces().all():
        raise law.written.mistake("gives no force at any overlap, for some of the particles; set its Response's normal")


def _check_periods(scene: ResolvedScene) -> None:
    if not any(scene.periodic):
        return
    needed = 4 * scene.largest_radius + 2 * scene.reach
    for axis, period in zip("xyz", scene.periodic, strict=True):
        if period is not None and not needed < period[1] - period[0] < np.inf:
            raise InputError(
                f"the periodic box is {period[1] - period[0]:g} long in {axis}, so a particle could touch another "
                f"on both sides. Make it longer than {needed:g}, twice the largest diameter"
                + (" and the reach." if scene.reach else ".")
            )
    if not scene.has_clumps:
        return
    # A clump's spheres never touch each other, so a clump that is too long would pass through its own images.
    sized = [(size_bin.shape, size_bin.radius) for size_bin in scene.size_bins]
    if given := scene.grouping:
        sized += [(shape, given.radius[given.kind == kind].max(initial=0)) for kind, shape in enumerate(given.shapes)]
    shortest = min(period[1] - period[0] for period in scene.periodic if period)
    for shape, radius in sized:
        if (across := 2 * radius * unit_shape(shape).extent) > shortest:
            raise InputError(f"the clump {shape.name!r} could touch its own image; make each period over {across:g}")


def _check_space_for(scene: ResolvedScene, source: Source, largest: SizeBin) -> None:
    """Refuse a source in which the walls leave no space. A wall that may have moved away in time is not counted."""
    points, radius = largest.centres.samples(), float(largest.radii.max())
    fills_at_once = source.start == 0 and source.mass_rate is None
    for number, wall in (*scene.primitives.items(), *scene.meshes.items()):
        if wall.stage_at(0.0).removed or (wall.moves and not fills_at_once):
            continue
        if number in scene.meshes:
            points = points[:_SAMPLES_FOR_MESHES]
        points = points[wall.distances(points, radius) >= radius * (1 - 1e-6)]
        if not len(points):
            raise InputError(
                f"{source.region_key} is inside or behind the wall {scene.wall_names[number]!r}, so it has no room "
                f"for a sphere of diameter {2 * radius:g}. Move it, or check which way the wall faces."
            )


def _check_report(scene: ResolvedScene, report: Report) -> None:
    if (part := QUANTITIES[report.quantity].needs) and not getattr(scene, part):
        raise InputError(f"{report.quantity} needs a scene with {_TABLE_OF[part]}")
    if report.quantity == "mixing_index" and len(scene.kinds.materials) < 2:
        raise InputError("mixing_index needs particles of two materials or more; give each kind a [[material]]")
    if report.sink is not None:
        OneOf(tuple(scene.sink_names), "sinks")("sink", report.sink)
    if report.wall is None:
        return
    known_wall = OneOf(tuple(scene.wall_names), "walls")
    number = scene.wall_names.index(known_wall("wall", report.wall))
    wall = scene.walls[number]
    if report.quantity in ("wear", "wear_rate") and not wall.wear_scale:
        raise InputError(f"wall names {report.wall!r}, which does not wear; give it a wear or an erosion above 0")
    if report.quantity == "heat_flow" and wall.temperature is None:
        raise InputError(f"wall names {report.wall!r}, which is insulated; give it a temperature")
    if report.quantity == "wear_rate" and number not in scene.meshes:
        raise InputError(f"wall names a {wall.shape}, and only a mesh has a depth of wear; ask for wear")
    if report.quantity == "sinkage" and not wall.supports():
        raise InputError(f"wall names {report.wall!r}, which is endless, and so has no lowest point to sink")
    if report.base is not None:
        base = scene.wall_named(known_wall("base", report.base))
        if base is wall or not base.flat_normal or not (wall.flat_normal or number in scene.meshes):
            raise InputError("base must name a plane, and wall another plane or a mesh")
        if wall.flat_normal and np.dot(wall.flat_normal, base.flat_normal) > -0.999:
            raise InputError(f"base names {report.base!r}, which does not face {report.wall!r}")


def check_stage(scene: ResolvedScene, number: int, stage: Motion) -> None:
    """Refuse a motion that the wall of this number cannot have."""
    wall, name = scene.walls[number], scene.wall_names[number]
    wall.require_repeatable(name, stage, scene.periodic, scene.largest_radius)
    turn = sum(math.hypot(*spin) for spin in stage.spins) * scene.dt
    if turn > wall.widest_turn:
        safe_step = 0.9 * scene.dt * wall.widest_turn / turn
        raise InputError(
            f"the wall {name!r} turns by {turn:.2g} radians in a step, so it could sweep through particles "
            f"unnoticed. Check that angular_velocity is in rad/s, or use dt = {safe_step:.2g}."
        )
    if stage.oscillation and stage.oscillation.frequency * scene.dt * _FEWEST_STEPS_IN_A_CYCLE > 1:
        safe_step = 0.9 / (stage.oscillation.frequency * _FEWEST_STEPS_IN_A_CYCLE)
        raise InputError(
            f"[[wall]] {name!r}: the oscillation's frequency leaves under {_FEWEST_STEPS_IN_A_CYCLE} steps for a "
            f"cycle. Check that it is in Hz, or use dt = {safe_step:.2g}."
        )

"""What can be refused about a scene as a whole, before anything is compiled."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from warp_examples.core.checks import Number, within
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import HOLDS, STATUS
from warp_examples.dem.laws.custom.laws import UserLaw
from warp_examples.dem.scene.clearance import require_clear
from warp_examples.dem.scene.clumps.shapes import unit_shape
from warp_examples.dem.scene.mesh import require_repeatable
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.scene.walls import MOST_WALLS, Mesh
from warp_examples.errors import InputError
from warp_examples.particles.space import nearest_image

WIDEST_SIZE_RATIO = 50
_WIDEST_TURN = 0.1  # radians in a step; the test for passing through a mesh takes a step's path as straight
_FEWEST_STEPS_IN_A_CYCLE = 20
_ANOTHER_LAW = "use hertz or hooke, as --scene bed does"


def check_scene(scene: ResolvedScene) -> None:
    _check_lists(scene)
    _check_densities(scene)
    _check_wall_contacts(scene)
    _check_sizes(scene)
    _check_law(scene)
    _check_existing_bonds(scene)
    _check_periods(scene)
    _check_sources(scene)
    for number, report in enumerate(scene.reports, 1):
        with within(f"[[report]] {number}"):
            report.check_against(scene)
    largest_radius = float(scene.kinds.radius.max())
    for number, wall in enumerate(scene.walls):
        for stage in wall.stages:
            check_stage(scene, number, stage, largest_radius)


def doubts_about(scene: ResolvedScene) -> Iterator[str]:
    """What is allowed, but is unlikely to be meant."""
    if scene.dt > scene.time_steps.longest:
        yield (
            f"dt = {scene.dt:g} s is likely to be unstable for this material and its smallest particle. "
            f"{scene.time_steps.usual:.2g} s is safe."
        )
    for report in scene.reports:
        if reason := report.why_unreadable(scene.dt * scene.steps_per_frame, scene.duration):
            yield reason
    if scene.bonds and scene.duration and scene.bonds.start > scene.duration and not scene.existing_bonds:
        yield "the bonds are not made within the scene's duration; check their start"


def _require_distinct(names: Sequence[str], plural: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"two {plural} are named {name!r}; give each its own name")


def _check_lists(scene: ResolvedScene) -> None:
    if scene.particles is None and not scene.sources and not scene.resumption:
        raise InputError("there are no particles; give some, or a source")
    if len(scene.walls) > MOST_WALLS:
        raise InputError(f"a scene has at most {MOST_WALLS} walls; join the others into a mesh")
    _require_distinct(scene.wall_names, "walls")
    _require_distinct(scene.source_names, "sources")
    _require_distinct(scene.sink_names, "sinks")
    _require_distinct([clump.name for clump in scene.clumps], "clumps")
    _require_distinct([material.name for material in scene.materials], "materials")
    _require_distinct([report.title for report in scene.reports], "reports")


def _check_densities(scene: ResolvedScene) -> None:
    used = scene.particles.material_densities if isinstance(scene.particles, Spheres) else {}
    for material in scene.materials:
        if used.get(material.name, material.density) != material.density:
            raise InputError(
                f"the particles' masses came from the density that {material.name!r} had when their file was read. "
                f"To change it, read the scene with overrides={{'material.{material.name}.density': ...}}."
            )


def _check_existing_bonds(scene: ResolvedScene) -> None:
    """A bond that the list of contacts cannot reach would be lost in silence."""
    spheres, resumed = scene.particles, scene.resumption
    is_as_saved = resumed and (resumed.as_saved is None or resumed.as_saved.bonds == scene.bonds)
    if is_as_saved or not isinstance(spheres, Spheres) or not spheres.bonds:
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
        sources = [scene.source_names[size_bin.source] for size_bin in scene.size_bins if radius in size_bin.radii]
        return f"{radius:g} (the diameters of [[source]] {sources[0]!r})" if sources else f"{radius:g}"

    smallest, largest = kinds.radius.min(), kinds.radius.max()
    if largest > WIDEST_SIZE_RATIO * smallest * (1 + 1e-6):
        raise InputError(
            f"radii run from {described(smallest)} to {described(largest)}; the widest ratio is 1:{WIDEST_SIZE_RATIO}"
        )
    any_frozen = particles is not None and particles.frozen.any()
    if not law.spins and (np.ptp(kinds.mass) > 1e-6 * kinds.mass[0] or any_frozen):
        raise InputError(f"the {law.name} law needs equal masses and none frozen; {_ANOTHER_LAW}")


def _check_law(scene: ResolvedScene) -> None:
    law, smallest = scene.contact, float(scene.kinds.radius.min())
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
    needed = 4 * scene.kinds.radius.max() + 2 * scene.reach
    for axis, period in zip("xyz", scene.periodic, strict=True):
        if period is not None and not needed < period[1] - period[0] < np.inf:
            raise InputError(
                f"the periodic box is {period[1] - period[0]:g} long in {axis}, so a particle could touch another "
                f"on both sides. Make it longer than {needed:g}, twice the largest diameter"
                + (" and the reach." if scene.reach else ".")
            )
    if scene.has_clumps:
        _check_clumps_in_periods(scene)


def _check_clumps_in_periods(scene: ResolvedScene) -> None:
    """A clump's spheres never touch each other, so they would pass through its own images."""
    sized = [(size_bin.shape, size_bin.radius) for size_bin in scene.size_bins]
    if isinstance(scene.particles, Spheres) and (given := scene.particles.grouping):
        sized += [(shape, given.radius[given.kind == kind].max(initial=0)) for kind, shape in enumerate(given.shapes)]
    shortest = min(period[1] - period[0] for period in scene.periodic if period)
    for shape, radius in sized:
        if (across := 2 * radius * unit_shape(shape).extent) > shortest:
            raise InputError(f"the clump {shape.name!r} could touch its own image; make each period over {across:g}")


def _check_sources(scene: ResolvedScene) -> None:
    walls, size_bins = dict(zip(scene.wall_names, scene.walls, strict=True)), scene.size_bins
    for number, (name, source) in enumerate(zip(scene.source_names, scene.sources, strict=True)):
        own = [size_bin for size_bin in size_bins if size_bin.source == number and (size_bin.count or size_bin.rate)]
        if own:
            with within(f"[[source]] {name!r}"):
                require_clear(source, own[0], walls)


def check_stage(scene: ResolvedScene, number: int, stage: Motion, largest_radius: float) -> None:
    """Refuse a motion that the wall of this number cannot have."""
    wall = scene.walls[number]
    name = wall.name or scene.wall_names[number]
    require_repeatable(name, wall, stage, scene.periodic, largest_radius)
    turn = sum(math.hypot(*spin) for spin in stage.spins) * scene.dt
    if isinstance(wall, Mesh) and turn > _WIDEST_TURN:
        safe_step = 0.9 * scene.dt * _WIDEST_TURN / turn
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

"""The kernels that add the particles and their contacts up, cell by cell. `fields.py` makes fields of the sums."""

from typing import TypeAlias

import warp as wp

from warp_examples.dem.data.observations import ContactRecord, load_observed
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.results.cut_spheres import share_between
from warp_examples.dem.results.exact_sums import ExactSums, add_term, is_survey
from warp_examples.dem.results.sampling import (
    Cells,
    Present,
    Sphere,
    cell_at,
    from_corner,
    is_own,
    position_in,
    sphere_in,
)
from warp_examples.particles.columns import Particles, is_frozen, numbers_in
from warp_examples.particles.deformation import edges_of
from warp_examples.particles.records import load
from warp_examples.particles.store import cell_velocity_at, deforms

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

# The columns of the sums. In the first four quantities, a sphere counts by the part of it that is in the cell.
VOLUME, MASS, MOMENTUM, MASS_TIMES_TEMPERATURE = 0, 1, 2, 5
# In the others, a body counts wholly in the cell of its centre. `MOMENT` is Σ arm ⊗ force + Σ m v ⊗ v.
CENTRED_MASS, CENTRED_MOMENTUM, MOMENT, COLUMNS = 6, 7, 10, 19
Amounts: TypeAlias = wp.spatial_vectord  # a sphere's terms in the columns before `CENTRED_MASS`


@wp.struct
class Carried:
    """Where to find what the particles carry."""

    observed: Particles  # the spare copy, after a measuring pass
    attributes: wp.array[Attributes]  # by id; it may be empty
    masses: wp.array[wp.float64]  # by id [kg]; they are given if there are frozen particles, but no `attributes`


@wp.func
def _number_of(cells: Cells, cell: wp.vec3i) -> int:
    return (cell.x * cells.counts.y + cell.y) * cells.counts.z + cell.z


@wp.func
def _add_parts(sums: ExactSums, cells: Cells, centre: wp.vec3d, radius: wp.float64, amounts: Amounts) -> None:
    """Share a sphere's amounts among the cells that it reaches. Its `centre` is from the cells' low corner [m]."""
    first, last = wp.vec3i(), wp.vec3i()
    for axis in range(3):
        count = wp.float64(cells.counts[axis])
        first[axis] = int(wp.clamp((centre[axis] - radius) / cells.spacing[axis], wp.float64(0.0), count))
        last[axis] = int(wp.ceil(wp.clamp((centre[axis] + radius) / cells.spacing[axis], wp.float64(0.0), count)))
    for x in range(first.x, last.x):
        for y in range(first.y, last.y):
            for z in range(first.z, last.z):
                cell = wp.vec3i(x, y, z)
                low = wp.cw_mul(wp.vec3d(cell), cells.spacing) - centre
                share = share_between(low / radius, (low + cells.spacing) / radius)
                if share > wp.float64(0.0):
                    for column in range(CENTRED_MASS):
                        add_term(sums, _number_of(cells, cell), column, share * amounts[column])


@wp.func
def _add_images(sums: ExactSums, cells: Cells, position: wp.vec3d, radius: wp.float64, amounts: Amounts) -> None:
    centre = from_corner(cells, position)
    first, last = wp.vec3i(), wp.vec3i()
    for axis in range(3):
        if cells.period[axis] > wp.float64(0.0):
            first[axis] = wp.where(centre[axis] + radius > cells.period[axis], -1, 0)
            last[axis] = wp.where(centre[axis] < radius, 1, 0)
    for x in range(first.x, last.x + 1):
        for y in range(first.y, last.y + 1):
            for z in range(first.z, last.z + 1):
                _add_parts(sums, cells, centre + wp.cw_mul(wp.vec3d(wp.vec3i(x, y, z)), cells.period), radius, amounts)


@wp.func
def _add_tilted_images(
    sums: ExactSums, cells: Cells, edges: wp.mat33d, position: wp.vec3d, radius: wp.float64, amounts: Amounts
) -> None:
    """Like `_add_images`, in a deformed cell. A tilted edge moves an image along the lower axes too."""
    for image in range(5 * 5 * 3):
        times = wp.vec3i(image % 5 - 2, image // 5 % 5 - 2, image // 25 - 1)
        _add_parts(sums, cells, position - cells.low + wp.vec3d(times) * edges, radius, amounts)


@wp.func
def _add_moment(sums: ExactSums, number: int, left: wp.vec3d, right: wp.vec3d) -> None:
    for index in range(9):
        add_term(sums, number, MOMENT + index, left[index // 3] * right[index % 3])


@wp.func
def _mass_of(carried: Carried, sphere: Sphere, inverse_mass: float) -> wp.float64:
    if inverse_mass > 0.0:
        return sphere.share / wp.float64(inverse_mass)
    if carried.attributes.shape[0] > 0:
        return carried.attributes[sphere.id].mass
    return carried.masses[sphere.id]


@wp.kernel
def sum_spheres(now: Present, carried: Carried, cells: Cells, row_of: wp.array[wp.int32], sums: ExactSums) -> None:
    """Add each sphere to the sums, and note its row in `row_of`, by id."""
    row = wp.tid()
    sphere = sphere_in(now, row)
    row_of[sphere.id] = row
    if not is_own(now, row):
        return
    observed = load_observed(carried.observed, sphere.id)
    mass, velocity = _mass_of(carried, sphere, observed.inverse_mass), wp.vec3d(observed.velocity)
    amounts = Amounts()
    amounts[VOLUME] = sphere.share * sphere.body_volume
    amounts[MASS] = mass
    flow = wp.vec3d(
        cell_velocity_at(now.common, position_in(now, row))
    )  # It is part of the velocity, but not of the stress.
    for axis in range(3):
        amounts[MOMENTUM + axis] = mass * (velocity[axis] + flow[axis])
    if now.particles.values.shape[0] > 0:
        amounts[MASS_TIMES_TEMPERATURE] = mass * wp.float64(numbers_in(load(now.particles.values, row))[0])
    if is_survey(sums):
        for column in range(CENTRED_MASS):
            add_term(sums, 0, column, amounts[column])
    elif deforms(now.common):
        edges = wp.mat33d(edges_of(now.common.space, now.common.deformations[0]))
        _add_tilted_images(sums, cells, edges, position_in(now, row), sphere.radius, amounts)
    else:
        _add_images(sums, cells, position_in(now, row), sphere.radius, amounts)

    is_inside, cell = cell_at(cells, sphere.body_centre)
    if is_inside:
        number, body_velocity = _number_of(cells, cell), velocity - wp.cross(wp.vec3d(observed.spin), sphere.offset)
        add_term(sums, number, CENTRED_MASS, mass)
        for axis in range(3):
            add_term(sums, number, CENTRED_MOMENTUM + axis, mass * body_velocity[axis])
        _add_moment(sums, number, mass * body_velocity, body_velocity)


@wp.func
def _add_end(sums: ExactSums, cells: Cells, sphere: Sphere, inset: wp.float64, normal: wp.vec3, force: wp.vec3) -> None:
    """Add one end of a contact. `normal` points at the sphere, and the contact is `inset` [m] inside its surface."""
    is_inside, cell = cell_at(cells, sphere.body_centre)
    if is_inside:
        arm = (sphere.radius - inset) * wp.vec3d(normal) - sphere.offset
        _add_moment(sums, _number_of(cells, cell), arm, wp.vec3d(force))


@wp.func
def _counts_end(now: Present, row: int) -> bool:
    """Only its owner knows how a clump is turned. A frozen sphere's pair is listed only by the other's owner."""
    return is_own(now, row) or is_frozen(now.particles, row)


@wp.kernel
def sum_contacts(
    now: Present,
    contacts: wp.array[ContactRecord],
    walls_meet_centres: bool,
    cells: Cells,
    row_of: wp.array[wp.int32],
    sums: ExactSums,
) -> None:
    contact = contacts[wp.tid()]
    row, overlap = row_of[contact.first], wp.float64(contact.overlap)
    first, inset = sphere_in(now, row), overlap / wp.float64(2.0)
    if contact.wall >= 0:
        inset = wp.where(walls_meet_centres, overlap + first.radius, overlap)
    elif _counts_end(now, row_of[contact.second]):
        _add_end(sums, cells, sphere_in(now, row_of[contact.second]), inset, -contact.normal, -contact.force)
    if _counts_end(now, row):
        _add_end(sums, cells, first, inset, contact.normal, contact.force)


@wp.kernel
def find_bounds(now: Present, largest: wp.array2d[wp.float64]) -> None:
    """Raise `largest` to the spheres' greatest −x and x, −y and y, and −z and z [m]."""
    row = wp.tid()
    position, radius = position_in(now, row), sphere_in(now, row).radius
    for index in range(6):
        reach = radius + wp.where(index % 2 == 0, -position[index // 2], position[index // 2])
        if is_own(now, row) and reach > largest[index // 2, index % 2]:
            wp.atomic_max(largest, index // 2, index % 2, reach)

"""Where the particles are, and which cell of a grid each is in."""

from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.dem.data.rigid_bodies import Bodies, member_at, offset_of
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results.cut_spheres import UNIT_VOLUME
from warp_examples.dem.results.regions import cutting_bounds
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.records import load
from warp_examples.particles.space import Period
from warp_examples.particles.store import Common, is_ghost, shown_position


@wp.struct
class Present:
    """The particles as they are between steps."""

    common: Common
    particles: Particles
    bodies: Bodies


def present(engine: Engine) -> Present:
    now = Present()
    now.common, now.particles, now.bodies = (
        engine.particles.on_device,
        engine.particles.current,
        engine.bodies.on_device,
    )
    return now


@wp.func
def position_in(now: Present, row: int) -> wp.vec3d:
    """The centre of the sphere in this row [m]."""
    return shown_position(now.common, load(now.particles.position, row), load(now.common.anchor, row))


@wp.func
def is_own(now: Present, row: int) -> bool:
    """Whether a row holds a live particle that is not a copy of another rank's."""
    if row >= now.common.live[0]:
        return False
    return not is_ghost(now.common, row)


@wp.struct
class Sphere:
    """A sphere, as a part of its *body*. That is its clump, or else the sphere itself."""

    id: int
    radius: wp.float64  # [m]
    offset: wp.vec3d  # from the body's centre [m]
    share: wp.float64  # of the body's mass and volume
    is_first: bool  # whether this sphere stands for the body
    body_centre: wp.vec3d  # [m]; it may be a little outside a periodic box
    body_volume: wp.float64  # [m³]


@wp.func
def sphere_in(now: Present, row: int) -> Sphere:
    sphere = Sphere()
    sphere.id = int(id_of(load(now.particles.velocity, row)))
    sphere.radius = wp.float64(radius_of(load(now.particles.position, row)))
    sphere.share = wp.float64(1.0)
    sphere.is_first = True
    sphere.body_centre = position_in(now, row)
    body_radius = wp.float64(sphere.radius)
    if now.bodies.states.shape[0] > 0:
        member = member_at(now.bodies, sphere.id)
        first = sphere.id - member.place
        body = now.bodies.states[first]
        first_offset = offset_of(member_at(now.bodies, first), body.orientation, body.radius)
        sphere.offset = wp.vec3d(offset_of(member, body.orientation, body.radius))
        sphere.share = member.mass_share
        sphere.is_first = member.place == 0
        sphere.body_centre = position_in(now, now.bodies.row_of[first]) - wp.vec3d(first_offset)
        body_radius = wp.float64(body.radius)
    sphere.body_volume = UNIT_VOLUME * body_radius * body_radius * body_radius
    return sphere


@wp.struct
class Cells:
    """Equal cells that fill a box."""

    low: wp.vec3d  # [m]
    spacing: wp.vec3d  # [m]
    counts: wp.vec3i  # 0 along an axis on which the cells have no end
    period: wp.vec3d  # [m]; 0 along an axis that is not periodic


def cells_in(box: np.ndarray, cell: float | np.ndarray, periodic: Sequence[Period]) -> Cells:
    """Fill a box with the whole number of cells that comes nearest to the size `cell` [m]. The box may be endless."""
    lengths, is_endless = box[:, 1] - box[:, 0], np.isinf(box[:, 0])
    counts = np.where(is_endless, 0, np.clip(np.rint(lengths / cell), 1, 2**30))
    periods = [period[1] - period[0] if period else 0.0 for period in periodic]
    spans_the_period = np.isinf(cutting_bounds(box, periodic)[:, 0]) & ~is_endless
    cells = Cells()
    cells.low, cells.counts = wp.vec3d(*np.where(is_endless, 0, box[:, 0])), wp.vec3i(*counts.astype(int).tolist())
    cells.spacing = wp.vec3d(*np.where(is_endless, cell, lengths / np.maximum(counts, 1)))
    cells.period = wp.vec3d(*np.where(spans_the_period, lengths, periods))
    return cells


@wp.func
def from_corner(cells: Cells, point: wp.vec3d) -> wp.vec3d:
    """A point relative to the low corner [m]. Along a periodic axis, it is the first image beyond that corner."""
    offset = point - cells.low
    for axis in range(3):
        if cells.period[axis] > wp.float64(0.0):
            offset[axis] = offset[axis] - cells.period[axis] * wp.floor(offset[axis] / cells.period[axis])
    return offset


@wp.func
def cell_at(cells: Cells, point: wp.vec3d) -> tuple[bool, wp.vec3i]:
    """Return whether a point is in the box, and its cell. A low face belongs to a cell, and a high face does not."""
    offset = from_corner(cells, point)
    cell = wp.vec3i()
    is_inside = bool(True)
    for axis in range(3):
        place = wp.floor(offset[axis] / cells.spacing[axis])
        count = wp.float64(cells.counts[axis])
        if cells.counts[axis] > 0:
            # Rounding can put a point on the high face of a box that spans the period.
            if wp.abs(count * cells.spacing[axis] - cells.period[axis]) < wp.float64(1.0e-12) * cells.period[axis]:
                place = wp.clamp(place, wp.float64(0.0), count - wp.float64(1.0))
            if place < wp.float64(0.0) or place >= count:
                is_inside = False
        cell[axis] = int(place)
    return is_inside, cell

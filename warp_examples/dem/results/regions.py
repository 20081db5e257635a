"""The mean stress and the porosity in a box, which is [low, high] for each axis [m]."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from warp_examples.errors import InputError
from warp_examples.particles.deformation import CellShape
from warp_examples.particles.space import Period

Columns = Mapping[str, np.ndarray]
_BATCH = 100_000  # spheres at a time, which bounds the memory
_ROUNDING = 2 * float(np.finfo(np.float32).eps)


def stress_in(box: np.ndarray, particles: Columns, contacts: Columns, periodic: Sequence[Period]) -> np.ndarray:
    """Return the mean stress [Pa] of the particles centred in the box: 3×3, compression positive, not symmetrised.

    Each particle adds Σ (centre − contact point) ⊗ F over its contacts, and m u ⊗ u, where u is its velocity less the
    mass-weighted mean in the box. A centre on a low face is inside, and one on a high face is not.
    A clump is one particle, whose spheres each have an `offset` from its centre.
    """
    box = np.asarray(box, dtype=float)
    offset = particles.get("offset")
    inside = _centres_inside(box, particles["position"] - (0 if offset is None else offset), periodic)
    if not inside.any():
        return np.zeros((3, 3))
    mass = particles["mass"][inside].astype(float)
    velocity = particles["velocity"][inside].astype(float)
    moment = _contact_moment(inside, particles["radius"], contacts)
    if offset is not None:
        velocity -= np.cross(particles["spin"][inside], offset[inside])
        # An arm starts at the centre of a clump and not at that of its sphere, so the offsets add a moment.
        (first, second), counted = contacts["rows"].T, offset * inside[:, None]
        arm = np.where((second >= 0)[:, None], counted[second], 0.0) - counted[first]
        moment += arm.T @ contacts["force"]
    velocity -= np.average(velocity, axis=0, weights=mass)
    kinetic = (mass[:, None] * velocity).T @ velocity
    return np.asarray((kinetic + moment) / _volume(box))


def porosity_in(box: np.ndarray, particles: Columns, periodic: Sequence[Period]) -> float:
    """Return the share of the box that is not solid. Cut spheres count exactly, and where two overlap both count.

    Only the `solid_share` of a clump's spheres counts, so that together they have the volume of their union.
    """
    box = np.asarray(box, dtype=float)
    bounds = cutting_bounds(box, periodic)
    solid = 0.0
    for start in range(0, len(particles["position"]), _BATCH):
        position = particles["position"][start : start + _BATCH].astype(float)
        radius = particles["radius"][start : start + _BATCH].astype(float)
        share = particles["solid_share"][start : start + _BATCH] if "solid_share" in particles else np.ones(len(radius))
        for axis in range(3):
            position, rows = _spheres_reaching(bounds[axis], axis, periodic[axis], position, radius)
            radius, share = radius[rows], share[rows]
        low = (bounds[:, 0] - position) / radius[:, None]
        high = (bounds[:, 1] - position) / radius[:, None]
        cut = ((low > -1) | (high < 1)).any(axis=1)
        unit_volume = np.full(len(radius), 4 / 3 * math.pi)
        unit_volume[cut] = _unit_sphere_between(low[cut], high[cut])
        solid += float(np.sum(share * unit_volume * radius**3))
    return 1.0 - solid / _volume(box)


def with_images(particles: Columns, cell: CellShape) -> Columns:
    """Return the positions and radii of the spheres and of all their images that reach into a deformed cell's box."""
    position, radius, half = particles["position"], particles["radius"], np.diag(cell.edges) / 2
    for axis, most in ((2, 1), (1, 2), (0, 2)):  # A tilted edge moves an image along the lower axes too.
        images = np.concatenate([position + times * cell.edges[:, axis] for times in range(-most, most + 1)])
        radius = np.tile(radius, 2 * most + 1)
        reaches = np.abs(images[:, axis] - cell.centre[axis]) < half[axis] + radius
        position, radius = images[reaches], radius[reaches]
    return {"position": position, "radius": radius}


def _volume(box: np.ndarray) -> float:
    return float(np.prod(box[:, 1] - box[:, 0]))


def cutting_bounds(box: np.ndarray, periodic: Sequence[Period]) -> np.ndarray:
    """Return the box, made endless on each axis where it spans the period to within float32 rounding."""
    bounds = box.copy()
    for axis, period in enumerate(periodic):
        if period is None:
            continue
        width, length = box[axis, 1] - box[axis, 0], float(period[1]) - float(period[0])
        slack = _ROUNDING * np.abs([*box[axis], *period]).max()
        if width > length + slack:
            raise InputError(f"the box is {width:.8g} m long in {'xyz'[axis]}, more than the period of {length:.8g} m")
        if width >= length - slack:
            bounds[axis] = -math.inf, math.inf
    return bounds


def _centres_inside(box: np.ndarray, position: np.ndarray, periodic: Sequence[Period]) -> np.ndarray:
    inside = np.ones(len(position), bool)
    for axis, (low, high) in enumerate(cutting_bounds(box, periodic)):
        if math.isinf(low):
            continue
        offset = position[:, axis].astype(float) - low
        if period := periodic[axis]:
            offset %= float(period[1]) - float(period[0])
        inside &= (offset >= 0) & (offset < high - low)
    return inside


def _contact_moment(inside: np.ndarray, radius: np.ndarray, contacts: Columns) -> np.ndarray:
    """Return Σ arm ⊗ F [N m]. For the second of a pair both the arm and the force are reversed, so the arms add."""
    first, second = contacts["rows"].T
    is_pair = second >= 0
    overlap = contacts["overlap"].astype(float)
    inset = np.where(is_pair, overlap / 2, overlap)
    arm = np.where(inside[first], radius[first] - inset, 0.0)
    arm += np.where(is_pair & inside[second], radius[second] - inset, 0.0)
    return np.asarray((arm[:, None] * contacts["normal"]).T @ contacts["force"])


def _spheres_reaching(
    span: np.ndarray, axis: int, period: Period, position: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and rows of the spheres and periodic images that reach into `span` on one axis."""
    low, high = span
    if math.isinf(low):
        return position, np.arange(len(radius))
    along = position[:, axis]
    if period is None:
        reaching = (along + radius > low) & (along - radius < high)
        return position[reaching], np.flatnonzero(reaching)
    length = float(period[1]) - float(period[0])
    first_shift = np.ceil((low - radius - along) / length)
    last_shift = np.floor((high + radius - along) / length)
    counts = (last_shift - first_shift + 1).astype(int)
    rows = np.repeat(np.arange(len(radius)), counts)
    image_number = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    images = position[rows]
    images[:, axis] += (first_shift[rows] + image_number) * length
    return images, rows


def _unit_sphere_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the volume of the unit sphere at the origin within each box. Both arrays have shape (n, 3).

    By symmetry, the part beyond a plane at −t is twice the part beyond 0, less the part beyond t. So on each axis an
    interval is a weighted sum of three parts beyond planes at t ≥ 0, and a box is a sum of 27 corners.
    """
    planes = np.stack([np.abs(low), np.abs(high), np.zeros_like(low)])
    low_sign, high_sign = np.where(low < 0, -1.0, 1.0), np.where(high < 0, -1.0, 1.0)
    weights = np.stack([low_sign, -high_sign, high_sign - low_sign])
    volume = np.zeros(len(low))
    for i, j, k in itertools.product(range(3), repeat=3):
        x, y, z = planes[i, :, 0], planes[j, :, 1], planes[k, :, 2]
        weight = weights[i, :, 0] * weights[j, :, 1] * weights[k, :, 2]
        rows = np.flatnonzero((weight != 0) & (x**2 + y**2 + z**2 < 1))
        volume[rows] += weight[rows] * _corner_volume(x[rows], y[rows], z[rows])
    return volume


def _corner_volume(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the volume of the unit sphere beyond a point inside it on all three axes, for x, y, z ≥ 0.

    By the divergence theorem it is a third of: the curved area, less each flat face's area times its distance from
    the centre. The curved area comes from the Gauss–Bonnet theorem.
    """
    curved = np.full(len(x), -math.pi)
    flat_moment = np.zeros(len(x))
    for distance, b, c in ((x, y, z), (y, z, x), (z, x, y)):
        # The face is the part of a disc beyond b and c. Its straight edges meet the rim at end_b and end_c.
        end_b = np.sqrt(np.maximum(1 - (distance**2 + b**2), 0))
        end_c = np.sqrt(np.maximum(1 - (distance**2 + c**2), 0))
        arc = math.pi / 2 - np.arctan2(b, end_b) - np.arctan2(c, end_c)
        area = ((1 - distance**2) * arc - b * end_b - c * end_c) / 2 + b * c
        flat_moment += distance * area
        curved += np.arctan2(end_b, distance * b) - distance * arc
    return (curved - flat_moment) / 3

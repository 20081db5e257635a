"""The angle of repose of a heap on a floor or a plate."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from warp_examples.core.checks import vector
from warp_examples.particles.space import Period

_FEWEST_SPHERES = 50
_FEWEST_COLUMNS = 8
_MOST_COLUMNS_ACROSS = 100
_APRON_DEPTH = 1.25  # diameters
_FLANK = (0.15, 0.9)  # of the way from the apron up to the shoulder


def angle_of_repose(position: np.ndarray, radius: ArrayLike, up: ArrayLike, periodic: Sequence[Period]) -> float:
    """The slope [degrees] of the heap's flank, without its top and its toe. NaN if there is no heap to measure.

    The heap is the largest connected body of spheres. It is a ridge if exactly one horizontal axis is periodic,
    and otherwise a cone. `position` and `radius` are in metres.
    """
    vertical = np.array(vector("up", up, unit=True))
    if len(position) < _FEWEST_SPHERES:
        return math.nan
    radii = np.broadcast_to(np.asarray(radius, dtype=float), len(position))
    points, is_ridge = _upright(position, vertical, periodic)
    diameter = 2 * float(np.quantile(radii, 0.5, weights=radii**3, method="inverted_cdf"))
    body = _largest_body(points, radii, diameter)
    points, radii = points[body], radii[body]
    if len(points) < _FEWEST_SPHERES:
        return math.nan

    surface = _free_surface(points, radii, diameter, is_ridge)
    if len(surface) < _FEWEST_COLUMNS:
        return math.nan
    upper = points[points[:, 2] >= np.quantile(points[:, 2], 0.75)]
    offset = surface[:, :2] - np.median(upper[:, :2], axis=0)
    distance = np.abs(offset[:, 0]) if is_ridge else np.linalg.norm(offset, axis=1)
    floor = float(np.quantile(points[:, 2] - radii, 0.02))
    distance, height = _flank(distance / diameter, (surface[:, 2] - floor) / diameter)
    if len(distance) < _FEWEST_COLUMNS or np.ptp(distance) < 1:
        return math.nan
    return math.degrees(math.atan(max(0.0, -_slope(distance, height))))


def _upright(position: np.ndarray, up: np.ndarray, periodic: Sequence[Period]) -> tuple[np.ndarray, bool]:
    """The centres in axes whose third is up, and whether the heap is a ridge. A ridge runs along the second."""
    position = np.array(position, dtype=float)
    periods = {axis: period for axis, period in enumerate(periodic) if period and abs(up[axis]) < 1e-3}
    for axis, (low, high) in periods.items():
        # A heap may lie across a periodic face, so take the images nearest to its circular mean.
        length = high - low
        phase = 2 * math.pi * position[:, axis] / length
        middle = math.atan2(np.sin(phase).sum(), np.cos(phase).sum()) * length / (2 * math.pi)
        position[:, axis] = (position[:, axis] - middle + length / 2) % length
    level_axis = min(periods) if periods else np.argmin(np.abs(up))
    across = np.cross(np.eye(3)[level_axis], up)
    across /= np.linalg.norm(across)
    return position @ np.column_stack([across, np.cross(up, across), up]), len(periods) == 1


def _largest_body(points: np.ndarray, radius: np.ndarray, diameter: float) -> np.ndarray:
    """Which spheres are in the fullest group of touching cubes. The cubes grow with the heap, to bound the work."""
    size = max(diameter, 2 * float(np.cbrt(np.sum(radius**3))) / 25)
    reach = 2**19  # cubes each way from the middle, so that three indices fit in one integer
    cells = np.floor((points - np.median(points, axis=0)) / size).clip(-reach, reach - 1).astype(np.int64) + reach
    keys = np.ravel_multi_index(tuple(cells.T), (2 * reach,) * 3)
    _, first_sphere, cube_of = np.unique(keys, return_index=True, return_inverse=True)
    pairs = KDTree(cells[first_sphere]).query_pairs(1.0, p=math.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(first_sphere),) * 2)
    group_of = connected_components(links, directed=False)[1][cube_of]
    return np.asarray(group_of == np.bincount(group_of).argmax())


def _free_surface(points: np.ndarray, radius: np.ndarray, diameter: float, is_ridge: bool) -> np.ndarray:
    """The highest point in each column of a grid. Columns at the rim are only partly filled, and are left out."""
    plan = points[:, :2] - points[:, :2].min(axis=0)
    extent = np.maximum(plan.max(axis=0), diameter)
    shape = np.clip(extent // diameter, 1, _MOST_COLUMNS_ACROSS).astype(int)
    cells = np.minimum((plan / extent * shape).astype(int), shape - 1)
    column_of = (cells[:, 0], cells[:, 1])
    top = points[:, 2] + radius
    highest = np.full(shape, -math.inf)
    np.maximum.at(highest, column_of, top)

    filled = np.pad(np.isfinite(highest), 1)
    interior = filled[:-2, 1:-1] & filled[2:, 1:-1]
    if not is_ridge:
        interior &= filled[1:-1, :-2] & filled[1:-1, 2:]
    chosen = (top == highest[column_of]) & interior[column_of]
    return np.column_stack([points[chosen, :2], top[chosen]])


def _flank(distance: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surface between the toe and the top, or all of it if it is flat. Lengths are in diameters."""
    apron = max(_APRON_DEPTH, float(np.quantile(height, 0.05)))
    raised = height[height > apron]
    shoulder = float(np.quantile(raised, 0.97)) if len(raised) else apron
    if shoulder - apron < 1:
        return distance, height
    # Choosing points by their height would flatten the fit. If n points are above a level, the surface
    # crosses that level at about the nth smallest distance, so they are chosen by distance.
    outer, inner = (np.count_nonzero(height > apron + share * (shoulder - apron)) for share in _FLANK)
    rows = np.argsort(distance)[inner:outer]
    return distance[rows], height[rows]


def _slope(distance: np.ndarray, height: np.ndarray) -> float:
    """The slope of a fitted line. Points more than half a diameter from it count for less."""
    start = np.polyfit(distance, height, 1)
    fit = least_squares(lambda line: np.polyval(line, distance) - height, start, loss="soft_l1", f_scale=0.5)
    return float(fit.x[0])

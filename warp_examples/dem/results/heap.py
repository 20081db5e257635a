"""The angle of repose: the slope of the free flanks of a heap of any shape.

An even flank falls in proportion to the distance from any of its contours, whatever their shape. So a line is fitted to
the unsmoothed surface's height against its distance from the contour at half height. Lengths are in median diameters.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from warp_examples.core.checks import Direction, checked
from warp_examples.core.graphs import components
from warp_examples.dem.scene.reports import NoAngle
from warp_examples.particles.space import Period

_FEWEST_SPHERES = 50
_FEWEST_COLUMNS = 8
_MOST_COLUMNS_ACROSS = 100
_APRON_DEPTH = 1.25
_LEAST_RELIEF = 1.0
_LEVEL_SLOPE = 0.15  # about the most that roughness alone gives a smoothed bed
_WIDEST_GAP = 0.25  # between spheres that count as resting on each other
_SMOOTHING = 2.0  # columns
_NEIGHBOURS = 80  # the columns within 2.5 times `_SMOOTHING`
_FLANK = (0.15, 0.95)  # of the way from the toe up to the top
_CLIFF_SLOPE, _CLIFF_RUN = math.sqrt(3), 2.0  # a cliff is steeper than this, and drops within this many columns
_GREATEST_ERROR = 2.0  # [degrees]


def angle_of_repose(
    position: np.ndarray, radius: ArrayLike, up: ArrayLike, periodic: Sequence[Period]
) -> float | NoAngle:
    """Return the slope [degrees] of the largest connected heap, without its top and its toe, or why it has none."""
    if len(position) < _FEWEST_SPHERES:
        return NoAngle.FEW
    radii = np.broadcast_to(np.asarray(radius, dtype=float), len(position))
    diameter = 2 * float(np.quantile(radii, 0.5, weights=radii**3, method="inverted_cdf"))
    points, radii = _upright(position, np.array(checked("up", up, Direction)), periodic) / diameter, radii / diameter
    for choose in (_resting, _largest_body):
        chosen = choose(points, radii)
        points, radii = points[chosen], radii[chosen]
        if len(points) < _FEWEST_SPHERES:
            return NoAngle.SCATTERED
    return _angle_of_flanks(*_free_surface(points, radii))


def _upright(position: np.ndarray, up: np.ndarray, periodic: Sequence[Period]) -> np.ndarray:
    """Return the centres in a frame whose third axis points up."""
    position = np.array(position, dtype=float)
    for axis, period in enumerate(periodic):
        if period:
            # A heap may lie across a periodic face, so take the images nearest to its circular mean.
            length = period[1] - period[0]
            phase = 2 * math.pi * position[:, axis] / length
            middle = math.atan2(np.sin(phase).sum(), np.cos(phase).sum()) * length / (2 * math.pi)
            position[:, axis] = (position[:, axis] - middle + length / 2) % length
    across = np.cross(np.eye(3)[np.argmin(np.abs(up))], up)
    across /= np.linalg.norm(across)
    return np.asarray(position @ np.column_stack([across, np.cross(up, across), up]))


def _resting(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return a mask of the spheres that have two others close by, as few in flight do."""
    distance, other = KDTree(points, balanced_tree=False).query(points, range(2, 8))
    return np.asarray(np.sum(distance - radius[:, None] - radius[other] < _WIDEST_GAP, axis=1) >= 2)


def _largest_body(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Return a mask of the fullest group of touching cubes' spheres. Cubes grow with the heap, to bound the work."""
    size = max(1 + _WIDEST_GAP, 2 * float(np.cbrt(np.sum(radius**3))) / 25)
    reach = 2**19  # cubes each way from the middle, so that three indices fit in one integer
    cells = np.floor((points - np.median(points, axis=0)) / size).clip(-reach, reach - 1).astype(np.int64) + reach
    keys = np.ravel_multi_index(tuple(cells.T), (2 * reach,) * 3)
    _, first_sphere, cube_of = np.unique(keys, return_index=True, return_inverse=True)
    pairs = KDTree(cells[first_sphere]).query_pairs(1.0, p=math.inf, output_type="ndarray")
    group_of = components(len(first_sphere), pairs)[cube_of]
    return np.asarray(group_of == np.bincount(group_of).argmax())


def _free_surface(points: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return each grid column's highest point in plan, its height and its depth; and then the columns' width."""
    plan = points[:, :2] - points[:, :2].min(axis=0)
    extent = np.maximum(plan.max(axis=0), 1)
    width = max(1, math.sqrt(extent.prod()) / _MOST_COLUMNS_ACROSS)
    shape = np.maximum(extent // width, 1).astype(int)
    column_of = np.ravel_multi_index(tuple(np.minimum((plan / extent * shape).astype(int), shape - 1).T), shape)
    top, bottom = points[:, 2] + radius, np.full(shape.prod(), math.inf)
    np.minimum.at(bottom, column_of, points[:, 2] - radius)
    order = np.argsort(-top, kind="stable")
    rows = order[np.unique(column_of[order], return_index=True)[1]]
    # A column far off the level of its neighbours is only partly filled, as at a wall, or has spheres in flight.
    around = KDTree(plan[rows]).query(plan[rows], range(1, min(21, len(rows)) + 1))[1]
    rows = rows[np.abs(top[rows] - np.median(top[rows][around], axis=1)) < 2 * width]
    return plan[rows], top[rows], top[rows] - bottom[column_of[rows]], width


def _smoothed(plan: np.ndarray, values: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Return, at each point, the level and the gradient of a plane that is fitted to its neighbours' values."""
    apart, around = KDTree(plan).query(plan, range(1, min(_NEIGHBOURS, len(plan)) + 1))
    terms = np.dstack([np.ones(apart.shape), plan[around] - plan[:, None]])
    weighted = (terms * np.exp(-0.5 * (apart / (_SMOOTHING * width)) ** 2)[..., None]).swapaxes(1, 2)
    # Points in one row get no gradient across it.
    plane = np.linalg.solve(weighted @ terms + np.diag([0, 0.1, 0.1]), weighted @ values[around, None])
    return plane[:, 0, 0], plane[:, 1:, 0]


def _angle_of_flanks(plan: np.ndarray, height: np.ndarray, depth: np.ndarray, width: float) -> float | NoAngle:
    if len(height) < _FEWEST_COLUMNS:
        return NoAngle.STEEP
    level, rise = _smoothed(plan, height, width)
    depth, deepening = _smoothed(plan, depth, width)
    is_deep = depth > _APRON_DEPTH
    if np.count_nonzero(is_deep) < _FEWEST_COLUMNS:
        return NoAngle.LAYER
    toe, top = np.sort(level[is_deep])[[2, -3]]
    steepness = np.maximum(np.linalg.norm(rise, axis=1), 1e-9)
    if top - toe < _LEAST_RELIEF:
        return NoAngle.LEVEL if np.median(steepness[is_deep]) < _LEVEL_SLOPE else NoAngle.UNEVEN

    uphill, past_contour = rise / steepness[:, None], (level - (toe + top) / 2) / steepness
    near = is_deep & (np.abs(past_contour) < width)
    if not near.any():
        return NoAngle.STEEP
    contour = (plan - past_contour[:, None] * uphill)[near]
    apart, nearest = KDTree(contour).query(plan)
    normal = uphill[near][nearest]
    distance = np.sum((plan - contour[nearest]) * normal, axis=1)
    # A point that lies beyond an end of the contour, or that faces another way, is on some other flank.
    faces = (apart < 1.1 * np.abs(distance) + width) & (np.sum(uphill * normal, axis=1) > 0.7)
    # Smoothing halves the steepness where a flank meets level ground.
    usual, share = np.median(steepness[near]), (level - toe) / (top - toe)
    on_flank = faces & is_deep & (_FLANK[0] < share) & (share < _FLANK[1]) & (steepness > usual / 2)
    if np.count_nonzero(on_flank) < _FEWEST_COLUMNS:
        return NoAngle.UNEVEN
    if np.median(np.linalg.norm(deepening[on_flank], axis=1)) < usual / 3:
        return NoAngle.INCLINE

    # Choosing points by their own heights would bias the fit, so as many are chosen by distance on each side.
    rows = np.flatnonzero(faces)[np.argsort(distance[faces])]
    rows = rows[np.count_nonzero(faces & ~on_flank & (distance < 0)) :][: np.count_nonzero(on_flank)]
    distance, height = distance[rows], height[rows]
    if _fitted_slope(distance, height, toe, top)[0] > max(_CLIFF_SLOPE, (top - toe) / (_CLIFF_RUN * width)):
        return NoAngle.STEEP
    slope, error = _fitted_slope(distance, height)
    is_sure = slope > error and math.degrees(error / (1 + slope**2)) < _GREATEST_ERROR
    return math.degrees(math.atan(slope)) if is_sure else NoAngle.UNEVEN


def _fitted_slope(
    distance: np.ndarray, height: np.ndarray, toe: float = -math.inf, top: float = math.inf
) -> tuple[float, float]:
    """Return the robust slope of a ramp between two levels, and its standard error."""
    start = np.linalg.lstsq(np.vander(distance, 2), height)[0]
    fit = least_squares(
        lambda line: np.polyval(line, distance).clip(toe, top) - height, start, loss="soft_l1", f_scale=0.5
    )
    return float(fit.x[0]), float(fit.fun.std() / max(distance.std(), 1e-9) / math.sqrt(len(distance)))

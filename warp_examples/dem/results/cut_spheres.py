"""The part of a sphere that lies in a box, in kernels. `regions.py` derives the formulas."""

import numpy as np
import warp as wp

UNIT_VOLUME = wp.float64(4 / 3 * np.pi)
"""The volume of a sphere of radius 1."""
_RIGHT_ANGLE = wp.float64(np.pi / 2)
_ZERO, _ONE, _TWO = wp.float64(0), wp.float64(1), wp.float64(2)


@wp.func
def _volume_beyond(corner: wp.vec3d) -> wp.float64:
    """The unit sphere's volume beyond a point inside it on all three axes. No coordinate may be negative."""
    total = -_TWO * _RIGHT_ANGLE
    for axis in range(3):
        distance, b, c = corner[axis], corner[(axis + 1) % 3], corner[(axis + 2) % 3]
        disc = _ONE - distance * distance
        end_b, end_c = wp.sqrt(wp.max(disc - b * b, _ZERO)), wp.sqrt(wp.max(disc - c * c, _ZERO))
        arc = _RIGHT_ANGLE - wp.atan2(b, end_b) - wp.atan2(c, end_c)
        area = (disc * arc - b * end_b - c * end_c) / _TWO + b * c
        total += wp.atan2(end_b, distance * b) - distance * (arc + area)
    return total / wp.float64(3.0)


@wp.func
def _plane_and_weight(low: wp.float64, high: wp.float64, which: int) -> wp.vec2d:
    """An interval is a weighted sum of the parts beyond three planes, none of which is below 0."""
    if which == 0:
        return wp.vec2d(wp.abs(low), wp.sign(low))
    if which == 1:
        return wp.vec2d(wp.abs(high), -wp.sign(high))
    return wp.vec2d(_ZERO, wp.sign(high) - wp.sign(low))


@wp.func
def share_between(low: wp.vec3d, high: wp.vec3d) -> wp.float64:
    """The share of a sphere that is in a box, whose corners are given in radii from the sphere's centre."""
    if wp.max(low) <= -_ONE and wp.min(high) >= _ONE:
        return _ONE
    if wp.length_sq(wp.min(wp.max(wp.vec3d(), low), high)) >= _ONE:
        return _ZERO
    if wp.length_sq(wp.max(-low, high)) <= _ONE:
        return (high.x - low.x) * (high.y - low.y) * (high.z - low.z) / UNIT_VOLUME
    volume = wp.float64(0.0)
    for number in range(27):
        x = _plane_and_weight(low.x, high.x, number % 3)
        y = _plane_and_weight(low.y, high.y, number // 3 % 3)
        z = _plane_and_weight(low.z, high.z, number // 9)
        corner, weight = wp.vec3d(x[0], y[0], z[0]), x[1] * y[1] * z[1]
        if weight != _ZERO and wp.length_sq(corner) < _ONE:
            volume += weight * _volume_beyond(corner)
    return wp.max(volume, _ZERO) / UNIT_VOLUME

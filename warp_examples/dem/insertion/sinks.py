"""A scene's sinks in the units of its fixed-point positions."""

import numpy as np
import warp as wp

from warp_examples.dem.data.model import DeviceSink, Sinks
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.sources import Sink
from warp_examples.dem.step.sink_crossings import BELOW, INSIDE, OUTSIDE
from warp_examples.particles.space import Space, host_vector

_ENDLESS = 2.0**60  # [quanta]
_NEGLIGIBLE = 1e-9  # of a period


def _box_in_periods(box: np.ndarray, scene: ResolvedScene) -> np.ndarray:
    """Fit a sink's box to the periodic axes, along which it repeats. One longer than a period is cut at the faces."""
    for ends, period in zip(box, scene.periodic, strict=True):
        if period is not None:
            length = period[1] - period[0]
            if ends[1] - ends[0] > length * (1 + _NEGLIGIBLE) and ends[0] < period[1] and ends[1] > period[0]:
                ends[:] = np.clip(ends, *period)
            if ends[1] - ends[0] > length * (1 - _NEGLIGIBLE):
                ends[:] = -np.inf, np.inf
    return box


def _clear_box(scene: ResolvedScene) -> np.ndarray:
    """Return a box that meets no sink and covers much of the scene, so that most particles can skip the sinks.

    Along a periodic axis the box is within the faces, or endless.
    """
    clear, scene_box = np.tile([-np.inf, np.inf], (3, 1)), scene.bounds.T + np.array([-1e-9, 1e-9])
    faces = np.array([period or (-np.inf, np.inf) for period in scene.periodic])

    def within(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.column_stack([np.maximum(first, second)[:, 0], np.minimum(first, second)[:, 1]])

    def side(axis: int, low: float, high: float) -> np.ndarray:
        return np.where(np.arange(3)[:, None] == axis, within(faces, np.array([[low, high]])), [-np.inf, np.inf])

    for sink in scene.sinks:
        choices = []
        if sink.below is None:
            box = _box_in_periods(np.array(sink.box or sink.outside, float), scene)
            if sink.outside:
                choices = [np.where(np.isinf(box), box, within(box, faces))]
            is_between_faces = (box[:, 0] >= faces[:, 0]) & (box[:, 1] <= faces[:, 1])
            for axis in np.flatnonzero(is_between_faces & bool(sink.box)).tolist():
                choices += [side(axis, -np.inf, box[axis, 0]), side(axis, box[axis, 1], np.inf)]
        elif np.count_nonzero(scene.up) == 1:
            axis = int(np.abs(scene.up).argmax())
            choices = [side(axis, *sorted(scene.up[axis] * np.array([sink.below, np.inf])))]
        boxes = [within(clear, choice) for choice in choices] or [np.zeros((3, 2))]
        clear = max(boxes, key=lambda box: np.maximum(np.diff(within(box, scene_box)), 0).prod())
    return clear


def _device_sink(sink: Sink, scene: ResolvedScene, space: Space) -> DeviceSink:
    origin, quantum = host_vector(space.origin, float), host_vector(space.quantum, float)

    def in_quanta(point: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(np.rint((point - origin) / quantum), -_ENDLESS, _ENDLESS).astype(np.int64))

    made = DeviceSink()
    if sink.below is not None:
        up = scene.up * quantum
        made.kind, made.up = BELOW, wp.vec3(*up / np.abs(up).max())
        made.low = wp.vec3l(*in_quanta(origin + (sink.below - origin @ scene.up) * scene.up).tolist())
    else:
        low, high = map(in_quanta, _box_in_periods(np.array(sink.box or sink.outside, float), scene).T)
        made.kind = INSIDE if sink.box else OUTSIDE
        made.low, made.size = wp.vec3l(*low.tolist()), wp.vec3l(*(high - low).tolist())
    return made


def make_sinks(scene: ResolvedScene, space: Space, caught_by: wp.array) -> Sinks:
    made = Sinks()
    sinks = [_device_sink(sink, scene, space) for sink in scene.sinks]
    made.sinks, made.caught_by = wp.array(sinks, dtype=DeviceSink, device=caught_by.device), caught_by
    low, high = np.clip(_clear_box(scene).T - host_vector(space.origin, float), -1e30, 1e30)
    least = 0.01 * scene.largest_radius  # These margins far exceed float32's rounding error.
    made.clear_low = wp.vec3(*low + 1e-5 * abs(low) + least)
    made.clear_high = wp.vec3(*high - 1e-5 * abs(high) - least)
    return made

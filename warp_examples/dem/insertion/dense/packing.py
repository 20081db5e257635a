"""How overlapping spheres are brought to a dense packing without overlaps.

Pushing random spheres apart jams them at a solid fraction of about 0.638, if they are equal. Where that is not enough,
the sample is *kneaded*: its spheres swell, find better places under that pressure, and slowly shrink again. That moves
the jamming point up by about 0.01, and leaves the packing random.
"""

import numpy as np

from warp_examples.dem.insertion.dense.soft_spheres import Overlaps, SoftSpheres

MOST_OVERLAP = 0.0009  # [radii]; this is accepted only if the sample is too tight for the spheres to part altogether
_NO_OVERLAP = 1e-5  # [radii]
_SIZES_IN_A_STAGE = 3.0  # Spheres within this ratio of sizes are added together, after all larger ones have parted.
_BATCH = 25  # iterations between two waits for the device
_PATIENCE = 4  # batches within which the overlaps must fall to `_PROGRESS` of what they were
_PROGRESS = 0.7
_MARGIN = 1.001  # Spheres that are swollen by this much part altogether in a finite time.
_KNEADING_SWELLING, _KNEADING_BATCHES, _MOST_KNEADINGS = 1.05, 16, 4
_GAIN_OF_A_KNEADING = 1.004  # The jammed spheres' size grows by at most about this factor.
_FEW, _MOST_MOVES = 0.05, 12  # If at most this share of the spheres overlap, the worst are moved, up to so many times.
_LEAST_SIZE = 0.1  # The search for the densest packing ends here, at a thousandth of the volume.
_HELD = 0.002  # Lists are renewed once this share of the overlapping spheres have used up their slack.


def _part(spheres: SoftSpheres) -> None:
    """Remove the worst overlaps of spheres that were just placed. They move fast, so their lists last only briefly."""
    for _ in range(100):
        spheres.make_lists(1.0)
        spheres.push(6, 1.0, momentum=0.7)
        overlaps = spheres.measure(1.0, _NO_OVERLAP)
        if overlaps.held <= 0.05 * overlaps.overlapping:
            return


def _settle(spheres: SoftSpheres, size: float, swelling: float, momentum: float) -> Overlaps:
    """Push until spheres of `size` times their own radii have parted, or until the overlaps stop falling."""
    spheres.make_lists(swelling)
    history: list[float] = []
    while True:
        spheres.push(_BATCH, swelling, momentum)
        overlaps = spheres.measure(size, _NO_OVERLAP)
        history.append(overlaps.strain * overlaps.contacts)
        has_stalled = len(history) > _PATIENCE and history[-1] >= _PROGRESS * history[-1 - _PATIENCE]
        if has_stalled or overlaps.held >= _HELD * overlaps.overlapping:
            spheres.make_lists(swelling)
            overlaps = spheres.measure(size, _NO_OVERLAP)  # Only new barriers give the true distance to a curved wall.
        if has_stalled or not overlaps.overlapping:
            return overlaps


def _knead(spheres: SoftSpheres, size: float) -> None:
    most = size * _KNEADING_SWELLING
    spheres.make_lists(most)
    for swelling in [most] * _KNEADING_BATCHES + np.linspace(most, size, _KNEADING_BATCHES).tolist():
        spheres.push(_BATCH, swelling, momentum=0.99)
        overlaps = spheres.measure(swelling, _NO_OVERLAP)
        if overlaps.held > _HELD * overlaps.overlapping:
            spheres.make_lists(swelling)


def _free_the_caught(spheres: SoftSpheres, size: float, overlaps: Overlaps) -> Overlaps:
    """Move away the few spheres that are caught in a pore or a pocket, while the rest have room."""
    for _ in range(_MOST_MOVES):
        if overlaps.deepest <= MOST_OVERLAP or overlaps.overlapping > max(2, _FEW * spheres.count):
            break
        spheres.move_elsewhere(overlaps.deepest / 10)
        overlaps = _settle(spheres, size, size * _MARGIN, momentum=0.95)
    return overlaps


def pack(spheres: SoftSpheres) -> float:
    """Place and part all the spheres. Return 1, or else the share of their volume for which there is room."""
    while spheres.count < len(spheres.radii):
        rest = spheres.radii[spheres.count :]
        spheres.add(int(np.count_nonzero(rest > rest[0] / _SIZES_IN_A_STAGE)))
        _part(spheres)
        overlaps = _settle(spheres, 1.0, _MARGIN, momentum=0.95)
    size = 1.0
    for kneadings_left in range(_MOST_KNEADINGS, 0, -1):
        overlaps = _free_the_caught(spheres, size, overlaps)
        is_jammed, jammed = overlaps.deepest > MOST_OVERLAP, size * (1 - overlaps.strain)
        if size == 1 and not is_jammed:
            return 1.0
        if is_jammed and kneadings_left < _MOST_KNEADINGS and jammed * _GAIN_OF_A_KNEADING**kneadings_left < 1:
            break
        size = min(1.0, jammed * _GAIN_OF_A_KNEADING**4)
        _knead(spheres, size)
        overlaps = _settle(spheres, size, size, momentum=0.98)
    while overlaps.deepest > MOST_OVERLAP and size > _LEAST_SIZE:
        size *= 1 - max(overlaps.strain, 0.0003)
        overlaps = _settle(spheres, size, size, momentum=0.98)
    return size**3

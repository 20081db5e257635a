"""Lacey's mixing index between materials: (segregated − actual) / (segregated − random), for three variances.

The *samples* are the cells of a grid. Each variance is that of the materials' shares of a sample's solid volume, summed
over the materials, with each sample weighted by its volume. The random one is Poole, Taylor and Wall's, which allows
for unequal sizes, and it is worked out for each sample's own particles. The device adds up each sample.

Unless a box fixes the grid, the samples are those of several shifted grids. The index then hardly depends on where a
boundary between materials lies in a cell.
"""

import math
from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.core.checks import Box
from warp_examples.dem.access.cell import part_in_cell, present_periods
from warp_examples.dem.data.sparse_grid import CELL_BITS, NO_KEY, NO_SLOT, claim_slot, key_of
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results.exact_sums import ExactSums, add_term, is_survey, surveyed
from warp_examples.dem.results.sampling import Cells, Present, cell_at, cells_in, is_own, present, sphere_in
from warp_examples.dem.scene.reports import NoMixingIndex
from warp_examples.particles.columns import is_frozen

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_MOST_DOUBLINGS = 8
_CELL_DIAMETERS = 2.0  # A cell of this size holds about nine particles of a packed bed.
_FEWEST_SAMPLES = 8
_MOST_RANDOM = 0.5  # of the segregated variance; it is reached with about two particles in a sample
_MOST_TRIES = 64
_SHIFTS = 4  # grids, each a quarter of a cell along the diagonal from the last


@wp.kernel
def sum_samples(
    now: Present,
    materials: wp.array[wp.uint8],
    cells: Cells,
    is_one_sample: bool,
    keys: wp.array[wp.int64],
    is_full: wp.array[wp.int32],
    sums: ExactSums,
) -> None:
    """Add each body's volume, and the square of that, to the slot of its cell and material."""
    row = wp.tid()
    if not is_own(now, row):
        return
    sphere = sphere_in(now, row)
    is_inside, cell = cell_at(cells, sphere.body_centre)
    if not is_inside or not sphere.is_first or is_frozen(now.particles, row):
        return
    slot = int(0)
    if not is_survey(sums):
        key = key_of(wp.where(is_one_sample, wp.vec3i(), cell)) | (wp.int64(materials[row]) << wp.int64(CELL_BITS))
        slot = claim_slot(keys, key, _MOST_TRIES)
    if slot == NO_SLOT:
        is_full[0] = 1
    else:
        add_term(sums, slot, 0, sphere.body_volume)
        add_term(sums, slot, 1, sphere.body_volume * sphere.body_volume)


@dataclass(frozen=True)
class _Portions:
    """Each array has a row for each material in each sample."""

    sample: np.ndarray
    material: np.ndarray
    volume: np.ndarray
    squares: np.ndarray
    """The sum of the squares of the bodies' volumes [m⁶]."""


def _portions(engine: Engine, count: int, box: np.ndarray, cell: float | None, shift: float = 0.0) -> _Portions:
    """Add up the samples of this size [m], on a grid that is moved by `shift` cells. With None, the box is one."""
    cells, is_full = cells_in(box, cell or 1.0, present_periods(engine)), wp.zeros(1, wp.int32)
    cells.low = wp.vec3d(*(np.array(cells.low) + shift * np.array(cells.spacing)))

    def launch(sums: ExactSums, keys: wp.array | None = None) -> None:
        inputs = [present(engine), engine.attributes.materials, cells, cell is None, keys, is_full, sums]
        wp.launch(sum_samples, engine.particles.count, inputs)

    sums, slots = surveyed(launch, 2, count, engine.ranks), 1024 + (engine.particles.count // 4 if cell else 0)
    while True:
        keys, sums.wholes = wp.full(slots, NO_KEY, wp.int64), wp.zeros((slots, 2), wp.int64)
        launch(sums, keys)
        if not is_full.numpy()[0]:
            break
        is_full.zero_()
        slots *= 4
    table = np.column_stack([keys.numpy(), sums.wholes.numpy()])
    table = np.concatenate(engine.ranks.allgather(table[table[:, 0] != NO_KEY]))
    distinct, places = np.unique(table[:, 0], return_inverse=True)
    wholes = np.zeros((len(distinct), 2), np.int64)
    np.add.at(wholes, places, table[:, 1:])
    sample = np.unique(distinct & (2**CELL_BITS - 1), return_inverse=True)[1]
    return _Portions(sample, distinct >> CELL_BITS, *(wholes / sums.per_unit.numpy()).T)


def _variances(portions: _Portions) -> tuple[float, float, float]:
    """Return the segregated, the actual and the random variance."""
    sample_volumes = np.bincount(portions.sample, portions.volume)
    total, around = math.fsum(sample_volumes), sample_volumes[portions.sample]
    shares = np.bincount(portions.material, portions.volume) / total
    alike = math.fsum(shares**2)
    actual = math.fsum(portions.volume**2 / around) / total - alike
    random = math.fsum(portions.squares * (1 - 2 * shares[portions.material] + alike) / around) / total
    return 1 - alike, actual, random


def _lacey(grids: list[_Portions]) -> float | NoMixingIndex:
    if min(portions.sample.max() + 1 for portions in grids) < _FEWEST_SAMPLES:
        return NoMixingIndex.FEW_SAMPLES
    segregated, actual, random = np.mean([_variances(portions) for portions in grids], axis=0).tolist()
    if random > _MOST_RANDOM * segregated:
        return NoMixingIndex.SMALL_SAMPLES
    return float((segregated - actual) / (segregated - random))


def mixing_index(engine: Engine, count: int, box: Box | None, cell: float | None) -> float | NoMixingIndex:
    """Return the index of the moving bodies in a box, or why there is none. `count` is that of all ranks' spheres.

    The default `cell` [m] follows the size of the coarsest material, and doubles while the samples are too small.
    """
    engine.finish()
    if not len(engine.attributes.materials):
        return NoMixingIndex.ONE_MATERIAL
    everywhere = [period or (-math.inf, math.inf) for period in present_periods(engine)]
    bounds = np.array(everywhere, float) if box is None else part_in_cell(engine, box)
    whole = _portions(engine, count, bounds, None)
    if len(whole.material) < 2:
        return NoMixingIndex.ONE_MATERIAL
    size = cell or _CELL_DIAMETERS * math.cbrt(6 / math.pi * (whole.squares / whole.volume).max())
    shifts = [number / _SHIFTS for number in range(_SHIFTS if box is None else 1)]
    for doublings in range(_MOST_DOUBLINGS + 1 if cell is None else 1):
        index = _lacey([_portions(engine, count, bounds, size * 2**doublings, shift) for shift in shifts])
        if index is not NoMixingIndex.SMALL_SAMPLES:
            break
    return index

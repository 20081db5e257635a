"""Solid fraction, velocity, stress and temperature on a grid. Only the cells' sums leave the device."""

import math
import warnings
from typing import Annotated, Any

import numpy as np
import warp as wp

from warp_examples.core.checks import Box, Number, as_list
from warp_examples.core.memory import free_host_memory
from warp_examples.core.simulation import Reader
from warp_examples.dem.access.cell import part_in_cell, present_periods
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results import field_sums
from warp_examples.dem.results.contacts import record_contacts
from warp_examples.dem.results.exact_sums import ExactSums, surveyed
from warp_examples.dem.results.field_sums import (
    CENTRED_MASS,
    CENTRED_MOMENTUM,
    COLUMNS,
    MASS,
    MASS_TIMES_TEMPERATURE,
    MOMENT,
    MOMENTUM,
    VOLUME,
    Carried,
)
from warp_examples.dem.results.sampling import Cells, cells_in, present
from warp_examples.errors import InputError
from warp_examples.particles.columns import TEMPERATURE
from warp_examples.particles.space import host_vector

_CELL_DIAMETERS = 3
_MOST_CELLS, _HOST_BYTES_A_CELL = 2**26, 600
_MOST_CELLS_BY_DEFAULT = 2**21  # or one for each particle, if that is more
_TERMS_A_SPHERE = 64  # a bound on the mean number of a sphere's contacts and periodic images
_LEAST_MASS = 2**10  # units of its sum; a mean over a smaller sliver would be mostly rounding


def _cell_sizes(name: str, value: Any) -> list[float]:
    sizes = value.tolist() if isinstance(value, np.ndarray) else value
    if len(sizes := as_list(sizes)) not in (1, 3):
        raise InputError(f"{name} must be one length, or one for each of the three axes, not {value!r}")
    return [Number(1e-9, 1e9)(name, size) for size in sizes]


CellSize = Annotated[Any, _cell_sizes]


def _cells_around_all(engine: Engine, count: int, size: np.ndarray) -> Cells:
    """Return cells that cover every sphere. Along an open axis, their faces lie at multiples of their size."""
    largest = wp.full((3, 2), -math.inf, wp.float64)
    wp.launch(field_sums.find_bounds, engine.particles.count, [present(engine), largest])
    bounds = engine.ranks.greatest(largest.numpy()) * [-1, 1] if count else np.outer(size, [0, 1])
    periodic, most = present_periods(engine), max(_MOST_CELLS_BY_DEFAULT, count)
    while True:
        box = size[:, None] * np.column_stack([np.floor(bounds[:, 0] / size), np.ceil(bounds[:, 1] / size)])
        box = np.array([period or ends for period, ends in zip(periodic, box, strict=True)])
        cells = cells_in(box, size, periodic)
        if math.prod(host_vector(cells.counts, int).tolist()) <= most:
            return cells
        warnings.warn(
            "the particles are spread over too many cells, so the fields get larger ones; give a box", stacklevel=1
        )
        size = 2 * size


def _carried(engine: Engine) -> Carried:
    carried = Carried()
    carried.observed, carried.attributes = engine.particles.spare, engine.attributes.by_id
    if engine.scene.has_damping_groups and not len(carried.attributes):  # The device lacks frozen particles' masses.
        carried.masses = wp.array(engine.attributes.download(wp.array.numpy)["mass"].copy(), dtype=wp.float64)
    return carried


def _per_mass(amounts: np.ndarray, mass: np.ndarray, is_known: np.ndarray, otherwise: float) -> np.ndarray:
    return np.asarray(np.divide(amounts, mass, out=np.full_like(amounts, otherwise), where=is_known))


def _fields_from(wholes: np.ndarray, per_unit: np.ndarray, cell_volume: float) -> dict[str, np.ndarray]:
    """Return the fields, with a row for each cell."""
    sums = wholes / per_unit
    mass, has_mass = sums[:, [MASS]], wholes[:, [MASS]] >= _LEAST_MASS
    momentum = sums[:, CENTRED_MOMENTUM : CENTRED_MOMENTUM + 3]
    mean_velocity = _per_mass(momentum, sums[:, [CENTRED_MASS]], wholes[:, [CENTRED_MASS]] > 0, 0.0)
    moment = sums[:, MOMENT:].reshape(-1, 3, 3) - momentum[:, :, None] * mean_velocity[:, None, :]
    return {
        "solid_fraction": sums[:, VOLUME] / cell_volume,
        "velocity": _per_mass(sums[:, MOMENTUM : MOMENTUM + 3], mass, has_mass, 0.0),
        "stress": moment / cell_volume,
        "temperature": _per_mass(sums[:, [MASS_TIMES_TEMPERATURE]], mass, has_mass, math.nan)[:, 0],
    }


def grid_fields(
    engine: Engine, count: int, box: Box | None, cell: list[float] | None, read: Reader
) -> dict[str, np.ndarray]:
    """Return the result of `Solver.fields`. `count` is the number of spheres on all ranks."""
    engine.finish()
    scene = engine.scene
    size = np.ones(3) * (cell or 2 * _CELL_DIAMETERS * scene.largest_radius)
    if box is None:
        cells = _cells_around_all(engine, count, size)
    else:
        cells = cells_in(part_in_cell(engine, box), size, present_periods(engine))
    shape = host_vector(cells.counts, int).tolist()
    if math.prod(shape) > min(_MOST_CELLS, free_host_memory() // _HOST_BYTES_A_CELL):
        counts = " × ".join(f"{along:,}" for along in shape)
        raise InputError(f"a grid of {counts} cells is too large; use a larger cell or a smaller box, in metres")

    contacts, found = record_contacts(engine)
    engine.check(wait=True)
    now, carried, row_of = present(engine), _carried(engine), wp.empty(engine.particles.count, wp.int32)

    def launch(sums: ExactSums) -> None:
        wp.launch(field_sums.sum_spheres, len(row_of), [now, carried, cells, row_of, sums])
        wp.launch(field_sums.sum_contacts, found, [now, contacts, not engine.law.spins, cells, row_of, sums])

    sums = surveyed(launch, COLUMNS, _TERMS_A_SPHERE * count, engine.ranks)
    sums.wholes = wp.zeros((math.prod(shape), COLUMNS), wp.int64)
    launch(sums)
    origin, spacing = host_vector(cells.low, float), host_vector(cells.spacing, float)
    fields = _fields_from(engine.ranks.total(read(sums.wholes), "fields"), sums.per_unit.numpy(), spacing.prod())
    if TEMPERATURE not in scene.columns:
        del fields["temperature"]
    grids = {name: values.reshape(*shape, *values.shape[1:]) for name, values in fields.items()}
    return grids | {"origin": origin, "spacing": spacing}

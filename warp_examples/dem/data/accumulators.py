"""Fixed-point accumulators: running totals that any thread may add to, whatever the order of their terms.

An *accumulator* is an array with a row for each total. A total is two integers: whole *units*, and *parts*, of which
2³² make a unit. Each row has several *copies*, so that threads seldom queue for one address. *Merging* adds all the
copies into the first. Each MPI rank has its own accumulator, and *pooling* adds up those of all ranks.
"""

from typing import TypeAlias

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.intrinsics import in_global_memory
from warp_examples.core.reduce import lane_long_total, lanes, lanes_on
from warp_examples.domain.ranks import AddUp, Ranks

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

Total: TypeAlias = wp.vec2l
_PART_BITS = 32
_PARTS = float(2**_PART_BITS)
_AT_ONCE = 8  # the copies that a lane loads together
_COPIES_APART = 8  # between those of two CPU threads, which are then not in one cache line

_ADD = f"""
    auto* words = accumulator.data[(size_t)row * accumulator.shape[1] + (copy & (accumulator.shape[1] - 1))].c;
    {in_global_memory("words")}
    const auto whole = wp::rint(units);
#ifdef __CUDA_ARCH__
    const auto add = [](wp::int64* word, wp::int64 term) {{ wp::atomic_add(word, term); }};
#else
    const auto add = [](wp::int64* word, wp::int64 term) {{ __atomic_fetch_add(word, term, __ATOMIC_RELAXED); }};
#endif
    if (whole != 0)
        add(words, (wp::int64)whole);
    if (units != whole)
        add(words + 1, (wp::int64)((units - whole) * {_PARTS}f));
"""


@wp.func_native(f"""
#ifdef __CUDA_ARCH__
    return on_gpu;
#else
    return cpu_thread * {_COPIES_APART};
#endif
""")
def own_copy(on_gpu: int, cpu_thread: int) -> int:
    """The copy for `add_vectors`. On a GPU any number will do, but a CPU thread must keep to the copy that it owns."""


@wp.func_native(_ADD)
def add_term(accumulator: wp.array2d[Total], row: int, copy: int, units: float) -> None:
    """Add to a row's total. `copy` may be any number, and should differ between threads."""


@wp.func_native(_ADD)
def add_precise_term(accumulator: wp.array2d[Total], row: int, copy: int, units: wp.float64) -> None: ...


@wp.func_native(f"""
    const float terms[6] = {{first.c[0], first.c[1], first.c[2], second.c[0], second.c[1], second.c[2]}};
    float size = 0.0f;
    for (int index = 0; index < 6; ++index)
        size += wp::abs(terms[index]);
    if (!(size < small))
        return false;
    auto* total = accumulator.data + (unsigned)(row * accumulator.shape[1] + (copy & (accumulator.shape[1] - 1)));
    {in_global_memory("total")}
    for (int index = 0; index < 6; ++index, total += accumulator.shape[1])
        wp::atomic_add(total->c + 1, (wp::int64)(terms[index] * {_PARTS}f));
    return true;
""")
def _add_if_small(
    accumulator: wp.array2d[Total], row: int, copy: int, first: wp.vec3, second: wp.vec3, small: float
) -> bool:
    """Add six terms to the parts alone, in a fifth of the instructions. Return False if they are too large for that."""


@wp.func
def add_vectors(
    accumulator: wp.array2d[Total], row: int, copy: int, first: wp.vec3, second: wp.vec3, small: float
) -> None:
    """Add two vectors to six rows. `small` comes from `small_enough`, and affects only the speed.

    On a CPU this is not atomic, since six atomics would slow a step down. So `copy` must come from `own_copy`.
    """
    if not _add_if_small(accumulator, row, copy, first, second, small):
        index = int(0)
        while index < 3:
            add_term(accumulator, row + index, copy, first[index])
            add_term(accumulator, row + 3 + index, copy, second[index])
            index += 1


@wp.func
def units_in(total: Total) -> wp.float64:
    return wp.float64(total[0]) + wp.float64(total[1]) / wp.float64(_PARTS)


@wp.func
def _carried(total: Total) -> Total:
    """The same total, with whole units carried out of its parts."""
    units = total[1] >> wp.int64(_PART_BITS)
    return Total(total[0] + units, total[1] - (units << wp.int64(_PART_BITS)))


@wp.func
def read_total(accumulator: wp.array2d[Total], row: int, lane: int) -> Total:
    """Return a row's total. Every lane of a warp must call this."""
    own = Total()
    for first in range(lane, accumulator.shape[1], _AT_ONCE * lanes()):
        for turn in range(_AT_ONCE):  # With no branch between these loads, a GPU waits for them together.
            copy = first + turn * lanes()
            total = _carried(accumulator[row, copy & (accumulator.shape[1] - 1)])
            own += wp.where(copy < accumulator.shape[1], total, Total())
    return _carried(Total(lane_long_total(own[0]), lane_long_total(own[1])))


@wp.func
def take_total(accumulator: wp.array2d[Total], row: int, lane: int) -> Total:
    """Return a row's total, and zero the row. Every lane of a warp must call this."""
    total = read_total(accumulator, row, lane)
    for copy in range(lane, accumulator.shape[1], lanes()):
        accumulator[row, copy] = Total()
    return total


@wp.kernel
def merge_copies(accumulator: wp.array2d[Total]) -> None:
    row, lane = wp.tid()
    total = take_total(accumulator, row, lane)
    if lane == 0:
        accumulator[row, 0] = total


@wp.kernel
def total_rows(accumulator: wp.array2d[Total], totals: wp.array2d[Total]) -> None:
    row, lane = wp.tid()
    total = read_total(accumulator, row, lane)
    if lane == 0:
        totals[row, 0] = total


@wp.kernel
def read_rows(accumulator: wp.array2d[Total], units_in_one: wp.float64, numbers: wp.array[wp.float64]) -> None:
    numbers[wp.tid()] = units_in(accumulator[wp.tid(), 0]) / units_in_one


def launch_read(accumulator: wp.array, units_in_one: float, numbers: wp.array) -> None:
    """Write each total of a merged accumulator to `numbers`, divided by `units_in_one`."""
    launching.launch(read_rows, len(accumulator), [accumulator, units_in_one, numbers])


def make_accumulator(rows: int, cells: int, device: wp.Device, fewest: int = 1, threads: int = 1) -> wp.array:
    """A zeroed accumulator. On a GPU it has about `cells` elements, with from `fewest` to 256 copies of each row.

    On a CPU it has an `own_copy` for each of `threads` threads.
    """
    copies = min(256, max(fewest, cells // max(1, rows))) if device.is_cuda else 1
    if threads > 1:
        copies = _COPIES_APART << (threads - 1).bit_length()
    return wp.zeros((rows, 2 ** (copies.bit_length() - 1)), Total, device=device)


def small_enough(accumulator: wp.array, terms: int) -> float:
    """The largest term [units] that cannot overflow the parts, if a row gets this many terms between two merges."""
    copies = int(accumulator.shape[1]) if accumulator.device.is_cuda else 1  # One CPU thread may add all the terms.
    return 2.0 ** (63 - _PART_BITS) * copies / terms


def launch_merge(accumulator: wp.array) -> None:
    """Merge each row's copies. Do so at least once a frame, since a copy overflows after 4 billion `add_term` calls."""
    launching.launch(
        merge_copies, (len(accumulator), lanes_on(accumulator.device)), [accumulator], device=accumulator.device
    )


def pooled(totals: np.ndarray, ranks: Ranks) -> np.ndarray:
    """The sum of every rank's totals. Whole units are carried, so equal totals are the same two integers."""
    units, parts = ranks.total(totals).T
    return np.column_stack([units + (parts >> _PART_BITS), parts & (2**_PART_BITS - 1)])


def download_totals(accumulator: wp.array, ranks: Ranks) -> np.ndarray:
    """The two whole numbers of each row, over all ranks."""
    launch_merge(accumulator)
    return pooled(accumulator.numpy().reshape(*accumulator.shape, 2)[:, 0], ranks)


def pooled_copy(accumulator: wp.array, ranks: Ranks) -> wp.array:
    """An accumulator with the totals of all ranks, for a kernel to read. In one process it is the original."""
    if ranks.size == 1:
        return accumulator
    return wp.array(download_totals(accumulator, ranks)[:, None], dtype=Total, device=accumulator.device)


def launch_pool(accumulator: wp.array, pooled: wp.array, add_up: AddUp) -> None:
    """Fill `pooled`, which has one copy of each row, with the totals of all ranks' first rows."""
    launching.launch(total_rows, (len(pooled), lanes_on(pooled.device)), [accumulator, pooled])
    add_up(pooled.view(wp.int64))


def own_part(totals: np.ndarray, ranks: Ranks) -> np.ndarray:
    """This rank's part of saved totals. The first rank takes them all."""
    return totals if ranks.rank == 0 else np.zeros_like(totals)


def upload_totals(accumulator: wp.array, totals: np.ndarray) -> None:
    words = np.zeros((*accumulator.shape, 2), np.int64)
    words[: len(totals), 0] = totals
    if words.size:
        accumulator.assign(words)


def as_units(totals: np.ndarray) -> np.ndarray:
    return np.asarray(totals[..., 0] + totals[..., 1] / _PARTS)


def power_of_two(value: float) -> float:
    """A power of two near `value`. Scaling by it loses no bits."""
    return float(np.ldexp(1.0, np.frexp(value)[1]))

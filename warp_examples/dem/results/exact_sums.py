"""Sums on the device whose bits depend neither on the order of their terms, nor on the ranks that hold the terms.

The kernels that add the terms are launched twice. The first pass, the *survey*, finds the largest term of each column.
That sets the unit in which the second pass adds the terms as whole numbers.
"""

from collections.abc import Callable

import numpy as np
import warp as wp

from warp_examples.domain.ranks import Ranks


@wp.struct
class ExactSums:
    largest: wp.array[wp.float64]  # by column
    per_unit: wp.array[wp.float64]  # by column; empty in the survey
    wholes: wp.array2d[wp.int64]  # by row and column


@wp.func
def is_survey(sums: ExactSums) -> bool:
    return sums.per_unit.shape[0] == 0


@wp.func
def add_term(sums: ExactSums, row: int, column: int, term: wp.float64) -> None:
    if not is_survey(sums):
        wp.atomic_add(sums.wholes, row, column, wp.int64(wp.rint(term * sums.per_unit[column])))
    elif wp.abs(term) > sums.largest[column]:
        wp.atomic_max(sums.largest, column, wp.abs(term))


def surveyed(launch: Callable[[ExactSums], None], columns: int, most_terms: int, ranks: Ranks) -> ExactSums:
    """Launch the survey, and return sums whose units let `most_terms` fit. The caller allocates their `wholes`."""
    sums = ExactSums()
    sums.largest = wp.zeros(columns, wp.float64)
    launch(sums)
    exponents = np.frexp(ranks.greatest(sums.largest.numpy()))[1]
    sums.per_unit = wp.array(np.ldexp(1.0, 62 - most_terms.bit_length() - exponents), dtype=wp.float64)
    return sums

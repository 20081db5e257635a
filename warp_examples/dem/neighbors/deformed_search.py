"""`count_pairs` for a deformed cell. It is a kernel of its own, since the cell's matrix takes up a GPU's registers."""

import warp as wp

from warp_examples.dem.neighbors.pair_search import OPTIONS, make_count_pairs

wp.set_module_options(OPTIONS)

count_pairs = make_count_pairs(True, __name__)

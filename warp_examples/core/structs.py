"""A struct for kernels that are built with an argument which some of their variants do not need."""

import warp as wp


@wp.struct
class Nothing:
    unused: float

"""A placeholder struct, for an argument that some variants of a kernel do not need."""

import warp as wp


@wp.struct
class EmptyStruct:
    unused: float

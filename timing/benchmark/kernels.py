"""The kernel that flushes a GPU's cache."""

import warp as wp

wp.set_module_options({"enable_backward": False})


@wp.kernel
def read_all(zeros: wp.array[wp.int32]) -> None:
    """Read every element. The write never happens, but keeps the compiler from dropping the read."""
    i = wp.tid()
    if zeros[i] != 0:
        zeros[i] = 0

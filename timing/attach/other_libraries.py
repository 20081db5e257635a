"""Starts Warp in a program that uses the GPU through other libraries alone, since the timer needs it."""

import functools
from typing import Any

from timing.own_calls import own_calls
from timing.sources.patches import wrap_once_imported

# A module, and a function in it that runs when the library begins to use a device. By then the program has chosen one.
_FIRST_USES = (
    ("torch.cuda", "_lazy_init"),
    ("cupy.cuda.compiler", "_compile_module_with_cache"),
    ("jax._src.compiler", "compile_or_get_cached"),
)


@functools.cache
def start_warp() -> None:
    import warp

    warp.init()


def start_warp_with_other_libraries() -> None:
    def first_use(original: Any, instance: Any, arguments: Any, options: Any) -> Any:
        result = original(*arguments, **options)
        if not own_calls.depth:
            start_warp()
        return result

    for module_name, name in _FIRST_USES:
        wrap_once_imported(module_name, name, first_use)

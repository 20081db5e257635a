"""JAX waits on threads of its own, and not in the driver. So its waits are seen where Python asks for them."""

import functools
from collections.abc import Callable
from time import perf_counter_ns as now
from typing import Any

import wrapt

from timing.sources.calls import Kind
from timing.support.patches import Patches, wrap_once_imported

Report = Callable[[Kind, int, int], None]
"""Takes a call's kind, its start, and the bytes that it read."""


@functools.cache
def announce_jax_waits(report: Report) -> None:
    """From now on, report each wait and each compilation of JAX's, even if JAX is imported later."""

    def reporting(kind: Kind, original: Any, count_bytes: Callable[[Any], int] = lambda result: 0) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            start = now()
            result = original(*arguments, **options)
            report(kind, start, count_bytes(result))
            return result

        return call

    def wrap_arrays(module: Any) -> None:
        patches, arrays = Patches(), getattr(module, "ArrayImpl", None)
        patches.wrap(arrays, "block_until_ready", functools.partial(reporting, Kind.WAIT))
        # Every read of an array's values ends here. The call returns them, and whether they had to be copied.
        reading = functools.partial(reporting, Kind.WAIT, count_bytes=lambda result: result[0].nbytes * result[1])
        patches.wrap(arrays, "_single_device_array_to_np_array_did_copy", reading)

    def wrapper_of(kind: Kind) -> Any:
        return lambda original, instance, arguments, options: reporting(kind, original)(*arguments, **options)

    wrapt.register_post_import_hook(wrap_arrays, "jax._src.array")
    wrap_once_imported("jax", "block_until_ready", wrapper_of(Kind.WAIT))
    wrap_once_imported("jax._src.compiler", "compile_or_get_cached", wrapper_of(Kind.COMPILE))

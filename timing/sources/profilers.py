"""Knows when a program's own profiler wants CUPTI, which takes only one subscriber."""

import functools
import os
from collections.abc import Callable
from typing import Any

from timing.support.patches import wrap_once_imported

TORCH_PROFILER = "torch.profiler"
_VARIABLES = {
    "NSYS_PROFILING_SESSION_ID": "Nsight Systems",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR": "Nsight Compute",
    "NV_SANITIZER_INJECTION_PORT_BASE": "Compute Sanitizer",
    "CUDA_INJECTION64_PATH": "an injected CUDA tool",
}
# Each row is a module, the call in it that comes before its profiler subscribes, and that profiler's name.
_STARTS = (
    ("torch.autograd.profiler", "_prepare_profiler", TORCH_PROFILER),
    ("jax._src.profiler", "start_trace", "jax.profiler"),
    ("jax.profiler", "start_trace", "jax.profiler"),
    ("triton.profiler", "start", "Triton's profiler"),
    ("cupti.cupti", "subscribe", "the program's own CUPTI client"),
)
# Each row is a module, and the call in it after which its profiler has stopped.
_STOPS = (
    ("torch.autograd.profiler", "_disable_profiler"),
    ("jax._src.profiler", "stop_trace"),
    ("jax.profiler", "stop_trace"),
    ("triton.profiler", "finalize"),
    ("cupti.cupti", "unsubscribe"),
)


def injected_profiler() -> str | None:
    """The name of the tool that this process was started under, if any."""
    return next((name for variable, name in _VARIABLES.items() if os.environ.get(variable)), None)


@functools.cache
def announce_profilers(give_way: Callable[[str], None], take_back: Callable[[], None]) -> None:
    """From now on, call `give_way(name)` before a profiler starts and `take_back()` after it stops or fails.

    A profiler that is imported later is covered too.
    """

    def starting(name: str, original: Any, instance: Any, arguments: Any, options: Any) -> Any:
        give_way(name)
        try:
            return original(*arguments, **options)
        except BaseException:
            take_back()
            raise

    def stopping(original: Any, instance: Any, arguments: Any, options: Any) -> Any:
        try:
            return original(*arguments, **options)
        finally:
            take_back()

    for module_name, path, name in _STARTS:
        wrap_once_imported(module_name, path, functools.partial(starting, name))
    for module_name, path in _STOPS:
        wrap_once_imported(module_name, path, stopping)

"""Compiling several modules at once."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import warp as wp

from warp_examples.core.threads.cores import usable_cores

_MOST_WORKERS = 8  # Python generates the code, so more would only wait for each other.


def load_modules(modules: Iterable[Any], device: wp.Device, block_dim: int) -> None:
    """Compile or load Warp's modules, or those of Python's modules. For a GPU, that takes several cores."""
    own = [wp.get_module(module.__name__) if isinstance(module, ModuleType) else module for module in modules]
    workers = min(usable_cores(), _MOST_WORKERS) if device.is_cuda else 1
    wp.force_load(device, list(dict.fromkeys(own)), block_dim, max_workers=workers)

"""What the solvers need of Warp and of its devices."""

from typing import Any

import warp as wp

from timing.clocks.devices import select_device
from warp_examples.errors import InputError


def require_recent_warp() -> None:
    """Refuse a Warp that is too old. The package installs beside one, because `timing` can still use it."""
    major, minor = wp.__version__.split(".")[:2]
    if (int(major), int(minor)) < (1, 20):
        raise InputError(f"the examples need Warp 1.20 or newer, not {wp.__version__}: pip install -U warp-lang")


def checked_device(device: Any) -> wp.Device:
    """Return the device that a solver's argument names. The default is a GPU, if there is one."""
    try:
        return select_device(device)
    except ValueError as error:
        raise InputError(f"device: {error}") from None

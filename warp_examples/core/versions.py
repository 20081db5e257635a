"""The version of Warp that the solvers need."""

import warp as wp

from warp_examples.errors import InputError


def require_recent_warp() -> None:
    """The package installs beside an older Warp, which `timing` can use and the solvers cannot."""
    major, minor = wp.__version__.split(".")[:2]
    if (int(major), int(minor)) < (1, 20):
        raise InputError(f"the examples need Warp 1.20 or newer, not {wp.__version__}: pip install -U warp-lang")

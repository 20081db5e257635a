"""Warp's own DEM example at any size: the reference for both results and speed."""

import contextlib
import io
from typing import Any

import numpy as np
import warp as wp
from warp.examples.core import example_dem


def warp_example(dimensions: tuple[int, int, int] | None, device: Any, positions: np.ndarray | None = None) -> Any:
    """On its own lattice of these `dimensions`, or else at `positions`."""

    class Resized(example_dem.Example):
        def particle_grid(self, *arguments: Any) -> Any:
            return super().particle_grid(*dimensions, *arguments[3:]) if dimensions else positions

        def step(self) -> None:
            with wp.ScopedDevice(device), contextlib.redirect_stdout(io.StringIO()):
                super().step()

    with wp.ScopedDevice(device):
        return Resized(stage_path=None)

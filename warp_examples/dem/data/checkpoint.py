"""Reading single arrays of a saved state, for the parts of the solver that wrote them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from warp_examples.core.checks import Whole
from warp_examples.errors import InputError


def saved_array(state: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    if name not in state:
        raise InputError(f"the saved state is damaged: it has no {name}. --input can still read its particles.")
    values = state[name]
    if values.shape != shape or values.dtype != dtype or not np.isfinite(values).all():
        raise InputError(f"the saved state is damaged: {name} must be finite {np.dtype(dtype)} of shape {shape}")
    return values


def steps_in(state: Mapping[str, np.ndarray], scene: Mapping[str, Any]) -> int:
    """The steps that a state has taken. `scene` is its description of its scene."""
    into_frame = Whole(0, scene["steps_per_frame"] - 1)("steps_into_frame", int(state.get("steps_into_frame", 0)))
    return int(int(state["frame"]) * scene["steps_per_frame"] + into_frame)

"""Reading one array of a saved state, for the part of the solver that wrote it."""

from collections.abc import Mapping

import numpy as np

from warp_examples.errors import InputError


def saved_array(state: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    if name not in state:
        raise InputError(f"the saved state is damaged: it has no {name}. --input can still read its particles.")
    values = state[name]
    if values.shape != shape or values.dtype != dtype or not np.isfinite(values).all():
        raise InputError(f"the saved state is damaged: {name} must be finite {np.dtype(dtype)} of shape {shape}")
    return values

"""The colour scale: dark blue through teal to yellow, rising in lightness."""

import numpy as np

_STOPS = np.array([(52, 84, 196), (36, 146, 214), (48, 196, 190), (126, 216, 128), (214, 226, 88), (255, 226, 96)])
PALETTE = np.column_stack([np.interp(np.linspace(0, 5, 256), range(6), channel) for channel in _STOPS.T]).astype(
    np.uint8
)


def colors_of(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Linear RGB from 0 to 1."""
    linear = ((PALETTE / 255) ** 2.2).astype(np.float32)
    return linear[np.clip((values - low) * (255 / (high - low)), 0, 255).astype(np.uint8)]

"""The colours of amounts, of categories and of wear."""

import colorsys

import numpy as np

# Amounts go from dark blue through teal to yellow, rising in lightness.
_STOPS = np.array([(52, 84, 196), (36, 146, 214), (48, 196, 190), (126, 216, 128), (214, 226, 88), (255, 226, 96)])
PALETTE = np.column_stack([np.interp(np.linspace(0, 5, 256), range(6), channel) for channel in _STOPS.T]).astype(
    np.uint8
)

WEAR_COLORS = (255, 176, 64), (255, 72, 40)
"""The colours of the least and of the deepest wear."""
WEAR_OPACITY = 0.9
"""The opacity of the deepest wear. Opacity rises as the root of the depth, so light wear shows beside a deep spot."""

_FIRST_SWATCHES = [
    (240, 184, 72),
    (72, 152, 232),
    (88, 200, 144),
    (226, 104, 156),
    (236, 232, 220),
    (156, 120, 232),
    (232, 104, 68),
    (104, 220, 232),
    (184, 216, 80),
    (164, 120, 88),
]


def _swatches() -> np.ndarray:
    """After the first ten, hues lie a golden angle apart, and are deep and pale in turn."""
    colors = list(_FIRST_SWATCHES)
    for index in range(256 - len(colors)):
        lightness = (0.40, 0.80, 0.58)[index % 3]
        red, green, blue = colorsys.hls_to_rgb((0.48 + 0.381966 * index) % 1, lightness, 0.6)
        colors.append((round(255 * red), round(255 * green), round(255 * blue)))
    return np.array(colors, np.uint8)


SWATCHES = _swatches()
"""A colour for each category. Categories beyond the end share the last colour."""


def _linear(colors: np.ndarray) -> np.ndarray:
    return ((colors / 255) ** 2.2).astype(np.float32)


def colors_of(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return each amount's colour, as linear RGB from 0 to 1."""
    return _linear(PALETTE)[np.clip((values - low) * (255 / (high - low)), 0, 255).astype(np.uint8)]


def colors_of_categories(values: np.ndarray) -> np.ndarray:
    """Return each category's colour, as linear RGB from 0 to 1."""
    return _linear(SWATCHES)[np.clip(np.rint(values), 0, 255).astype(np.uint8)]

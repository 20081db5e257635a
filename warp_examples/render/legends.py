"""What the colours mean, as RGBA pictures. `scale` is 1 in a picture that is 720 pixels high."""

import functools
import math

import numpy as np
from PIL import Image, ImageDraw

from warp_examples.render.fonts import FAINT_COLOR, TEXT_COLOR, font_for, one_line, plain_font, shortened
from warp_examples.render.palette import PALETTE, SWATCHES, WEAR_COLORS, WEAR_OPACITY

_WEAR_UNITS = (("m", 1.0), ("mm", 1e-3), ("µm", 1e-6), ("nm", 1e-9), ("pm", 1e-12))


def _bar(title: str, colors: np.ndarray, low: float, high: float, width: int, scale: float) -> np.ndarray:
    line, size = round(18 * scale), round(14 * scale)
    image = Image.new("RGBA", (width, 3 * line), (*TEXT_COLOR, 0))
    image.paste(Image.fromarray(colors[None]).resize((width, line // 2)), (0, line + line // 4))
    draw, font = ImageDraw.Draw(image), plain_font(size)
    draw.text((0, 0), title, TEXT_COLOR, font_for(title, size))
    draw.text((0, 2 * line), f"{low:.4g}", TEXT_COLOR, font)
    draw.text((width - 1, 2 * line), f"{high:.4g}", TEXT_COLOR, font, anchor="ra")
    return np.asarray(image)


@functools.lru_cache(8)
def amounts(field: str, unit: str, low: float, high: float, scale: float) -> np.ndarray:
    return _bar(f"{field}, {unit}" if unit else field, PALETTE, low, high, round(200 * scale), scale)


def wear_top(deepest: float) -> float:
    """The depth at the top of the wear scale [m]: 1, 2 or 5 times a power of ten, so that it seldom changes."""
    if deepest <= 0:
        return 0.0
    power = 10.0 ** math.floor(math.log10(deepest))
    return next(step * power for step in (1, 2, 5, 10, 20) if step * power >= deepest)


@functools.lru_cache(8)
def wear(top: float, scale: float) -> np.ndarray:
    unit, metres = next((pair for pair in _WEAR_UNITS if top >= 0.999 * pair[1]), _WEAR_UNITS[-1])
    worn = np.sqrt(np.linspace(0, 1, 256))[:, None]
    light, deep = np.array(WEAR_COLORS)
    colors = np.hstack([light + (deep - light) * worn, 255 * WEAR_OPACITY * worn]).astype(np.uint8)
    return _bar(f"wear, {unit}", colors, 0.0, top / metres, round(130 * scale), scale)


def _swatch(color: np.ndarray, side: int) -> Image.Image:
    """Draw a disc. It is drawn large and scaled down, to smooth its edge."""
    mask = Image.new("L", (4 * side, 4 * side))
    ImageDraw.Draw(mask).ellipse((0, 0, 4 * side - 1, 4 * side - 1), 255)
    disc = Image.new("RGBA", (side, side), tuple(color.tolist()))
    disc.putalpha(mask.reduce(4))
    return disc


@functools.lru_cache(8)
def categories(field: str, names: tuple[str, ...], scale: float, max_size: tuple[int, int]) -> np.ndarray:
    """Draw a swatch and a name a line. What exceeds `max_size` [pixels] is cut short, or counted at the end."""
    line, side, indent = round(20 * scale), round(12 * scale), round(19 * scale)
    lines = min(len(SWATCHES), max(2, max_size[1] // line - 1))
    shown = [one_line(name) for name in (names if len(names) <= lines else names[: lines - 1])]
    font = font_for("".join([field, *shown]), round(14 * scale))
    labels = [shortened(name, font, min(max_size[0], 260 * scale) - indent) for name in shown]
    if len(shown) < len(names):
        labels.append(f"and {len(names) - len(shown):,} more")
    width = max([font.getlength(field), *(indent + font.getlength(label) for label in labels)])
    image = Image.new("RGBA", (math.ceil(width) + 1, line * (len(labels) + 1)), (*TEXT_COLOR, 0))
    draw = ImageDraw.Draw(image)
    draw.text((0, 0), field, TEXT_COLOR, font)
    for index, label in enumerate(labels):
        middle = (index + 1) * line + line // 2
        if index < len(shown):
            image.paste(_swatch(SWATCHES[index], side), (0, middle - side // 2))
        draw.text((indent, middle), label, TEXT_COLOR if index < len(shown) else FAINT_COLOR, font, anchor="lm")
    return np.asarray(image)

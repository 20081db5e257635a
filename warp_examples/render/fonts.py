"""The fonts and the colours of text in pictures."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import ImageFont

TEXT_COLOR, FAINT_COLOR = (232, 236, 244), (160, 170, 186)


@functools.cache
def plain_font(size: int) -> Any:
    """Pillow's own font, which has little beyond ASCII."""
    return ImageFont.load_default(size)


@functools.lru_cache(32)
def _file_for(letters: frozenset[str]) -> str:
    """Return the file of the font that has the most of these letters: DejaVu Sans, or else one of the system's."""
    import matplotlib
    from matplotlib.ft2font import FT2Font

    def missing(file: str) -> int:
        with suppress(OSError, RuntimeError):  # a system may hold fonts that cannot be read
            font = FT2Font(file)
            if font.scalable:
                return sum(not font.get_char_index(ord(letter)) for letter in letters)
        return len(letters)

    usual = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    if not missing(usual):
        return usual
    from matplotlib.font_manager import findSystemFonts

    return min([usual, *sorted(findSystemFonts())], key=missing)


def font_for(text: str, size: int) -> Any:
    """A font that can write this text."""
    return plain_font(size) if text.isascii() else ImageFont.truetype(_file_for(frozenset(text)), size)


def one_line(text: str) -> str:
    """Replace line breaks and other unprintable characters by spaces."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def shortened(text: str, font: Any, width: float) -> str:
    """Cut the text to a width in pixels. The middle is dropped, since similar names often differ at the end."""
    kept = min(len(text), 200)
    short = text if kept == len(text) else None
    while kept and (short is None or font.getlength(short) > width):
        kept -= 1
        tail = kept // 3
        short = f"{text[: kept - tail].rstrip()}...{text[len(text) - tail :].lstrip()}"
    return short or ""

"""The overlay's panels, as RGBA pictures."""

import functools
from collections import deque
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from timing.report.colors import MOVING_COLOR, PHASE_COLORS
from timing.support.units import number
from warp_examples.render.fonts import FAINT_COLOR, TEXT_COLOR, plain_font

_BACKGROUND = (10, 13, 20, 190)
_HISTORY = 130
_SHORT_NAMES = {"communicate": "comm."}


def _colors_for(frame: dict[str, Any]) -> dict[str, str]:
    return PHASE_COLORS | {"communicate": MOVING_COLOR} if frame.get("communicate_ms") else PHASE_COLORS


@functools.lru_cache(8)
def caption(text: str) -> np.ndarray:
    font = plain_font(13)
    image = Image.new("RGBA", (round(font.getlength(text)) + 16, 24), _BACKGROUND)
    ImageDraw.Draw(image).text((8, 4), text, TEXT_COLOR, font)
    return np.asarray(image)


class PhaseChart:
    """The latest frames as a scrolling stacked bar, over the newest one's figures."""

    def __init__(self) -> None:
        self._frames: deque[dict[str, Any]] = deque(maxlen=_HISTORY)
        self._text = np.zeros((0, 0, 4), np.uint8)
        self._text_due = 0.0

    def add(self, frame: dict[str, Any] | None) -> None:
        if frame and not frame["warmup"] and not (self._frames and self._frames[-1] is frame):
            self._frames.append(frame)

    def _figures(self, last: dict[str, Any], top: float) -> np.ndarray:
        legend = [*_colors_for(last).items(), ("wall", "#00000000")]
        lines = (len(legend) + 1) // 2
        image = Image.new("RGBA", (2 * _HISTORY + 20, 102 + 18 * lines), _BACKGROUND)
        draw, font = ImageDraw.Draw(image), plain_font(13)
        emulated = ", emulated" * bool(last.get("emulated"))
        draw.text((10, 6), f"frame {last['frame']:,}{emulated}", TEXT_COLOR, font)
        draw.text((2 * _HISTORY + 10, 6), f"top: {number(top)} ms", FAINT_COLOR, font, anchor="ra")
        for index, (name, color) in enumerate(legend):
            x, y = 10 + index // lines * 138, 98 + index % lines * 18
            if name != "wall":
                draw.rectangle((x, y + 4, x + 8, y + 12), color)
            draw.text((x + 14, y), _SHORT_NAMES.get(name, name), FAINT_COLOR, font)
            draw.text((x + 122, y), number(last[f"{name}_ms"]), TEXT_COLOR, font, anchor="ra")
        return np.asarray(image)

    def picture(self) -> np.ndarray | None:
        if not self._frames:
            return None
        last = self._frames[-1]
        overlaps = last["submit_ms"] > 0  # then execute runs beside the host's phases, and is drawn as a line
        color_of = _colors_for(last)
        names = [name for name in color_of if not (overlaps and name == "execute")]
        tops = np.cumsum([[frame[f"{name}_ms"] for name in names] for frame in self._frames], axis=1)
        top = 1.15 * float(np.percentile(tops[:, -1], 95))
        if last["start_ms"] >= self._text_due:  # text is slow to draw, and unreadable if it changes faster
            self._text, self._text_due = self._figures(last, top), last["start_ms"] + 250
        colors = np.array([*(ImageColor.getcolor(color_of[name], "RGBA") for name in names), _BACKGROUND], np.uint8)
        levels = np.linspace(top, 0, 64)
        bars = colors[(levels[:, None, None] >= tops[None]).sum(axis=2)]
        if overlaps:
            rows = np.clip([round(63 * (1 - frame["execute_ms"] / top)) for frame in self._frames], 0, 62)
            for thickness in range(2):
                bars[rows + thickness, np.arange(len(rows))] = ImageColor.getcolor(PHASE_COLORS["execute"], "RGBA")
        picture = self._text.copy()
        picture[28:92, -10 - 2 * len(tops) : -10] = np.repeat(bars, 2, axis=1)
        return picture

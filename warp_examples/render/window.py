"""The live viewer."""

import itertools
import time
from pathlib import Path

import warp as wp

from warp_examples.render import panels
from warp_examples.render.pictures import OpenGLOutput, write_png

_HELP = (
    "drag: orbit   right drag: pan   wheel: zoom   space: pause   N: step   F: frame   C: "
    "colour   S: screenshot   H: hide"
)


class Window(OpenGLOutput):
    def __init__(self, size: tuple[int, int], field: str, device: wp.Device, title: str) -> None:
        super().__init__(size, field, device, title)
        self._chart = panels.PhaseChart()
        self._paused = self._step = self._stale = self._loaded = False
        self._overlaid, self._message = True, ""
        self.window.push_handlers(self)

    def _show(self) -> None:
        painter = self.painter
        self.size = tuple(max(16, side) for side in self.window.get_framebuffer_size())  # type: ignore[assignment]
        painter.paint(self.size)
        if self._overlaid:
            if (chart := self._chart.picture()) is not None:
                painter.overlay(chart, 12, 12)
            painter.overlay(panels.caption(_HELP), 12, self.size[1] - 36)
            if status := "   ".join(filter(None, ("paused" * self._paused, self._message))):
                painter.overlay(panels.caption(status), 12, self.size[1] - 64)
        painter.present()
        self.window.flip()
        painter.finish()

    def write(self, frame: int) -> None:
        self._chart.add(self.recorder.last_frame)
        self.painter.load(self.size[0] / self.size[1])
        self._loaded, self._step, self._stale = True, False, False
        self._show()
        self.window.dispatch_events()

    def is_pausing(self) -> bool:
        """Redraw while the user has paused. A pause falls between frames, so it counts in no phase."""
        if not self._paused or self._step or self.finished:
            return False
        if self._stale:
            self.painter.load(self.size[0] / self.size[1])
            self._stale = False
        self._show()
        time.sleep(1 / 60)
        self.window.dispatch_events()
        return True

    def _screenshot(self) -> None:
        path = next(path for n in itertools.count(1) if not (path := Path(f"screenshot-{n}.png")).exists())
        try:
            write_png(path, self.painter.picture.read())
            self._message = f"saved {path}"
        except OSError as error:
            self._message = str(error)

    def on_key_press(self, symbol: int, modifiers: int) -> bool:
        from pyglet.window import key

        if symbol in (key.ESCAPE, key.Q):
            self.finished = True
        elif not self._loaded:
            pass
        elif symbol == key.SPACE:
            self._paused, self._message = not self._paused, ""
        elif symbol in (key.N, key.RIGHT):
            self._paused = self._step = True
        elif symbol == key.F:
            self.painter.reframe()
            self._stale = True
        elif symbol == key.C:
            points = self.painter.points
            fields = list(points.solver.color_fields())
            points.field, self._stale = fields[(fields.index(points.field) + 1) % len(fields)], True
        elif symbol == key.S:
            self._screenshot()
        elif symbol == key.H:
            self._overlaid = not self._overlaid
        return True

    def on_mouse_drag(self, x: int, y: int, dx: int, dy: int, buttons: int, modifiers: int) -> None:
        from pyglet.window import key, mouse

        if buttons & mouse.LEFT and not modifiers & key.MOD_SHIFT:
            self.painter.camera.orbit(0.006 * dx, 0.006 * dy)
        else:
            self.painter.camera.pan(dx / self.window.height, dy / self.window.height)

    def on_mouse_scroll(self, x: int, y: int, across: float, clicks: float) -> None:
        self.painter.camera.dolly(clicks)

    def on_close(self) -> bool:
        self.finished = True
        return True

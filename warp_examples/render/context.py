"""Opening an OpenGL context, with or without a display."""

import os
import sys
from typing import Any

import warp as wp

from warp_examples.errors import InputError

_MESA = "On Debian or Ubuntu: apt install libegl1 libgl1 libglu1-mesa libegl-mesa0 libgl1-mesa-dri"


def open_window(size: tuple[int, int], title: str, visible: bool, device: wp.Device) -> Any:
    """A pyglet window with OpenGL 3.3. One that is not visible uses EGL on Linux, and needs no display."""
    linux = sys.platform.startswith("linux")
    no_display = "--render window needs a display. Use --render png, video, usd or paraview, which do not."
    if visible and linux and not os.environ.get("DISPLAY"):
        raise InputError(no_display)
    try:
        import pyglet

        pyglet.options["debug_gl"] = pyglet.options["shadow_window"] = False
        if linux and not visible:
            pyglet.options["headless"] = True
            pyglet.options["headless_device"] = device.ordinal if device.is_cuda else 0
        import pyglet.window

        window = pyglet.window.Window(*size, caption=title, visible=visible, resizable=visible, vsync=False)
        if not window.context.get_info().have_version(3, 3):
            raise RuntimeError("its version is below 3.3")
    except Exception as error:  # pyglet raises a different type for each missing piece
        if type(error).__name__ == "NoSuchDisplayException":
            raise InputError(no_display) from None
        fix = _MESA if linux else "Update the graphics driver"
        raise InputError(f"OpenGL is not available ({error}). {fix}. Or use --render usd, which needs none.") from None
    return window

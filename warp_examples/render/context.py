"""Opening an OpenGL context, with or without a display."""

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import warp as wp

from warp_examples.errors import InputError

_MESA = "On Debian or Ubuntu: apt install libegl1 libgl1 libglu1-mesa libegl-mesa0 libgl1-mesa-dri"
_EGL_CUDA_DEVICE_NV = 0x323A


class EglDevice(NamedTuple):
    """Something that EGL can draw on."""

    nvidia: bool = False
    software: bool = False
    ordinal: int | None = None
    """The device's CUDA ordinal, or None for a card that CUDA hides from this process."""


def egl_devices() -> list[EglDevice]:
    """EGL's devices, in EGL's order, which is not CUDA's."""
    from pyglet.libs.egl import egl, eglext, lib

    count = egl.EGLint()
    eglext.eglQueryDevicesEXT(0, None, ctypes.byref(count))
    if not count.value:
        return []
    handles = (eglext.EGLDeviceEXT * count.value)()
    eglext.eglQueryDevicesEXT(count.value, handles, ctypes.byref(count))

    question = [eglext.EGLDeviceEXT, egl.EGLint]
    ask_text = lib.link_EGL("eglQueryDeviceStringEXT", ctypes.c_char_p, question)
    ask_number = lib.link_EGL("eglQueryDeviceAttribEXT", egl.EGLBoolean, [*question, ctypes.POINTER(ctypes.c_ssize_t)])
    devices = []
    for handle in handles[: count.value]:
        extensions = (ask_text(handle, egl.EGL_EXTENSIONS) or b"").split()
        nvidia, number = b"EGL_NV_device_cuda" in extensions, ctypes.c_ssize_t()
        shown = nvidia and ask_number(handle, _EGL_CUDA_DEVICE_NV, ctypes.byref(number)) and number.value >= 0
        devices.append(EglDevice(nvidia, b"EGL_MESA_device_software" in extensions, number.value if shown else None))
    return devices


def choose_egl_device(devices: Sequence[EglDevice], ordinal: int | None) -> int:
    """Return the index of the device that should draw a run on this CUDA ordinal, or on the CPU if it is None.

    The choice is the run's own card, or else any card that CUDA shows. Hidden cards may be somebody else's, and Mesa
    lists them again but cannot drive them, so if all are hidden, software draws. Otherwise EGL's first device draws.
    """
    shown = {device.ordinal: index for index, device in enumerate(devices) if device.ordinal is not None}
    if ordinal in shown:
        return shown[ordinal]
    if shown:
        return shown[min(shown)]
    if any(device.nvidia for device in devices):
        return next((index for index, device in enumerate(devices) if device.software), 0)
    return 0


def open_window(size: tuple[int, int], title: str, visible: bool, device: wp.Device) -> Any:
    """Open a pyglet window with OpenGL 3.3. An invisible one uses EGL on Linux, and needs no display."""
    linux = sys.platform.startswith("linux")
    no_display = "--render window needs a display. Use --render png, video, usd or paraview, which do not."
    if visible and linux and not os.environ.get("DISPLAY"):
        raise InputError(no_display)
    try:
        import pyglet

        pyglet.options["debug_gl"] = pyglet.options["shadow_window"] = False
        if linux and not visible:
            ordinal = device.ordinal if device.is_cuda else None
            pyglet.options["headless"] = True
            pyglet.options["headless_device"] = choose_egl_device(egl_devices(), ordinal)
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

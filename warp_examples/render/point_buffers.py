"""The particles in OpenGL's memory. Import this only once a context is open."""

from contextlib import suppress

import warp as wp
from pyglet import gl

from warp_examples.render.gl import Buffer
from warp_examples.render.points import Points


class PointBuffers:
    """One buffer of positions and radii, and one of values. They follow the capacity of `points`."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self._buffers = Buffer(0), Buffer(0)
        self.attributes = (self._buffers[0], 4), (self._buffers[1], 1)
        """Each buffer, and the number of floats that a particle has in it."""
        self._shared: list[wp.RegisteredGLBuffer] = []
        self._allocate()

    def _allocate(self) -> None:
        # CUDA must let go of a buffer before its storage is replaced. Warp does so when the last reference goes.
        self._shared.clear()
        self._capacity = self._points.capacity
        for buffer, floats in self.attributes:
            buffer.allocate(4 * floats * self._capacity)
        self._shared = self._share()

    def _share(self) -> list[wp.RegisteredGLBuffer]:
        """Let CUDA write straight into GL's buffers, which needs both to be on the same card."""
        device = self._points.solver.device
        if device.is_cuda and "NVIDIA" in gl.gl_info.get_vendor():
            with suppress(RuntimeError):
                flags = wp.RegisteredGLBuffer.WRITE_DISCARD
                return [wp.RegisteredGLBuffer(b.name, device, flags, fallback_to_copy=False) for b in self._buffers]
        return []

    def fill(self) -> None:
        """Fill the buffers with the solver's present particles."""
        self._points.recount()
        if self._points.capacity != self._capacity:
            self._allocate()
        if not self._points.count:
            return
        if self._shared:
            kinds = zip(self._shared, (wp.vec4, wp.float32), strict=True)
            points, values = (buffer.map(dtype, (self._capacity,)) for buffer, dtype in kinds)
            try:
                self._points.pack(points, values)
            finally:
                for buffer in self._shared:
                    buffer.unmap()
        else:
            for target, array in zip(self._buffers, self._points.on_host(), strict=True):
                target.upload(array)

    def close(self) -> None:
        self._shared.clear()

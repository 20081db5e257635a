"""A surface in OpenGL's memory. Import this only once a context is open."""

import numpy as np
from pyglet import gl

from warp_examples.core.scenery import Surface, SurfaceState
from warp_examples.render.gl import Buffer, vertex_array


def _buffer_of(values: np.ndarray) -> Buffer:
    floats = np.ascontiguousarray(values, dtype=np.float32)
    buffer = Buffer(floats.nbytes)
    buffer.upload(floats)
    return buffer


class WallBuffers:
    def __init__(self, surface: Surface) -> None:
        corners, ends = (surface.vertices[indices.ravel()] for indices in (surface.faces, surface.outline()))
        self._wear = _buffer_of(np.zeros(len(corners)))
        self.parts = [
            (gl.GL_TRIANGLES, vertex_array((_buffer_of(corners), 3), (self._wear, 1)), len(corners)),
            (gl.GL_LINES, vertex_array((_buffer_of(ends), 3)), len(ends)),
        ]
        """The faces and the outline, each as a drawing mode, a vertex array and its length."""
        self.opacity = 0.5 if surface.frosted else 0.04
        """The opacity of a face that is seen square on."""
        self.state = SurfaceState(np.eye(4))
        self.deepest_wear = 0.0
        """The deepest wear [m], or 0 while the surface is absent."""

    def load(self, state: SurfaceState) -> None:
        self.state, self.deepest_wear = state, 0.0
        if state.present and state.wear is not None:
            self.deepest_wear = float(state.wear.max(initial=0.0))
            self._wear.upload(np.repeat(state.wear.astype(np.float32), 3))

"""Draws the particles and their scenery with OpenGL. Import this only once a context is open."""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np
import warp as wp
from pyglet import gl

from warp_examples.core.scenery import Surface
from warp_examples.render import panels
from warp_examples.render.camera import Camera
from warp_examples.render.gl import Buffer, Program, Target, Texture, vertex_array
from warp_examples.render.palette import PALETTE
from warp_examples.render.points import Points

_LARGEST_SPRITE = 14  # a radius in pixels; sprites are faster, but vanish at the picture's edge and have a size limit
_LARGEST_SPECK = 1.6  # a radius in pixels, below which a sphere's shape cannot be seen
_SLABS = 64
_SMOOTHED_UP_TO = 300_000  # particles; so few are drawn at twice the size and scaled down


class _Wall:
    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self.parts = []
        for mode, corners in ((gl.GL_TRIANGLES, surface.faces), (gl.GL_LINES, surface.outline())):
            vertices = np.ascontiguousarray(surface.vertices[corners.ravel()], dtype=np.float32)
            buffer = Buffer(vertices.nbytes)
            buffer.upload(vertices)
            self.parts.append((mode, vertex_array((buffer, 3)), len(vertices)))


class Painter:
    def __init__(self, points: Points, smooth: bool) -> None:
        self.points, self._solver = points, points.solver
        count, scenery = self._solver.count, self._solver.scenery()
        self._scenery, self.camera = scenery, Camera(scenery.axes, scenery.elevation)
        self._oversample = 2 if smooth and count <= _SMOOTHED_UP_TO else 1
        self._buffers = Buffer(16 * count), Buffer(4 * count)
        self._shared = self._share_buffers()
        attributes = (self._buffers[0], 4), (self._buffers[1], 1)
        glow = ["GLOW"] * scenery.glow
        self._sprites = Program("spheres", *glow), vertex_array(*attributes)
        self._specks = Program("spheres", "SPECKS", *glow), self._sprites[1]
        self._quads = Program("spheres", "QUADS", *glow), vertex_array(*attributes, per_instance=True)
        self._programs = {name: Program(name) for name in ("backdrop", "walls", "finish", "panel")}
        self._walls = [_Wall(surface) for surface in scenery.surfaces]
        self._nothing = vertex_array()
        self._scene, self.picture = Target(gl.GL_RGBA16F if scenery.glow else gl.GL_RGBA8), Target()
        self._palette, self._panel = Texture(), Texture(smooth=False)
        self._palette.upload(np.column_stack([PALETTE, np.full(256, 255, np.uint8)])[None])

    def _share_buffers(self) -> list[wp.RegisteredGLBuffer]:
        """Let CUDA write straight into GL's buffers, which needs both to be on the same card."""
        device = self._solver.device
        if device.is_cuda and "NVIDIA" in gl.gl_info.get_vendor():
            with suppress(RuntimeError):
                flags = wp.RegisteredGLBuffer.WRITE_DISCARD
                return [wp.RegisteredGLBuffer(b.name, device, flags, fallback_to_copy=False) for b in self._buffers]
        return []

    def close(self) -> None:
        self._shared.clear()

    def load(self, aspect: float) -> None:
        """Take in the solver's present state, and move the camera after it."""
        if self._shared:
            kinds = zip(self._shared, (wp.vec4, wp.float32), strict=True)
            points, values = (buffer.map(dtype, (self._solver.count,)) for buffer, dtype in kinds)
            try:
                self.points.pack(points, values)
            finally:
                for buffer in self._shared:
                    buffer.unmap()
        else:
            for target, array in zip(self._buffers, self.points.on_host(), strict=True):
                target.upload(array)
        self._spread = self.points.spread()
        seen = np.concatenate([self._spread.box, *(wall.surface.vertices for wall in self._walls)])
        self.camera.follow(np.array([seen.min(axis=0), seen.max(axis=0)]), aspect)

    def _cover(self) -> None:
        gl.glBindVertexArray(self._nothing)
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, 3)

    def _draw_backdrop(self, lens: dict) -> None:
        camera, axes, floor = self.camera, self._scenery.axes, self._scenery.floor
        eye, target = axes @ camera.eye, axes @ camera.target
        spacing = 10 ** math.floor(math.log10(0.7 * camera.size))
        origin = np.floor(target[:2] / spacing) * spacing  # keeps the shader's numbers small
        self._programs["backdrop"].use(
            **lens,
            to_ground=axes @ camera.rotation.T,
            eye=(*(eye[:2] - origin), -1.0 if floor is None else eye[2] - floor),
            grid=(spacing, *(target[:2] - origin)),
            reach=2.2 * camera.size,
            darkness=0.25 if self._scenery.glow else 1.0,
        )
        gl.glDepthFunc(gl.GL_ALWAYS)
        self._cover()
        gl.glDepthFunc(gl.GL_LESS)

    def _draw_particles(self, lens: dict, view: np.ndarray) -> None:
        spread, count, camera = self._spread, self._solver.count, self.camera
        nearest = max(camera.distance - camera.size, 0.1 * camera.distance)
        pixels = spread.radius * lens["focal"][1] * lens["resolution"][1] / 2 / nearest
        speck = pixels < _LARGEST_SPECK and not self._scenery.glow
        program, vertices = self._quads if pixels > _LARGEST_SPRITE else self._specks if speck else self._sprites
        brightness = min(1.5, 0.5 * lens["resolution"][1] ** 2 / count / max(1.0, pixels) ** 2)
        program.use(**lens, view=view, value_range=spread.values, palette=self._palette.bind(), brightness=brightness)
        if self._scenery.glow:
            gl.glEnable(gl.GL_BLEND)
            gl.glBlendFunc(gl.GL_ONE, gl.GL_ONE)
            gl.glDepthMask(False)
        gl.glBindVertexArray(vertices)
        if pixels > _LARGEST_SPRITE:
            gl.glDrawArraysInstanced(gl.GL_TRIANGLE_STRIP, 0, 4, count)
        else:
            # Sorted particles come in slabs. With the near ones drawn first, most of the rest are never shaded.
            slabs = list(pairwise(np.linspace(0, count, _SLABS + 1, dtype=np.int64).tolist()))
            for first, last in reversed(slabs) if spread.trend @ camera.rotation[2] > 0 else slabs:
                gl.glDrawArrays(gl.GL_POINTS, first, last - first)

    def _draw_walls(self, lens: dict, view: np.ndarray) -> None:
        gl.glEnable(gl.GL_BLEND)
        gl.glBlendFunc(gl.GL_SRC_ALPHA, gl.GL_ONE_MINUS_SRC_ALPHA)
        gl.glDepthMask(False)
        for wall in self._walls:
            placed = view @ wall.surface.transform(self._solver.time)
            for mode, vertices, count in wall.parts:
                self._programs["walls"].use(**lens, view=placed, outline=float(mode == gl.GL_LINES))
                gl.glBindVertexArray(vertices)
                gl.glDrawArrays(mode, 0, count)
        gl.glDepthMask(True)
        gl.glDisable(gl.GL_BLEND)

    def paint(self, size: tuple[int, int]) -> None:
        """Draw what was last loaded into `picture`, with its legend."""
        camera, factor = self.camera, self._oversample if max(size) <= 4096 else 1
        large = size[0] * factor, size[1] * factor
        lens = {"focal": camera.focal(size[0] / size[1]), "clip": camera.clip, "resolution": large}
        self._scene.bind(large)
        gl.glEnable(gl.GL_DEPTH_TEST)
        gl.glEnable(gl.GL_PROGRAM_POINT_SIZE)
        gl.glDisable(gl.GL_BLEND)
        gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
        view = camera.view
        self._draw_backdrop(lens)
        self._draw_particles(lens, view)
        self._draw_walls(lens, view)
        gl.glDisable(gl.GL_DEPTH_TEST)
        self.picture.bind(size)
        textures = {"scene": self._scene.color.bind(0), "depth": self._scene.depth.bind(1)}
        self._programs["finish"].use(**lens | {"resolution": size}, **textures, glow=float(self._scenery.glow))
        self._cover()
        scale, field = max(0.75, size[1] / 720), self.points.field
        legend = panels.legend(field, self._solver.fields[field], *self._spread.values, scale)
        self.overlay(legend, size[0] - legend.shape[1] - round(20 * scale), round(14 * scale))

    def overlay(self, panel: np.ndarray, left: int, top: int) -> None:
        """Put a panel on the picture; the position is in pixels from the top left."""
        height, width = panel.shape[:2]
        self._panel.upload(panel)
        top = self.picture.size[1] - top
        gl.glViewport(left, top - height, width, height)
        gl.glEnable(gl.GL_BLEND)
        gl.glBlendFunc(gl.GL_SRC_ALPHA, gl.GL_ONE_MINUS_SRC_ALPHA)
        self._programs["panel"].use(panel=self._panel.bind(), corner=(left, top))
        self._cover()

    @staticmethod
    def finish() -> None:
        gl.glFinish()

    def present(self) -> None:
        """Copy the picture to the window."""
        gl.glBindFramebuffer(gl.GL_READ_FRAMEBUFFER, self.picture.name)
        gl.glBindFramebuffer(gl.GL_DRAW_FRAMEBUFFER, 0)
        whole = (0, 0, *self.picture.size)
        gl.glBlitFramebuffer(*whole, *whole, gl.GL_COLOR_BUFFER_BIT, gl.GL_NEAREST)

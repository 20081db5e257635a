"""Draws the particles and their scenery with OpenGL. Import this only once a context is open."""

import math
from itertools import pairwise

import numpy as np
from pyglet import gl

from warp_examples.render import legends
from warp_examples.render.camera import Camera
from warp_examples.render.framing import UNIT_BOX, Framing
from warp_examples.render.gl import Program, Target, Texture, vertex_array
from warp_examples.render.palette import PALETTE, SWATCHES, WEAR_COLORS, WEAR_OPACITY
from warp_examples.render.point_buffers import PointBuffers
from warp_examples.render.points import Points
from warp_examples.render.wall_buffers import WallBuffers

_LARGEST_SPRITE = 14  # a radius in pixels; sprites are faster, but vanish at the picture's edge and have a size limit
_LARGEST_DOT = 1.6  # a radius in pixels, below which a sphere's shape cannot be seen
_SLABS = 64
_SMOOTHED_UP_TO = 300_000  # Up to this many particles are drawn at twice the size and scaled down.


def _lookup(colors: np.ndarray, smooth: bool) -> Texture:
    texture = Texture(smooth)
    texture.upload(np.column_stack([colors, np.full(len(colors), 255, np.uint8)])[None])
    return texture


class Painter:
    def __init__(self, points: Points, smooth: bool) -> None:
        self.points, self._solver, self._smooth = points, points.solver, smooth
        scenery = self._solver.scenery()
        self._scenery, self.camera = scenery, Camera(scenery.axes, scenery.elevation)
        self._framing = Framing(scenery, keep_particles=self._solver.count_changes)
        self._saw_nothing = False
        self._buffers = PointBuffers(points)
        attributes = self._buffers.attributes
        glow = ["GLOW"] * scenery.glow
        self._sprites = Program("spheres", *glow), vertex_array(*attributes)
        self._dots = Program("spheres", "DOTS", *glow), self._sprites[1]
        self._quads = Program("spheres", "QUADS", *glow), vertex_array(*attributes, per_instance=True)
        self._programs = {name: Program(name) for name in ("backdrop", "walls", "finish", "panel")}
        self._walls = [WallBuffers(surface) for surface in scenery.surfaces]
        self._no_vertices = vertex_array()
        self._scene, self.picture = Target(gl.GL_RGBA16F if scenery.glow else gl.GL_RGBA8), Target()
        self._palette, self._swatches = _lookup(PALETTE, smooth=True), _lookup(SWATCHES, smooth=False)
        self._panel = Texture(smooth=False)

    def close(self) -> None:
        self._buffers.close()

    def reframe(self) -> None:
        """Forget what has been in view, and frame what is there at the next `load`."""
        self._framing.forget()
        self.camera.reframe()

    def load(self, aspect: float) -> None:
        """Load the solver's present state, and move the camera to follow it."""
        self._buffers.fill()
        self._spread = self.points.spread()
        states = self._scenery.states(self._solver.time)
        for wall, state in zip(self._walls, states, strict=True):
            wall.load(state)
        self._wear_top = legends.wear_top(max((wall.deepest_wear for wall in self._walls), default=0.0))
        box = self._framing.update(self._spread.box, states)
        if box is not None and self._saw_nothing and self.camera.following:
            self.camera.reframe()
        self._saw_nothing = box is None
        self.camera.follow(UNIT_BOX if box is None else box, aspect)

    def _draw_full_screen(self) -> None:
        gl.glBindVertexArray(self._no_vertices)
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, 3)

    def _draw_backdrop(self, projection: dict) -> None:
        camera, axes, floor = self.camera, self._scenery.axes, self._scenery.floor
        eye, target = axes @ camera.eye, axes @ camera.target
        spacing = 10 ** math.floor(math.log10(0.7 * camera.size))
        origin = np.floor(target[:2] / spacing) * spacing  # keeps the shader's numbers small
        self._programs["backdrop"].use(
            **projection,
            to_ground=axes @ camera.rotation.T,
            eye=(*(eye[:2] - origin), -1.0 if floor is None else eye[2] - floor),
            grid=(spacing, *(target[:2] - origin)),
            reach=2.2 * camera.size,
            darkness=0.25 if self._scenery.glow else 1.0,
        )
        gl.glDepthFunc(gl.GL_ALWAYS)
        self._draw_full_screen()
        gl.glDepthFunc(gl.GL_LESS)

    def _draw_particles(self, projection: dict, view: np.ndarray) -> None:
        spread, count, camera = self._spread, self.points.count, self.camera
        if not count:
            return
        nearest = max(camera.distance - camera.size, 0.1 * camera.distance)
        pixels = spread.radius * projection["focal"][1] * projection["resolution"][1] / 2 / nearest
        is_dot = pixels < _LARGEST_DOT and not self._scenery.glow
        program, vertices = self._quads if pixels > _LARGEST_SPRITE else self._dots if is_dot else self._sprites
        brightness = min(1.5, 0.5 * projection["resolution"][1] ** 2 / count / max(1.0, pixels) ** 2)
        if self.points.field in self._scenery.categories:
            value_range, palette = (0.0, len(SWATCHES) - 1.0), self._swatches
        else:
            value_range, palette = spread.values, self._palette
        program.use(**projection, view=view, value_range=value_range, palette=palette.bind(), brightness=brightness)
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

    def _draw_walls(self, projection: dict, view: np.ndarray) -> None:
        gl.glEnable(gl.GL_BLEND)
        gl.glBlendFunc(gl.GL_SRC_ALPHA, gl.GL_ONE_MINUS_SRC_ALPHA)
        gl.glDepthMask(False)
        light, deep = (np.array(color) / 255 for color in WEAR_COLORS)
        self._programs["walls"].use(light_wear=light, deep_wear=deep, wear_opacity=WEAR_OPACITY)
        for wall in self._walls:
            if not wall.state.present:
                continue
            placed = view @ wall.state.transform
            wear_scale = 1 / self._wear_top if wall.deepest_wear else 0.0
            self._programs["walls"].use(opacity=wall.opacity)
            for mode, vertices, count in wall.parts:
                outline = float(mode == gl.GL_LINES)
                self._programs["walls"].use(**projection, view=placed, outline=outline, wear_scale=wear_scale)
                gl.glBindVertexArray(vertices)
                gl.glDrawArrays(mode, 0, count)
        gl.glDepthMask(True)
        gl.glDisable(gl.GL_BLEND)

    def paint(self, size: tuple[int, int]) -> None:
        """Draw what was last loaded into `picture`, with its legends."""
        smoothed = self._smooth and self.points.count <= _SMOOTHED_UP_TO and max(size) <= 4096
        camera, factor = self.camera, 2 if smoothed else 1
        large = size[0] * factor, size[1] * factor
        projection = {"focal": camera.focal(size[0] / size[1]), "clip": camera.clip, "resolution": large}
        self._scene.bind(large)
        gl.glEnable(gl.GL_DEPTH_TEST)
        gl.glEnable(gl.GL_PROGRAM_POINT_SIZE)
        gl.glDisable(gl.GL_BLEND)
        gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
        view = camera.view
        self._draw_backdrop(projection)
        self._draw_particles(projection, view)
        self._draw_walls(projection, view)
        gl.glDisable(gl.GL_DEPTH_TEST)
        self.picture.bind(size)
        textures = {"scene": self._scene.color.bind(0), "depth": self._scene.depth.bind(1)}
        self._programs["finish"].use(**projection | {"resolution": size}, **textures, glow=float(self._scenery.glow))
        self._draw_full_screen()
        self._draw_legends(size)

    def _draw_legends(self, size: tuple[int, int]) -> None:
        scale, field = max(0.75, size[1] / 720), self.points.field
        panels = []
        if field not in self._scenery.categories:
            panels.append(legends.amounts(field, self._solver.color_fields()[field], *self._spread.values, scale))
        elif names := self._scenery.categories[field]:  # Colours that only tell particles apart have no legend.
            max_size = round(0.3 * size[0]), round(0.6 * size[1])
            panels.append(legends.categories(field, tuple(names), scale, max_size))
        if self._wear_top:
            panels.append(legends.wear(self._wear_top, scale))
        left = size[0] - max((panel.shape[1] for panel in panels), default=0) - round(20 * scale)
        top = round(14 * scale)
        for panel in panels:
            self.overlay(panel, left, top)
            top += panel.shape[0] + round(12 * scale)

    def overlay(self, panel: np.ndarray, left: int, top: int) -> None:
        """Put a panel on the picture; the position is in pixels from the top left."""
        height, width = panel.shape[:2]
        self._panel.upload(panel)
        top = self.picture.size[1] - top
        gl.glViewport(left, top - height, width, height)
        gl.glEnable(gl.GL_BLEND)
        gl.glBlendFunc(gl.GL_SRC_ALPHA, gl.GL_ONE_MINUS_SRC_ALPHA)
        self._programs["panel"].use(panel=self._panel.bind(), corner=(left, top))
        self._draw_full_screen()

    @staticmethod
    def finish() -> None:
        gl.glFinish()

    def present(self) -> None:
        """Copy the picture to the window."""
        gl.glBindFramebuffer(gl.GL_READ_FRAMEBUFFER, self.picture.name)
        gl.glBindFramebuffer(gl.GL_DRAW_FRAMEBUFFER, 0)
        whole = (0, 0, *self.picture.size)
        gl.glBlitFramebuffer(*whole, *whole, gl.GL_COLOR_BUFFER_BIT, gl.GL_NEAREST)

"""An animated USD stage, written as the run goes.

The stage itself is tiny. Beside it, a folder holds what never changes, and one value clip for each
frame. The stage is replaced after each clip, so it always opens and always ends at the last one.
"""

import math
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import timing
from timing.support.claims import Claims, Kind
from timing.support.holds import free_name_beside, is_held, newest_of, note_stand_in, tell
from timing.support.outputs import has_content, naming_failure, remove_from, remove_partials, replacing_by_name
from warp_examples.core.scenery import Surface, SurfaceState
from warp_examples.core.simulation import Simulation
from warp_examples.errors import InputError
from warp_examples.files.resuming import Mark, Resume, mark_of
from warp_examples.render.framing import UNIT_BOX, Framing, floor_under
from warp_examples.render.output import Output
from warp_examples.render.palette import colors_of, colors_of_categories
from warp_examples.render.points import Points

try:
    from pxr import Gf, Sdf, Tf, Usd, UsdGeom, Vt
except ImportError:
    raise InputError(
        "USD output needs the package usd-core, which is not installed. It has no build for some platforms and "
        "Python versions. Try pip install usd-core, or write .pvd, .mp4 or .png."
    ) from None

USD_SUFFIXES = (".usd", ".usda", ".usdc")
_PARTICLES = "/World/Particles"
_CLIP = r"frame\.[0-9]{1,12}\.usdc"
_SHARED = ("still.usdc", "manifest.usdc")
_WALL = "/World/Wall"
Samples = dict[str, tuple[Any, Any]]  # the type and the value of each attribute, by its path


def _vectors(values: np.ndarray) -> Any:
    return Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(values, dtype=np.float32))


def _widths(points: np.ndarray) -> Any:
    return Vt.FloatArray.FromNumpy(2 * points[:, 3])


def _extent(points: np.ndarray) -> np.ndarray:
    if not len(points):
        return np.zeros((2, 3))
    radius = points[:, 3].max()
    return np.array([points[:, :3].min(axis=0) - radius, points[:, :3].max(axis=0) + radius])


def _folder_of(path: Path) -> Path:
    return path.with_name(f"{path.stem.replace('#', '_')}_{path.suffix[1:]}_clips")


def _clip_name(code: int | str) -> str:
    return f"frame.{code}.usdc"


def _clip_codes(path: Path, folder: Path) -> range | None:
    """Return the time codes at which a stage looks for clips in the folder, or None if the stage is not ours."""
    with suppress(Tf.ErrorException, KeyError, AttributeError):
        layer = Sdf.Layer.OpenAsAnonymous(str(path))
        clips = layer.GetPrimAtPath("/World").GetInfo("clips")["default"]
        if clips["templateAssetPath"] == f"./{folder.name}/{_clip_name('#')}":
            return range(
                int(clips["templateStartTime"]), int(clips["templateEndTime"]) + 1, int(clips["templateStride"])
            )
    return None


_STAGE = Kind("a stage that --output wrote", lambda path: _clip_codes(path, _folder_of(path)) is not None)


class Stage(Output):
    def __init__(self, path: Path, field: str, claims: Claims, resume: Resume | None) -> None:
        if path.suffix not in USD_SUFFIXES:
            raise InputError(f"--render usd writes {', '.join(USD_SUFFIXES)}, not {path}")
        self._path, self._field, self._folder = path, field, _folder_of(path)
        self._kept = range(0)
        """The time codes of the earlier frames, if the run is resumed."""
        self._earlier_mark: Mark | None = None
        self._last: int | None = None
        self._claims = claims
        claims.claim(path, _STAGE)
        stage = newest_of(path, lambda name: _clip_codes(name, self._folder) is not None)
        if resume and has_content(stage):
            self._resume_from(resume, _clip_codes(stage, self._folder) or range(0))
        self._first = self._kept.start if self._kept else None
        claims.claim_folder(self._folder)

    def _resume_from(self, resume: Resume, codes: range) -> None:
        self._kept = range(codes.start, min(codes.stop, resume.frame + 1), codes.step)
        resume.require_earlier_try(self._path, codes.start, codes.step)
        self._earlier_mark = resume.take_mark(self._folder)
        if self._kept and not self._earlier_mark:
            resume.require_own(self._path, self._shows(resume) if resume.frame in self._kept else None)

    def _shows(self, resume: Resume) -> bool | None:
        with suppress(Tf.ErrorException):
            if clip := Sdf.Layer.OpenAsAnonymous(str(self._folder / _clip_name(resume.frame))):
                return resume.is_at(np.array(clip.QueryTimeSample(f"{_PARTICLES}.points", resume.frame)).reshape(-1, 3))
        return None

    def _is_stale(self, file: Path) -> bool:
        if re.fullmatch(_CLIP, file.name):
            return int(file.suffixes[0][1:]) not in self._kept
        return file.name in _SHARED and not self._kept

    def _move_on(self, held: Path) -> None:
        """Go on under another name, with copies of the frames that are kept."""
        path = free_name_beside(self._path)
        self._claims.claim(path, _STAGE)
        self._claims.claim_folder(_folder_of(path))
        with naming_failure(path):
            for name in (*_SHARED, *map(_clip_name, self._kept)) if self._kept else ():
                if (self._folder / name).exists():
                    shutil.copy(self._folder / name, _folder_of(path))
        tell(f"{held} is open in another program, so this output is in {path}")
        note_stand_in(self._path, path)
        self._path, self._folder = path, _folder_of(path)
        if self._kept:
            self._write_stage(self._kept[-1])

    def _remove_other_clips(self) -> None:
        """Remove older runs' clips. The stage shows whichever clips it finds, even between the clips of this run."""
        with naming_failure(self._folder):
            held = next((file for file in self._folder.iterdir() if self._is_stale(file) and is_held(file)), None)
        if held:
            self._move_on(held)
        remove_from(self._folder, _CLIP, self._is_stale)
        remove_partials(self._folder, r"(still|manifest|frame\.[0-9]+)\.usdc")

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver, self._scenery = solver, solver.scenery()
        self._points = Points(solver, recorder, self._field)
        self._read = partial(recorder.readback, name="ids")
        self._upright = (0, 1, 0) if abs(self._scenery.up[1]) > 0.71 else (0, 0, 1)
        self._stride = math.gcd(self._kept.step, self.every) if self._kept else self.every
        if self._kept:
            self._write_stage(self._kept[-1])
            self._remove_other_clips()

    def mark(self) -> Mark | None:
        return mark_of(self._folder, _clip_name(self._last)) if self._last else self._earlier_mark

    @staticmethod
    def _export(layer: Any, path: Path) -> None:
        with replacing_by_name(path, synced=False) as name:
            try:
                is_written = layer.Export(str(name))
            except Tf.ErrorException as error:
                raise OSError(error.args[0].commentary.rpartition(": ")[2]) from None
            if not is_written:
                raise OSError("USD gave no reason")

    def _may_move(self, surface: Surface) -> bool:
        return self._scenery.read_states is not None or any(surface.velocity) or any(surface.angular_velocity)

    @staticmethod
    def _add_surface(stage: Any, path: str, surface: Surface, opacity: float) -> Any:
        mesh = UsdGeom.Mesh.Define(stage, path)
        mesh.GetPrim().SetDisplayName(surface.name)
        mesh.CreatePointsAttr(_vectors(surface.vertices))
        mesh.CreateExtentAttr(_vectors(np.array([surface.vertices.min(axis=0), surface.vertices.max(axis=0)])))
        mesh.CreateFaceVertexCountsAttr([3] * len(surface.faces))
        mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(surface.faces.astype(np.int32).ravel()))
        mesh.CreateSubdivisionSchemeAttr("none")
        mesh.CreateDoubleSidedAttr(True)
        mesh.CreateDisplayColorAttr([(0.45, 0.5, 0.58)])
        mesh.CreateDisplayOpacityAttr([opacity])
        return mesh

    def _write_still_parts(self, points: np.ndarray, box: np.ndarray) -> None:
        stage, scenery = Usd.Stage.CreateInMemory(), self._scenery
        world = UsdGeom.Xform.Define(stage, "/World")
        upright = self._upright
        if scenery.up @ upright < 0.71:  # USD knows only +y and +z as up
            world.AddOrientOp().Set(Gf.Quatf(Gf.Rotation(Gf.Vec3d(*scenery.up), Gf.Vec3d(*upright)).GetQuat()))
        particles = UsdGeom.Points.Define(stage, _PARTICLES)
        particles.CreateWidthsAttr(None if self._solver.count_changes else _widths(points))
        particles.SetWidthsInterpolation("vertex")
        particles.CreateDisplayColorPrimvar("vertex")
        for number, surface in enumerate(scenery.surfaces, 1):
            mesh = self._add_surface(stage, f"{_WALL}{number}", surface, 0.2)
            if self._may_move(surface):
                mesh.AddTransformOp()
        if scenery.floor is not None:
            self._add_surface(stage, "/World/Floor", floor_under(scenery, box, 8.0), 1.0)
        self._export(stage.GetRootLayer(), self._folder / "still.usdc")

    def _clip(self, samples: Samples, code: int | None) -> Any:
        """Return a layer with these attributes at one time code, or with only their declarations if `code` is None."""
        layer = Sdf.Layer.CreateAnonymous(".usdc")
        for name, (kind, value) in samples.items():
            path = Sdf.Path(name)
            Sdf.AttributeSpec(Sdf.CreatePrimInLayer(layer, path.GetPrimPath()), path.name, kind)
            if code is not None:
                layer.SetTimeSample(path, code, value)
        return layer

    def _write_stage(self, last: int) -> None:
        stage, folder = Usd.Stage.CreateInMemory(), f"./{self._folder.name}"
        rate = 1 / (self._solver.dt * self._solver.steps_per_frame)
        rate = float(round(rate)) if math.isclose(rate, round(rate)) else rate
        world = stage.OverridePrim("/World")
        stage.SetDefaultPrim(world)
        UsdGeom.SetStageUpAxis(stage, "Y" if self._upright[1] else "Z")
        UsdGeom.SetStageMetersPerUnit(stage, 1.0)
        stage.SetTimeCodesPerSecond(rate)
        stage.SetFramesPerSecond(rate)
        stage.SetStartTimeCode(self._first)
        stage.SetEndTimeCode(last)
        clips = Usd.ClipsAPI(world)
        clips.SetClipPrimPath("/World")
        clips.SetClipManifestAssetPath(f"{folder}/manifest.usdc")
        clips.SetClipTemplateStartTime(self._first)
        clips.SetClipTemplateEndTime(last)
        clips.SetClipTemplateStride(self._stride)
        layer = Sdf.Layer.CreateAnonymous()
        layer.TransferContent(stage.GetRootLayer())
        # These are set on a bare layer, because a stage would load the static parts and search the clips every frame.
        prim = layer.GetPrimAtPath("/World")
        settings = prim.GetInfo("clips")
        settings["default"]["templateAssetPath"] = f"{folder}/{_clip_name('#')}"
        prim.SetInfo("clips", settings)
        prim.referenceList.Prepend(Sdf.Reference(f"{folder}/still.usdc", "/World"))
        self._export(layer, self._path)

    def _particle_samples(self, points: np.ndarray, colors: np.ndarray) -> Samples:
        types = Sdf.ValueTypeNames
        samples = {
            f"{_PARTICLES}.points": (types.Point3fArray, _vectors(points[:, :3])),
            f"{_PARTICLES}.extent": (types.Float3Array, _vectors(_extent(points))),
            f"{_PARTICLES}.primvars:displayColor": (types.Color3fArray, _vectors(colors)),
        }
        if self._solver.count_changes:
            samples[f"{_PARTICLES}.widths"] = (types.FloatArray, _widths(points))
            if (ids := self._solver.snapshot(self._read).get("id")) is not None:
                samples[f"{_PARTICLES}.ids"] = (types.Int64Array, Vt.Int64Array.FromNumpy(ids.astype(np.int64)))
        return samples

    def _wall_samples(self, states: list[SurfaceState]) -> Samples:
        types, samples = Sdf.ValueTypeNames, {}
        for number, (surface, state) in enumerate(zip(self._scenery.surfaces, states, strict=True), 1):
            if self._may_move(surface):
                matrix = Gf.Matrix4d(state.transform.T.tolist())
                samples[f"{_WALL}{number}.xformOp:transform"] = (types.Matrix4d, matrix)
            if self._scenery.read_states:
                samples[f"{_WALL}{number}.visibility"] = (types.Token, "inherited" if state.present else "invisible")
        return samples

    def write(self, frame: int) -> None:
        code = frame + 1  # frames completed, so that a time code over the rate is the simulated time
        self._points.recount()
        points, values = self._points.on_host(in_order=True)
        spread, states = self._points.spread(), self._scenery.states(self._solver.time)
        if self._first is None:
            self._remove_other_clips()
            box = spread.box
            if self._solver.count_changes:  # the first particles say little about where the later ones will be
                box = Framing(self._scenery, keep_particles=True).update(box, states)
            self._write_still_parts(points, UNIT_BOX if box is None else box)
        if self._field in self._scenery.categories:
            colors = colors_of_categories(values)
        else:
            colors = colors_of(values, *spread.values)
        samples = self._particle_samples(points, colors) | self._wall_samples(states)
        if self._first is None:
            self._first = code
            self._export(self._clip(samples, None), self._folder / "manifest.usdc")
        self._export(self._clip(samples, code), self._folder / _clip_name(code))
        self._write_stage(code)
        self._last = code

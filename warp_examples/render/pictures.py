"""Pictures, drawn with no display."""

import re
from pathlib import Path

import numpy as np
import warp as wp

import timing
from timing.support.claims import Claims, Kind, require_folder, require_own
from timing.support.holds import is_unread, tell, written_as
from timing.support.outputs import remove_from, remove_partials, replacing
from warp_examples.core.simulation import Simulation
from warp_examples.files.resuming import Mark, Resume, mark_of
from warp_examples.files.signature import SIGNATURE, has_signed_header
from warp_examples.render.context import open_window
from warp_examples.render.output import Output
from warp_examples.render.points import Points

_FRAME = r"frame_([0-9]{5,12})\.png"
_PICTURE = Kind("a picture that --output wrote", lambda path: has_signed_header(path, 128))


def write_png(path: Path, pixels: np.ndarray) -> None:
    from PIL import Image, PngImagePlugin

    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", SIGNATURE)
    with replacing(path) as file:
        Image.fromarray(np.ascontiguousarray(pixels)).save(file, "png", pnginfo=notes, compress_level=2)


class OpenGLOutput(Output):
    """An output that draws with OpenGL."""

    def __init__(self, size: tuple[int, int], field: str, device: wp.Device, title: str | None = None) -> None:
        self.size, self._field, self._smooth = size, field, title is None or device.is_cuda
        self.window = open_window(size if title else (16, 16), title or "", title is not None, device)

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        from warp_examples.render.painter import Painter

        self.recorder, self.painter = recorder, Painter(Points(solver, recorder, self._field), self._smooth)

    def draw(self) -> None:
        with self.recorder.scope("draw"):
            self.painter.load(self.size[0] / self.size[1])
            self.painter.paint(self.size)
            self.painter.finish()

    def close(self) -> None:
        if hasattr(self, "painter"):
            self.painter.close()
        self.window.close()


class Pictures(OpenGLOutput):
    """A folder of PNG files; or, given a path that ends in .png, the last frame alone."""

    def __init__(
        self, path: Path, size: tuple[int, int], field: str, device: wp.Device, claims: Claims, resume: Resume | None
    ) -> None:
        self._path, self._single = path, path.suffix.lower() == ".png"
        self._last: int | None = None
        self._earlier_mark: Mark | None = None
        if self._single:
            claims.claim(path, _PICTURE)
        else:
            self._claim_folder(claims, resume)
        super().__init__(size, field, device)

    def _claim_folder(self, claims: Claims, resume: Resume | None) -> None:
        """Claim the folder, by claiming the file of its first frame."""
        require_folder(self._path)
        claims.claim(self._file_of(0), _PICTURE)
        names = (re.fullmatch(_FRAME, file.name) for file in self._path.iterdir())
        frames = sorted(int(name[1]) for name in names if name)
        in_the_way = [frame for frame in frames if not resume or frame >= resume.frame]
        self._stale = {self._file_of(frame) for frame in in_the_way}
        for file in sorted(self._stale):
            require_own(file, _PICTURE)
        self._earlier_mark = resume.take_mark(self._path) if resume else None
        if not in_the_way or self._earlier_mark:
            return
        if resume and frames[0] < resume.frame:
            resume.require_own(self._path, shows_the_state=None)
        elif resume and len(frames) > 1:
            resume.require_earlier_try(self._path, frames[0] + 1, frames[1] - frames[0])

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        super().attach(solver, recorder)
        if not self._single:  # A longer run's last frames would pass for this run's.
            for held in remove_from(self._path, _FRAME, lambda file: file in self._stale and not is_unread(file)):
                tell(f"{held} is an earlier run's, and stays because another program has it open")
            remove_partials(self._path, _FRAME)

    def _file_of(self, frame: int) -> Path:
        return self._path / f"frame_{frame:05d}.png"

    def write(self, frame: int) -> None:
        self.draw()
        if not self._single:
            with self.recorder.scope("encode"):
                write_png(self._file_of(frame), self.painter.picture.read())
        self._last = frame

    def mark(self) -> Mark | None:
        if self._single or self._last is None:
            return self._earlier_mark
        return mark_of(self._path, written_as(self._file_of(self._last)).name)

    def close(self) -> None:
        try:
            if self._single and self._last is not None:
                write_png(self._path, self.painter.picture.read())
        finally:
            super().close()

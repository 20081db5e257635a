"""Pictures, drawn with no display."""

import re
import warnings
from pathlib import Path

import numpy as np
import warp as wp

import timing
from timing.outputs import Claims, Kind, head_of, replacing, require_folder, require_own
from warp_examples.core.simulation import Simulation
from warp_examples.render.context import open_window
from warp_examples.render.output import Output
from warp_examples.render.points import Points


def _is_own(path: Path) -> bool:
    """Ours are RGB, have nothing between their header and their pixels, and are compressed lightly."""
    head = head_of(path, 64)
    return head.startswith(b"\x89PNG") and head[24:26] == b"\x08\x02" and head[37:43] == b"IDAT\x78\x5e"


_PICTURE = Kind("a picture that --output wrote", _is_own)


def write_png(path: Path, pixels: np.ndarray) -> None:
    import imageio.v3

    with replacing(path) as file:
        file.write(imageio.v3.imwrite("<bytes>", np.ascontiguousarray(pixels), extension=".png", compress_level=2))


class Drawn(Output):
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


class Pictures(Drawn):
    """A folder of PNG files; or, given a path that ends in .png, the last frame alone."""

    def __init__(
        self, path: Path, size: tuple[int, int], field: str, device: wp.Device, claims: Claims, first_frame: int
    ) -> None:
        self._path, self._single, self._drawn = path, path.suffix.lower() == ".png", False
        if self._single:
            claims.claim(path, _PICTURE)
        else:
            self._claim_folder(claims, first_frame)
        super().__init__(size, field, device)

    def _claim_folder(self, claims: Claims, first_frame: int) -> None:
        """Whoever holds its first frame holds the folder."""
        require_folder(self._path)
        claims.claim(self._file_of(0), _PICTURE)
        names = (re.fullmatch(r"frame_([0-9]{5,12})\.png", file.name) for file in self._path.iterdir())
        in_the_way = [self._path / name[0] for name in names if name and int(name[1]) >= first_frame]
        for file in in_the_way:
            require_own(file, _PICTURE)
        if in_the_way:
            warnings.warn(
                f"{self._path} has frames already; those that this run does not replace will stay", stacklevel=2
            )

    def _file_of(self, frame: int) -> Path:
        return self._path / f"frame_{frame:05d}.png"

    def write(self, frame: int) -> None:
        self.draw()
        self._drawn = True
        if not self._single:
            with self.recorder.scope("encode"):
                write_png(self._file_of(frame), self.painter.picture.read())

    def close(self) -> None:
        try:
            if self._single and self._drawn:
                write_png(self._path, self.painter.picture.read())
        finally:
            super().close()

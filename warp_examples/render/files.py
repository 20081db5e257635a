"""Pictures and video, drawn with no display."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import warp as wp

import timing
from warp_examples.core.simulation import Simulation
from warp_examples.errors import InputError
from warp_examples.files.atomic import replacing, require_writable
from warp_examples.render.context import open_window
from warp_examples.render.output import Output
from warp_examples.render.points import Points

_GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
VIDEO_FORMATS = {
    ".mp4": ["-r", "30", "-c:v", "libx264", "-crf", "20", "-preset", "fast", "-pix_fmt", "yuv420p", "-f", "mp4"],
    ".gif": ["-r", "25", "-vf", _GIF_FILTER, "-f", "gif"],
}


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

    def __init__(self, path: Path, size: tuple[int, int], field: str, device: wp.Device) -> None:
        super().__init__(size, field, device)
        self._path, self._single, self._drawn = path, path.suffix.lower() == ".png", False
        require_writable(path, folder=not self._single)
        if not self._single and any(path.glob("frame_*.png")):
            warnings.warn(f"{path} has frames already; those that this run does not replace will stay", stacklevel=2)

    def write(self, frame: int) -> None:
        self.draw()
        self._drawn = True
        if not self._single:
            with self.recorder.scope("encode"):
                write_png(self._path / f"frame_{frame:05d}.png", self.painter.picture.read())

    def close(self) -> None:
        try:
            if self._single and self._drawn:
                write_png(self._path, self.painter.picture.read())
        finally:
            super().close()


class Video(Drawn):
    """MP4 or GIF, streamed to imageio's ffmpeg so that memory stays flat."""

    def __init__(self, path: Path, size: tuple[int, int], field: str, device: wp.Device) -> None:
        if path.suffix.lower() not in VIDEO_FORMATS:
            raise InputError(f"--render video writes {' or '.join(VIDEO_FORMATS)}, not {path}")
        if path.suffix.lower() == ".mp4" and (size[0] % 2 or size[1] % 2):
            raise InputError(f"MP4 needs an even width and height, not --size {size[0]}x{size[1]}")
        try:
            import imageio_ffmpeg

            self._program = imageio_ffmpeg.get_ffmpeg_exe()
        except (ImportError, RuntimeError):
            raise InputError("video needs ffmpeg: pip install imageio-ffmpeg, or use --render png") from None
        super().__init__(size, field, device)
        require_writable(path)
        self._path = path
        self._encoder: subprocess.Popen[bytes] | None = None

    def _start(self) -> subprocess.Popen[bytes]:
        settings = VIDEO_FORMATS[self._path.suffix.lower()]
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{}x{}".format(*self.size), *settings[:2], "-i", "-"]
        command = [self._program, "-y", "-v", "error", *source, *settings, f"file:{self._path}"]
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own it does not hear Ctrl-C, and so lives to finish the file.
        return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=self._complaints, start_new_session=True)

    def _stop(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            encoder.communicate()
            with self._complaints as complaints:
                complaints.seek(0)
                last = complaints.read().decode(errors="replace").strip().rpartition(": ")[2]
            if encoder.returncode or last:
                raise OSError(f"cannot write {self._path}: {last}. Free some space, or choose another path.")

    def write(self, frame: int) -> None:
        self.draw()
        with self.recorder.scope("encode"):
            self._encoder = self._encoder or self._start()
            assert self._encoder.stdin is not None
            try:
                self._encoder.stdin.write(self.painter.picture.read().tobytes())
            except BrokenPipeError:
                self._stop()
                raise

    def close(self) -> None:
        try:
            self._stop()
        finally:
            super().close()

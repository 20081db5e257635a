"""MP4 and GIF, streamed to ffmpeg so that memory stays flat."""

import mmap
import shutil
import signal
import subprocess
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

import warp as wp

from timing.support.claims import Claims, Kind
from timing.support.outputs import (
    OutputError,
    emptied,
    has_content,
    move_aside,
    naming_failure,
    replacing_by_name,
    write_failure,
)
from timing.support.processes import APART
from warp_examples.errors import InputError
from warp_examples.files.signature import SIGNATURE
from warp_examples.render.pictures import OpenGLOutput

_GIF_HEADER_BYTES = 13  # A palette may follow.
_GIF_COMMENT = b"!\xfe" + bytes([len(SIGNATURE)]) + SIGNATURE.encode() + b"\0"
# Players take an untagged HD video for BT.709, and ffmpeg would convert it by BT.601.
_BT709 = "scale=out_color_matrix=bt709:out_range=tv,format=yuv420p"
_BT709_TAGS = "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv"
_BT709_TAGS_BEFORE_FFMPEG_7 = "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv"
# In fragments, a video plays up to wherever a crash or a full disk ended it.
_FRAGMENTS = "-movflags +empty_moov+default_base_moof -frag_duration 500000 -flush_packets 1"
# With its frames in order, a video needs no edit list, by which an older ffmpeg would hide the last one.
_IN_ORDER = "-bf 0 -use_editlist 0"
_COMMENT = f"-metadata comment={SIGNATURE}"
_GIF_FILTER = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_RATES = {".mp4": "30", ".gif": "25"}
_SETTINGS = {
    ".mp4": (
        f"-vf {_BT709},{_BT709_TAGS} {_BT709_TAGS_BEFORE_FFMPEG_7} -c:v libx264 -crf 20 -preset fast "
        f"{_IN_ORDER} {_FRAGMENTS} {_COMMENT} -f mp4"
    ),
    ".gif": f"-vf {_GIF_FILTER} -f gif",
}


def _is_signed(path: Path) -> bool:
    """Search the whole file for our signature. In an MP4 it follows the index, which grows with the frames."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(SIGNATURE.encode()) >= 0


_VIDEO = Kind("a video that --output wrote", _is_signed)


def _write_signed_gif(gif: IO[bytes], path: Path) -> None:
    """Copy a GIF and add our comment, which ffmpeg cannot. It goes before the first frame, so a crash leaves it too."""
    with gif, naming_failure(path), path.open("wb") as file:
        if header := gif.read(_GIF_HEADER_BYTES):
            has_palette, bits = header[10] >> 7, (header[10] & 7) + 1
            file.write(header + gif.read(has_palette * 3 * 2**bits) + _GIF_COMMENT)
            file.flush()
            shutil.copyfileobj(gif, file)


class _Ffmpeg:
    """One run of ffmpeg, which writes `target`. Error messages name the file as `path`."""

    def __init__(self, program: str, arguments: list[str], target: Path, path: Path) -> None:
        self._path, is_gif = path, arguments[-1] == "gif"
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # Started apart, ffmpeg gets no Ctrl-C, and so lives to finish the file. With Python's signal
        # settings, a limit on the size of files is an error that it reports, and not a signal that kills it.
        self._process = subprocess.Popen(
            [program, "-y", "-v", "error", *arguments, "pipe:1" if is_gif else f"file:{target}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if is_gif else subprocess.DEVNULL,
            stderr=self._stderr,
            restore_signals=False,
            **APART,
        )
        gif, self._process.stdout = self._process.stdout, None  # A thread of ours reads it, and `communicate` must not.
        self._copying = gif and ThreadPoolExecutor(1).submit(_write_signed_gif, gif, target)

    def send(self, data: bytes) -> bool:
        """Send data to ffmpeg. Return False if ffmpeg has ended."""
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.write(data)
            return True
        return False

    def finish(self) -> None:
        self._process.communicate()
        with self._stderr as errors:
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().rpartition(": ")[2]
        if self._copying:
            self._copying.result()
        status = self._process.returncode
        if status < 0:
            raise write_failure(self._path, f"ffmpeg was stopped by a signal ({signal.strsignal(-status)})")
        if status or reason:
            raise write_failure(self._path, reason or f"ffmpeg ended with status {status}")


class Video(OpenGLOutput):
    """A video cannot be added to, so a resumed run moves the earlier one aside."""

    def __init__(
        self, path: Path, size: tuple[int, int], field: str, device: wp.Device, claims: Claims, is_resumed: bool
    ) -> None:
        self._path, self._suffix, self._is_resumed = path, path.suffix.lower(), is_resumed
        if self._suffix not in _RATES:
            raise InputError(f"--render video writes {' or '.join(_RATES)}, not {path}")
        if self._suffix == ".mp4" and (size[0] % 2 or size[1] % 2):
            raise InputError(f"MP4 needs an even width and height, not --size {size[0]}x{size[1]}")
        try:
            import imageio_ffmpeg

            self._program = imageio_ffmpeg.get_ffmpeg_exe()
        except (ImportError, RuntimeError):
            raise InputError("video needs ffmpeg: pip install imageio-ffmpeg, or use --render png") from None
        claims.claim(path, _VIDEO)
        super().__init__(size, field, device)
        self._encoder: _Ffmpeg | None = None

    def _start(self) -> _Ffmpeg:
        if self._is_resumed and has_content(self._path):
            warnings.warn(f"the earlier frames are now in {move_aside(self._path)}", stacklevel=2)
        self._path = emptied(self._path)
        rate, (width, height) = _RATES[self._suffix], self.size
        arguments = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i - -r {rate} {_SETTINGS[self._suffix]}"
        return _Ffmpeg(self._program, arguments.split(), self._path, self._path)

    def _join_fragments(self) -> None:
        """Rewrite the MP4 with one index at its start, so that every player can seek and a browser can stream it."""
        arguments = ["-i", f"file:{self._path}", "-c", "copy", "-use_editlist", "0", "-movflags", "+faststart"]
        try:
            with replacing_by_name(self._path) as whole:
                _Ffmpeg(self._program, [*arguments, "-f", "mp4"], whole, self._path).finish()
        except OutputError as error:
            warnings.warn(f"the video has every frame, but stays in fragments: {error}", stacklevel=2)

    def _stop(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            try:
                encoder.finish()
            except OutputError as error:
                raise OutputError(f"{error} It lacks the last frames, which the encoder still held.") from None
            if self._suffix == ".mp4" and has_content(self._path):
                self._join_fragments()

    def write(self, frame: int) -> None:
        self.draw()
        with self.recorder.scope("encode"):
            with naming_failure(self._path):
                self._encoder = self._encoder or self._start()
            if not self._encoder.send(self.painter.picture.read().tobytes()):
                self._stop()
                raise write_failure(self._path, "ffmpeg ended early")

    def close(self) -> None:
        try:
            self._stop()
        finally:
            super().close()

"""An animated GIF, which is whole after each frame."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import warp as wp
from PIL import GifImagePlugin, Image

from timing.support.outputs import Claims, Kind, has_content, head_of, move_aside, naming_failure
from warp_examples.files.signature import SIGNATURE
from warp_examples.render.pictures import Drawn

_FRAME_MS = 40
_END = b";"
_GIF = Kind("a GIF that --output wrote", lambda path: SIGNATURE.encode() in head_of(path), in_place=True)


class Gif(Drawn):
    """A resumed run moves the earlier file aside, as it does a video."""

    def __init__(
        self, path: Path, size: tuple[int, int], field: str, device: wp.Device, claims: Claims, is_resumed: bool
    ) -> None:
        claims.claim(path, _GIF)
        self._path, self._is_resumed, self._length = path, is_resumed, 0
        super().__init__(size, field, device)

    def _add(self, data: bytes) -> None:
        """Write it in place of the byte that ends the file. If that fails, the file ends as it did."""
        with naming_failure(self._path):
            try:
                with self._path.open("r+b" if self._length else "wb") as file:
                    file.seek(self._length)
                    file.write(data + _END)
            except OSError:
                with suppress(OSError):
                    os.truncate(self._path, self._length)
                    with self._path.open("ab") as file:
                        file.write(_END if self._length else b"")
                raise
        self._length += len(data)

    def write(self, frame: int) -> None:
        self.draw()
        with self.recorder.scope("encode"):
            picture = Image.fromarray(self.painter.picture.read()).quantize(dither=Image.Dither.NONE)
            blocks = GifImagePlugin.getdata(picture, duration=_FRAME_MS, include_color_table=True)
            if not self._length:
                blocks = GifImagePlugin.getheader(picture, info={"loop": 0, "comment": SIGNATURE})[0] + blocks
                if self._is_resumed and has_content(self._path):
                    warnings.warn(f"the earlier frames are now in {move_aside(self._path)}", stacklevel=2)
            self._add(b"".join(blocks))

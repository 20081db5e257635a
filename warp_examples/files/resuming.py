"""How a resumed run tells its own earlier outputs from another run's.

A saved state notes a checksum of the last thing that each output wrote. The note is the archive's comment, so the
state's arrays are the same whatever the outputs were.
"""

import json
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from timing.support.outputs import RefusedOutputError

_MOST_MARKS = 64
_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class Mark:
    """The place and the checksum of some bytes that an output wrote."""

    piece: str
    """The file's name in the output's folder; or empty, for an output that is one file."""
    start: int
    length: int
    checksum: int


def mark_of(place: Path, piece: str = "", start: int = 0, length: int | None = None) -> Mark:
    """Return the mark of `length` bytes of a file from `start` on, or by default of all the rest."""
    checksum = 0
    with (place / piece).open("rb") as file:
        end = file.seek(0, 2) if length is None else min(file.seek(0, 2), start + length)
        file.seek(start)
        for at in range(start, end, _CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, end - at)), checksum)
    return Mark(piece, start, end - start, checksum)


def note_of(marks: Sequence[Mark], unwritten: Sequence[str]) -> bytes:
    return json.dumps({"marks": [asdict(mark) for mark in marks[-_MOST_MARKS:]], "unwritten": unwritten}).encode()


def _another_runs(path: Path) -> RefusedOutputError:
    return RefusedOutputError(
        f"{path} was written by another run than the one that is being resumed; choose another name"
    )


@dataclass
class Resume:
    """What the outputs of a resumed run know of its state."""

    frame: int
    """The number of frames completed."""
    position: np.ndarray | None
    """The position of every particle, or None if this rank has only a share of them."""
    marks: list[Mark] = field(default_factory=list)
    unwritten: list[str] = field(default_factory=list)
    """The flags of the outputs that failed to write the last of those frames."""
    has_note: bool = False

    def read_note(self, state: Path) -> None:
        """Read the note in the state's comment. A state saved from Python or by an earlier release has none."""
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError), zipfile.ZipFile(state) as archive:
            note = json.loads(archive.comment)
            self.marks, self.unwritten = [Mark(**mark) for mark in note["marks"]], list(note["unwritten"])
            self.has_note = True

    def take_mark(self, place: Path) -> Mark | None:
        """Remove and return the mark that matches this file or folder, if any. The output reports it from now on."""
        for mark in reversed(self.marks):
            with suppress(OSError, ValueError, TypeError):
                if mark == mark_of(place, Path(mark.piece).name, mark.start, mark.length):
                    self.marks.remove(mark)
                    return mark
        return None

    def require_own(self, path: Path, shows_the_state: bool | None) -> None:
        """Refuse an output with earlier frames and no mark, unless it may be this run's.

        `shows_the_state` says whether the output's saved frame matches the state, and is None if it lacks that frame.
        """
        if shows_the_state is False or (shows_the_state is None and self.has_note):
            raise _another_runs(path)

    def require_earlier_try(self, path: Path, first_frame: int, spacing: int) -> None:
        """Refuse an output that has only later frames, unless it starts where a resume from this state would."""
        if first_frame - spacing > self.frame:
            raise _another_runs(path)

    def is_at(self, position: np.ndarray) -> bool | None:
        """Whether the particles are at these places, as far as float32 can tell. None if that is not known."""
        if self.position is None:
            return None
        return position.shape == self.position.shape and np.allclose(position, self.position, rtol=2e-7, atol=1e-30)

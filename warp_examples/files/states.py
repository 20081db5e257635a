"""Saved states: NumPy archives without pickles.

A large state of several ranks is an *index*, `NAME.npz`, and a folder of parts in `NAME.parts`. Each save has a new
folder, and takes effect when its index replaces the earlier one. The index's own arrays start with `parts_`.
"""

import math
import re
import secrets
import shutil
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from timing.support.claims import Kind
from timing.support.holds import written_as
from timing.support.outputs import RefusedOutputError, has_content, move_aside, naming_failure
from timing.support.processes import quoted
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError, UnusableStateError
from warp_examples.files.archives import HostArrays, read_archive, require_host_memory, write_archive
from warp_examples.files.parts import as_whole, first_clump_from, merged, rows_in, rows_of

FORMAT = 5
"""The format in which states are written. A state that names no format has format 1."""
COMMENT = "the archive's comment"
"""The bytes under this key of a state become its archive's comment, and are not one of its arrays."""
_SAVE_NAME = re.compile(r"save-[0-9a-f]{16}")


def parts_folder(path: Path) -> Path:
    """Return the folder of a state's parts. Only `.npz` is dropped, or `mu0.3` and `mu0.5` would share one."""
    path = path.resolve()
    return path.with_suffix(".parts") if path.suffix == ".npz" else path.with_name(f"{path.name}-parts")


def _part_path(path: Path, save: str, number: int) -> Path:
    return parts_folder(path) / save / f"part{number}.npz"


def _is_state(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {"example.npy", "frame.npy", "scene_name.npy"} <= set(archive.namelist())
    return False


STATE = Kind("a saved state", _is_state)


def _progress_of(path: Path) -> tuple[int, int]:
    """Return the frames that a state has completed, and the frames that its run planned. Both are 0 with no state."""
    with suppress(OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
        if has_content(path):
            with np.load(path) as state:
                return int(state["frame"]), int(state["frames"])
    return 0, 0


def refuse_unfinished(path: Path) -> None:
    """Refuse to start a run that would replace the state of another, unfinished run."""
    frame, frames = _progress_of(path)
    if frame < frames:
        raise RefusedOutputError(
            f"{path} is the state of an unfinished run, at frame {frame:,} of {frames:,}. To go on with that run, "
            f"give --resume {quoted(path)} in place of the flags of its scene. "
            "Or else delete the file, or choose another name."
        )


def keep_unfinished(path: Path, present_frame: int) -> None:
    """Move a state aside if it is unfinished or further on. This is for a run that is saving, and cannot be refused."""
    frame, frames = _progress_of(path)
    if frame < frames or frame > present_frame:
        parts, aside = parts_folder(path), move_aside(path)
        if parts.is_dir():
            move_aside(parts, parts_folder(aside))
        warnings.warn(f"{path} held another run's state at frame {frame:,}, which is now in {aside}", stacklevel=2)


def _remove_saves(path: Path, but: str | None) -> None:
    """Remove the folders of earlier saves, except the one named `but`. Nothing else is touched."""
    for folder in parts_folder(path).glob("save-*"):
        if _SAVE_NAME.fullmatch(folder.name) and folder.name != but:
            shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        parts_folder(path).rmdir()


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    """Write a whole state, or the index of one whose parts are in place. Then remove the parts of earlier saves."""
    arrays, earlier, save = dict(state), written_as(path), state.get("parts_save")
    comment = arrays.pop(COMMENT, b"")
    write_archive(path, arrays | {"format": FORMAT}, comment)
    written = written_as(path)
    if save and written != path:  # The parts follow their index, and the state that is held keeps its own.
        with naming_failure(written):
            parts_folder(written).mkdir(exist_ok=True)
        move_aside(parts_folder(path) / save, parts_folder(written) / save)
    _remove_saves(written, but=save)
    if not earlier.exists():
        _remove_saves(earlier, but=None)


def write_parts(path: Path, common: Mapping[str, Any], part: HostArrays, ranks: Ranks) -> None:
    """Save a state in parts. Every rank calls this with its own part. If any fails, the earlier state is kept."""
    save = ranks.bcast(f"save-{secrets.token_hex(8)}")
    own = _part_path(path, save, ranks.rank)
    with naming_failure(own):
        own.parent.mkdir(parents=True, exist_ok=True)
    write_archive(own, part)
    counts = ranks.allgather(len(part["serial"]), "save")
    if ranks.rank > 0:
        return
    for number in range(ranks.size):
        if not _part_path(path, save, number).exists():
            raise OSError(f"rank 0 cannot see {_part_path(path, save, number)}. Save to a folder that all ranks share.")
    write_state(path, {**common, "parts_save": save, "parts_counts": counts})


def _read_part(path: Path, count: int) -> HostArrays:
    part = read_archive(path)
    serials = part.get("serial", np.empty(()))
    if serials.shape != (count,) or serials.dtype != np.int64 or (np.diff(serials, prepend=-1) <= 0).any():
        raise InputError(f"{path} is damaged, or is a part of another state")
    for name, values in part.items():
        if len(values) != rows_in(part, name):
            raise InputError(f"{path} is damaged: {name} has the wrong length")
    return part


def _read_share(path: Path, index: HostArrays, ranks: Ranks) -> HostArrays:
    """Read this rank's share of the rows of all the parts. With as many ranks as parts, each rank takes one part."""
    save, counts = str(index["parts_save"]), index["parts_counts"].tolist()
    if not _SAVE_NAME.fullmatch(save):
        raise ValueError("parts_save is not the name of a folder of parts")
    files = [_part_path(path, save, number) for number in range(len(counts))]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(
            f"{path} was saved in parts, and {missing[0]} is missing. "
            "Copy, move or rename a state and its .parts folder together."
        )
    share = math.fsum(file.stat().st_size for file in files) / ranks.size
    require_host_memory(path, share, ranks.on_machine)
    ends = np.cumsum([0, *counts]).tolist()
    cuts = ends if ranks.size == len(counts) else [ends[-1] * rank // ranks.size for rank in range(ranks.size + 1)]
    first, end, pieces = cuts[ranks.rank], cuts[ranks.rank + 1], []
    for file, count, start in zip(files, counts, ends, strict=False):
        if start < end and first < start + count:
            part = _read_part(file, count)
            pieces.append(rows_of(part, slice(*(first_clump_from(part, max(cut - start, 0)) for cut in (first, end)))))
    return merged(pieces or [rows_of(_read_part(files[0], counts[0]), slice(0))])


def read_arrays(path: Path, ranks: Ranks | None = None) -> HostArrays:
    """Return every array of an archive, by its name in lower case.

    A state in parts reads as if one process had saved it. But with several `ranks`, each gets the index and a share of
    the particles, which is a part as `parts.py` describes it.
    """
    ranks = ranks or Ranks()
    arrays = read_archive(path, ranks.on_machine)
    version = arrays.get("format", np.array(FORMAT))
    if version.shape == () and version.dtype.kind in "iu" and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads formats up to {FORMAT}. Upgrade it.")
    if "parts_save" not in arrays:
        return arrays
    with damage_reported(path):
        share = _read_share(path, arrays, ranks)
        if ranks.size > 1:
            return arrays | share
        common = {name: values for name, values in arrays.items() if not name.startswith("parts_")}
        return common | as_whole(share)


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Turn any error in the parsing of a state into an `InputError` that names the file."""
    try:
        yield
    except UnusableStateError as error:
        raise InputError(f"{path} {error}") from None
    except KeyError as missing:
        raise InputError(f"{path} is damaged: it has no {missing}. --input can still read its particles.") from None
    except RecursionError:
        raise InputError(f"{path} is damaged: its scene is nested too deeply") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError) as error:
        if isinstance(error, InputError) and any(str(name) in str(error) for name in (path, parts_folder(path))):
            raise
        raise InputError(f"{path} is damaged: {error}") from None

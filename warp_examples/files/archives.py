"""NumPy archives without pickles."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from timing.support.outputs import replacing
from timing.support.units import size
from warp_examples.core.memory import free_host_memory
from warp_examples.errors import InputError

HostArrays = dict[str, np.ndarray]
MOST_ARRAYS = 10_000
_BEST_DEFLATION = 1032  # the most bytes that one compressed byte can stand for


def write_archive(path: Path, arrays: Mapping[str, Any], comment: bytes = b"") -> None:
    with replacing(path) as file:
        np.savez(file, **dict(sorted(arrays.items())))  # so that equal states are equal files
        if comment and file.readable():
            with zipfile.ZipFile(file, "a") as archive:
                archive.comment = comment


def require_host_memory(path: Path, needed: float, readers: int) -> None:
    """Refuse a file that would not fit in memory. `readers` ranks on this machine each need `needed` bytes."""
    if 2 * needed * readers > (free := free_host_memory()):
        each = f" on each of this machine's {readers} ranks" if readers > 1 else ""
        raise InputError(
            f"{path} unpacks to {size(needed)}{each}, and needs twice that; {size(free)} of memory is free"
        )


def _require_true_size(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Refuse an array that declares more than it holds, since NumPy allocates the declared size before reading."""
    with archive.open(member) as file:
        is_old = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0)(file)
        held = member.file_size - file.tell()
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        held = min(held, path.stat().st_size * (1 if member.compress_type == zipfile.ZIP_STORED else _BEST_DEFLATION))
    if not dtype.hasobject and math.prod(shape) * max(1, dtype.itemsize) > max(1, held):
        name = member.filename.removesuffix(".npy")
        raise InputError(f"{path} is damaged: {name} declares the shape {shape}, and holds only {size(held)}")


def _read_arrays(path: Path, readers: int) -> HostArrays:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MOST_ARRAYS:
            raise InputError(f"{path} has {len(members):,} arrays, and an archive may have {MOST_ARRAYS:,}")
        for member in members:
            if member.filename.endswith(".npy"):
                _require_true_size(path, archive, member)
        require_host_memory(path, math.fsum(member.file_size for member in members), readers)
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name.lower(): np.asarray(archive[name]) for name in archive.files}
    if len(arrays) < len(members):
        raise InputError(f"{path} has two arrays whose names differ only in their letter case; keep one")
    return arrays


def read_archive(path: Path, readers: int = 1) -> HostArrays:
    """Return every array of the archive, by its name in lower case."""
    try:
        return _read_arrays(path, readers)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, tokenize.TokenError):
        raise InputError(
            f"{path} is cut off or damaged, or is not a NumPy .npz archive; write it with numpy.savez"
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or holds something other than plain arrays: {error}") from None

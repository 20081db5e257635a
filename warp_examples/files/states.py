"""Saved states: NumPy archives without pickles."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from timing.units import size
from warp_examples.core.memory import free_host_memory
from warp_examples.errors import InputError
from warp_examples.files.atomic import replacing

FORMAT = 2
"""The newest. A state is of format 1 unless it says otherwise."""


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, **{"format": 1, **state})


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of an archive, by its name in lower case."""
    try:
        with zipfile.ZipFile(path) as archive:
            needed = math.fsum(member.file_size for member in archive.infolist())
        if 2 * needed > (free := free_host_memory()):
            raise InputError(f"{path} unpacks to {size(needed)}, and needs twice that; {size(free)} of memory is free")
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name.lower(): np.asarray(archive[name]) for name in archive.files}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path} is cut off, or is not a NumPy .npz archive; write it with numpy.savez") from None
    except ValueError as error:
        raise InputError(f"{path} holds something other than plain arrays: {error}") from None
    version = arrays.get("format", np.array(FORMAT))
    if version.shape == () and version.dtype.kind in "iu" and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads formats up to {FORMAT}. Upgrade it.")
    return arrays


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Whatever goes wrong while a state is taken apart becomes an `InputError` that names the file."""
    try:
        yield
    except KeyError as missing:
        raise InputError(f"{path} is damaged: it has no {missing}. --input can still read its particles.") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} is damaged: {error}") from None

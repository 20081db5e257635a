"""Writing files so that a crash never leaves half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from warp_examples.errors import InputError


def require_writable(path: Path, folder: bool = False) -> None:
    """Raise `InputError` now if `path` could not be written later. Missing folders are made."""
    home = path if folder else path.parent
    try:
        if path.exists() and path.is_dir() != folder:
            raise InputError(
                f"{path} is a {'file' if folder else 'folder'}; give a {'folder' if folder else 'file'} name"
            )
        home.mkdir(parents=True, exist_ok=True)
        if path.exists() and not folder:
            if path.is_file():
                path.open("ab").close()
        else:
            tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


def write_failure(path: Path, error: OSError) -> OSError:
    return OSError(f"cannot write {path}: {error.strerror or error}. Free some space, or choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise write_failure(path, error) from None
    finally:
        partial.unlink(missing_ok=True)

"""The one way in which an output is written: whole through `replacing`, or bit by bit inside `naming_failure`."""

import errno
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from timing.support import holds

_ADVICE = {
    (errno.ENOSPC, errno.EDQUOT, errno.EFBIG): "Free some space",
    (errno.EACCES, errno.EPERM): "Check its permissions",
}


class RefusedOutputError(ValueError, OSError):
    """An output was refused before anything was written."""


class OutputError(OSError):
    """Writing an output failed."""


def head_of(path: Path, nbytes: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(nbytes)


def is_windows_device(path: Path) -> bool:
    return sys.platform == "win32" and bool(re.match(r"\\\\\.\\(?!.:)", os.path.abspath(path)))


def is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe. `/dev/stdout` looks like a plain file when output is redirected."""
    if is_windows_device(path):
        return True
    folder = Path(os.path.abspath(path)).parent
    if folder in (Path("/dev"), Path("/dev/fd")) or folder.is_relative_to("/proc"):
        return True
    return path.is_char_device() or path.is_fifo()


def has_content(path: Path) -> bool:
    return not is_stream(path) and path.is_file() and path.stat().st_size > 0


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths lead to one file, by any name or link."""
    with suppress(OSError):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def hidden_file_beside(path: Path, ending: str) -> Path:
    """Return the path of a hidden file beside the real one. Its name is short, however long the real name is."""
    path = Path(os.path.realpath(path))
    return path.with_name(f".{path.name[:32]}.{zlib.crc32(os.fsencode(path.name)):08x}.{ending}")


def explained(reason: OSError | str) -> str:
    code, words = (reason.errno, reason.strerror or str(reason)) if isinstance(reason, OSError) else (None, reason)
    if isinstance(reason, OSError) and holds.is_hold(reason):
        return "another program has it open. Close it there, or choose another path."
    for codes, advice in _ADVICE.items():
        if code in codes or any(os.strerror(known) in words for known in codes):  # A child passes on only the words.
            return f"{words}. {advice}, or choose another path."
    return f"{words}. Choose another path." if code else f"{words}."


def write_failure(path: Path, reason: OSError | str) -> OutputError:
    return OutputError(f"cannot write {path}: {explained(reason)}")


@contextmanager
def naming_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (OutputError, RefusedOutputError):
        raise
    except OSError as error:
        raise write_failure(path, error) from None


def _sync(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def _put_in_place(whole: Path, path: Path) -> None:
    if (real := Path(os.path.realpath(path))).exists():
        whole.replace(real)
    elif not holds.unless_held(whole, partial(whole.replace, real)):  # A virus scanner may hold a new file.
        shutil.copy(whole, real)


@contextmanager
def replacing_by_name(path: Path, synced: bool = True) -> Iterator[Path]:
    """Yield a temporary name to write to. Once whole, that file replaces `path` and takes its permissions.

    With `synced`, the file is on the disk by then, so that a power cut leaves either the old file or the new one.
    """
    with naming_failure(path):
        if is_stream(path):
            yield path
            return
        real, draft = Path(os.path.realpath(path)), hidden_file_beside(path, f"{os.getpid()}.partial{path.suffix}")
        try:
            if real.exists():  # so that a private file's successor is never open to others
                draft.touch(stat.S_IMODE(real.stat().st_mode) | stat.S_IWUSR | stat.S_IRUSR)
            yield draft
            if synced:
                holds.unless_held(draft, partial(_sync, draft))
            with suppress(OSError):  # there may be no earlier file, and some disks have no permissions
                shutil.copymode(real, draft)
            holds.write_around(path, partial(_put_in_place, draft))
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Like `replacing_by_name`, but yield an open file."""
    with replacing_by_name(path) as name, name.open("ab") if is_stream(path) else name.open("w+b") as file:
        yield file


def emptied(path: Path) -> Path:
    """Begin an output that grows in place, and return its file, which is a stand-in if `path` is held."""
    return path if is_stream(path) else holds.write_around(path, lambda name: name.open("wb").close())


def remove_from(folder: Path, pattern: str, is_stale: Callable[[Path], bool]) -> list[Path]:
    """Remove a folder's stale files among those whose names match the pattern, and return any that stay held."""
    held: list[Path] = []

    def remove(file: Path) -> None:
        if is_stale(file):
            file.unlink(missing_ok=True)

    with naming_failure(folder):
        for file in folder.iterdir():
            is_candidate = re.fullmatch(pattern, file.name) and file.is_file()
            if is_candidate and not holds.unless_held(file, partial(remove, file), waits=not held):
                held.append(file)
    return held


def remove_partials(folder: Path, pattern: str) -> None:
    """Remove the temporary files that a killed run left while writing files whose names match the pattern."""
    remove_from(folder, rf"\.{pattern}\.[0-9a-f]{{8}}\.[0-9]+\.partial\.\w+", lambda file: True)


def move_aside(path: Path, aside: Path | None = None) -> Path:
    """Move a file or a folder to `aside`, or by default to a free name. One that is held is copied there."""
    aside = aside or holds.free_name_beside(path)
    with naming_failure(path):
        if path.is_dir():
            try:
                path.rename(aside)
            except PermissionError:  # Windows moves no folder that has an open file.
                shutil.copytree(path, aside)
        elif not holds.unless_held(path, partial(path.rename, aside)):
            shutil.copy2(path, aside)
    return aside

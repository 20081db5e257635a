"""The one way in which an output is opened.

A command first *claims* all of its outputs, which refuses any that it could not or should not write. It then writes
each through `replacing`, or else bit by bit inside `naming_failure`.
"""

import itertools
import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, Self


class RefusedOutputError(ValueError, OSError):
    """An output was refused before anything was written."""


class OutputError(OSError):
    """Writing an output failed."""


@dataclass(frozen=True)
class Kind:
    """A format of output."""

    name: str
    """The format's name in messages, such as "a timing log" in "it is not a timing log"."""
    is_own: Callable[[Path], bool]
    """Whether a file that is not empty is an earlier output of this kind, and so may be replaced."""
    in_place: bool = False
    """Whether the file is only ever appended to, so that its folder need not take new files."""


def head_of(path: Path, nbytes: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(nbytes)


def is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe. `/dev/stdout` looks like a plain file when output is redirected."""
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


def _helper_of(path: Path, ending: str) -> Path:
    """Return the path of a hidden file beside the real one. Its name is short, however long the real name is."""
    path = Path(os.path.realpath(path))
    return path.with_name(f".{path.name[:32]}.{zlib.crc32(os.fsencode(path.name)):08x}.{ending}")


# Writing


def write_failure(path: Path, reason: object) -> OutputError:
    return OutputError(f"cannot write {path}: {reason}. Free some space, or choose another path.")


@contextmanager
def naming_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (OutputError, RefusedOutputError):
        raise
    except OSError as error:
        raise write_failure(path, error.strerror or error) from None


@contextmanager
def replacing_by_name(path: Path, synced: bool = True) -> Iterator[Path]:
    """Yield a temporary name to write to. Once whole, that file replaces `path` and takes its permissions.

    With `synced`, the file is on the disk by then, so that a power cut leaves either the old file or the new one.
    """
    with naming_failure(path):
        if is_stream(path):
            yield path
            return
        real, partial = Path(os.path.realpath(path)), _helper_of(path, f"{os.getpid()}.partial{path.suffix}")
        try:
            if real.exists():  # so that a private file's successor is never open to others
                partial.touch(stat.S_IMODE(real.stat().st_mode) | stat.S_IWUSR | stat.S_IRUSR)
            yield partial
            if synced:
                with partial.open("ab") as file:
                    os.fsync(file.fileno())
            with suppress(OSError):  # there may be no earlier file, and some disks have no permissions
                shutil.copymode(real, partial)
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Like `replacing_by_name`, but yield an open file."""
    with replacing_by_name(path) as name, name.open("ab") if is_stream(path) else name.open("w+b") as file:
        yield file


def remove_from(folder: Path, pattern: str, is_stale: Callable[[Path], bool]) -> None:
    """Remove the stale files of an output that is a folder, among those whose names match the pattern."""
    with naming_failure(folder):
        for file in folder.iterdir():
            if re.fullmatch(pattern, file.name) and file.is_file() and is_stale(file):
                file.unlink()


def remove_partials(folder: Path, pattern: str) -> None:
    """Remove the temporary files that a killed run left while writing files whose names match the pattern."""
    remove_from(folder, rf"\.{pattern}\.[0-9a-f]{{8}}\.[0-9]+\.partial\.\w+", lambda file: True)


def free_name_beside(path: Path) -> Path:
    """Return `run.1.jsonl` for `run.jsonl`, or the next number that is free."""
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def move_aside(path: Path) -> Path:
    with naming_failure(path):
        return path.rename(free_name_beside(path))


# Claiming


@contextmanager
def _refused_on_error(path: Path) -> Iterator[None]:
    try:
        yield
    except RefusedOutputError:
        raise
    except OSError as error:
        raise RefusedOutputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


def require_folder(folder: Path) -> None:
    """Refuse a folder that takes no new files. A missing one is made."""
    with _refused_on_error(folder):
        if folder.exists() and not folder.is_dir():
            raise RefusedOutputError(f"{folder} is a file; give a folder name")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def require_own(path: Path, kind: Kind) -> None:
    with _refused_on_error(path):
        if has_content(path) and not kind.is_own(path):
            raise RefusedOutputError(f"{path} exists and is not {kind.name}; delete it, or choose another name")


def _require_replaceable(path: Path) -> None:
    """Refuse another user's file in a folder such as /tmp, where only a file's owner may replace it."""
    folder = Path(os.path.realpath(path)).parent.stat()
    if folder.st_mode & stat.S_ISVTX and os.geteuid() not in (0, folder.st_uid, path.stat().st_uid):
        raise RefusedOutputError(f"{path} belongs to another user, so it cannot be replaced; choose another name")


def _locked(file: IO[bytes], path: Path) -> IO[bytes]:
    """Lock the file and return it. The system releases the lock when the process ends, however it ends."""
    import portalocker

    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        file.close()
        raise RefusedOutputError(
            f"another run is writing {path}, or another timer of this run is; wait for it, or choose another name"
        ) from None
    except portalocker.LockException:  # some clusters' file systems have no locks, and must still be usable
        pass
    return file


def _open_helper(helper: Path) -> IO[bytes]:
    try:
        return helper.open("ab")
    except PermissionError:
        if not helper.exists():
            raise
        return helper.open("rb")  # another user's run left it


class _Lock:
    """Locks a hidden file beside the output, since the output itself may be replaced."""

    def __init__(self, path: Path, in_place: bool) -> None:
        self._helper: Path | None = _helper_of(path, "lock")
        self._process = os.getpid()
        if in_place and path.exists() and not os.access(self._helper.parent, os.W_OK):
            self._helper, self._file = None, _locked(path.open("ab"), path)
            return
        while True:
            self._file = _locked(_open_helper(self._helper), path)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._file.fileno()), self._helper.stat()):
                    return
            self._file.close()  # The last holder removed the file just as this run opened it.

    def release(self) -> None:
        if os.name == "nt":  # Windows cannot remove an open file, so closing first never removes another run's lock.
            self._file.close()
        if self._helper and os.getpid() == self._process:  # a forked child leaves its parent's claims alone
            with suppress(OSError):
                self._helper.unlink()
        self._file.close()


class Claims:
    """The outputs that a command holds, until it leaves the `with` block. None of them may be one of its `inputs`."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._taken = list(inputs)
        self._locks: dict[Path, _Lock] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def claim(self, path: Path, kind: Kind) -> None:
        """Raise `RefusedOutputError` unless `path` can be written, is free, and holds nothing but an earlier output."""
        with _refused_on_error(path):
            if is_stream(path):
                return
            if other := next((taken for taken in self._taken if is_same_file(path, taken)), None):
                raise RefusedOutputError(
                    f"writing {path} would overwrite {other}, which this command also uses; choose another name"
                )
            if path.is_dir():
                raise RefusedOutputError(f"{path} is a folder; give a file name")
            Path(os.path.realpath(path)).parent.mkdir(parents=True, exist_ok=True)
            self._locks[path] = _Lock(path, kind.in_place)
            self._taken.append(path)
            require_own(path, kind)
            if path.exists():
                path.open("ab").close()
            if not kind.in_place:
                self._prepare_to_replace(path)

    def claim_folder(self, folder: Path) -> None:
        """Claim a folder that belongs to a claimed file, and whose earlier contents will be removed."""
        if inside := next((path for path in self._taken if is_same_file(path.parent, folder)), None):
            raise RefusedOutputError(
                f"writing to {folder} could remove {inside}, which this command also uses; choose another name"
            )
        require_folder(folder)

    @staticmethod
    def _prepare_to_replace(path: Path) -> None:
        start = _helper_of(path, "")
        tempfile.TemporaryFile(dir=start.parent).close()
        if path.exists():
            _require_replaceable(path)
        for leftover in start.parent.glob(".*.partial*"):  # These are from a run that was killed while it wrote.
            if leftover.name.startswith(start.name):
                with suppress(OSError):
                    leftover.unlink()

    def release(self, path: Path | None = None) -> None:
        """Release one output, or by default all of them."""
        for held in [held for held in self._locks if path in (None, held)]:
            self._locks.pop(held).release()

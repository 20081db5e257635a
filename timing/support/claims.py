"""A command first *claims* all of its outputs, which refuses any that it could not or should not write."""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from timing.support import holds
from timing.support.outputs import (
    RefusedOutputError,
    explained,
    has_content,
    head_of,
    hidden_file_beside,
    is_same_file,
    is_stream,
    is_windows_device,
)
from timing.support.win32 import open_removable


@dataclass(frozen=True)
class Kind:
    """A format of output."""

    name: str
    """The format's name in messages, such as "a timing log" in "it is not a timing log"."""
    is_own: Callable[[Path], bool]
    """Whether a file that is not empty is an earlier output of this kind, and so may be replaced."""
    in_place: bool = False
    """Whether the file is only ever appended to, so that its folder need not take new files."""


def _try_a_new_file(folder: Path) -> None:
    """Raise unless the folder takes a new file. Where Windows refuses one, `tempfile` would try name after name."""
    (file := folder / f".{os.urandom(8).hex()}").touch()
    with suppress(OSError):
        file.unlink()


@contextmanager
def _refused_on_error(path: Path) -> Iterator[None]:
    try:
        yield
    except RefusedOutputError:
        raise
    except OSError as error:
        raise RefusedOutputError(f"cannot write {path}: {explained(error)}") from None


def _require_valid_name(path: Path) -> None:
    """Refuse a name that Windows gives to no file: `aux.csv` is a device, and `a:b` a hidden part of `a`."""
    if sys.platform != "win32":
        return
    if is_windows_device(path) and path.suffix and not path.drive.startswith("\\"):
        raise RefusedOutputError(f"Windows keeps the name {path.name} for a device; choose another name")
    if letter := re.search(r'[<>:"|?*]', str(path).removeprefix(path.drive)):
        raise RefusedOutputError(f"cannot write {path}: Windows allows no {letter[0]} in a name. Choose another name.")


def require_folder(folder: Path) -> None:
    """Refuse a folder that takes no new files. A missing one is made."""
    _require_valid_name(folder)
    with _refused_on_error(folder):
        if folder.exists() and not folder.is_dir():
            raise RefusedOutputError(f"{folder} is a file; give a folder name")
        folder.mkdir(parents=True, exist_ok=True)
        _try_a_new_file(folder)


def require_own(path: Path, kind: Kind) -> None:
    with _refused_on_error(path):
        if has_content(path) and holds.can_be_checked(path) and not kind.is_own(path):
            raise RefusedOutputError(f"{path} exists and is not {kind.name}; delete it, or choose another name")


def _require_replaceable(path: Path) -> None:
    """Refuse another user's file in a folder such as /tmp, where only a file's owner may replace it."""
    if sys.platform == "win32":
        return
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


def _open_lock_file(path: Path) -> IO[bytes]:
    try:
        return open(path, "ab", opener=open_removable)
    except PermissionError:
        if not path.exists():
            raise
        return path.open("rb")  # another user's run left it


class _Lock:
    """Locks a hidden file beside the output, since the output itself may be replaced."""

    def __init__(self, path: Path, in_place: bool) -> None:
        self._lock_path: Path | None = hidden_file_beside(path, "lock")
        self._process = os.getpid()
        if in_place and path.exists() and not os.access(self._lock_path.parent, os.W_OK):
            self._lock_path, self._file = None, _locked(path.open("ab"), path)
            return
        while True:
            self._file = _locked(_open_lock_file(self._lock_path), path)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._file.fileno()), self._lock_path.stat()):
                    return
            self._file.close()  # The last holder removed the file just as this run opened it.

    def release(self) -> None:
        if self._lock_path and os.getpid() == self._process:  # a forked child leaves its parent's claims alone
            with suppress(OSError):
                self._lock_path.unlink()
        self._file.close()


class Claims:
    """The outputs that a command holds, until it leaves the `with` block. None of them may be one of its `inputs`."""

    def __init__(self, inputs: Iterable[Path] = (), continues: bool = False) -> None:
        self._taken, self._continues = list(inputs), continues
        self._locks: dict[Path, _Lock] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def claim(self, path: Path, kind: Kind, is_repeat: bool = False) -> None:
        """Raise `RefusedOutputError` unless `path` can be written, is free, and holds nothing but an earlier output.

        With `is_repeat`, the same run has written the output before, and may use its stand-ins again.
        """
        _require_valid_name(path)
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
            if not is_repeat:
                holds.forget(path)
            if self._continues and path.exists():  # A resume must read what it continues.
                holds.patiently(path, partial(head_of, path))
            require_own(path, kind)
            if path.exists():
                holds.unless_held(path, lambda: path.open("ab").close())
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
        start = hidden_file_beside(path, "")
        _try_a_new_file(start.parent)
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

"""The bytes of an input file, which may be compressed."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from timing.support.units import size
from warp_examples.core.memory import free_host_memory
from warp_examples.errors import InputError

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
SUFFIXES = (".gz", ".bz2", ".xz")
_MEMORY_PER_BYTE = 12  # Parsing a text takes about this many bytes of memory for each of its bytes.
_CHUNK_BYTES = 1 << 24


def suffix_of(path: Path) -> str:
    """Return the suffix in lower case, ignoring compression: `.stl` for `Blade.STL.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in SUFFIXES else path).suffix.lower()


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder, a device or a pipe; give a file")
    try:
        with path.open("rb") as file:
            start = file.peek(8)
            opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
            yield opener(file) if opener else file
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile):
        raise InputError(f"{path} is compressed, and is cut off or damaged") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def read_start(path: Path, nbytes: int) -> bytes:
    with _opened(path) as file:
        return file.read(nbytes)


def read_from_last(path: Path, marker: bytes | None) -> tuple[bytes, int]:
    """Return the file from its last `marker` on, and that line's number. Earlier parts are not kept in memory."""
    kept, line, free = bytearray(), 1, free_host_memory()
    with _opened(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            kept += chunk
            if marker and (at := kept.rfind(marker, max(0, len(kept) - len(chunk) - len(marker)))) > 0:
                line += kept.count(b"\n", 0, at)
                del kept[:at]
            if (needed := _MEMORY_PER_BYTE * len(kept)) > free:
                raise InputError(f"reading {path} needs over {size(needed)} of memory, and {size(free)} is free")
    return bytes(kept), line


def read_bytes(path: Path) -> bytes:
    """Return the whole file, if there is enough memory to parse it."""
    return read_from_last(path, None)[0]

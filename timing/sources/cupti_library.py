"""Finds and loads CUPTI 12 or 13, from NVIDIA's wheels or from a CUDA toolkit."""

import ctypes
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from timing.clocks import driver

_WHEEL_FOLDERS = {13: "cu13", 12: "cuda_cupti"}


class Unavailable(Exception):
    """CUPTI cannot be used. The message says why."""


def _file_pattern(major: int) -> str:
    return "cupti64_*.dll" if sys.platform == "win32" else f"libcupti.so.{major}"


def _already_loaded() -> Iterator[str]:
    """Yield the paths of a framework's own CUPTI, which comes first because two in one process disturb each other."""
    if sys.platform == "linux":
        yield from re.findall(r"/.*/libcupti[^/\s]*\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    elif torch_folders := getattr(sys.modules.get("torch"), "__path__", None):
        yield from map(str, Path(torch_folders[0], "lib").glob("cupti64_*.dll"))


def _installed(majors: list[int]) -> Iterator[str]:
    spec = importlib.util.find_spec("nvidia")
    wheels = [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
    # A framework that is built for CUDA 12 installs that runtime, and will load that CUPTI when it is imported.
    if any((folder / "cuda_runtime").is_dir() for folder in wheels):
        majors = sorted(majors)
    toolkits = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    for major in majors:
        for folder in wheels:
            yield from map(str, (folder / _WHEEL_FOLDERS[major]).rglob(_file_pattern(major)))
    for major in majors:
        for folder in (*toolkits, Path("/usr/local/cuda"), Path(sys.prefix)):
            for place in ("extras/CUPTI/lib64", "lib64", "lib"):
                yield from map(str, (folder / place).glob(_file_pattern(major)))


@functools.cache
def load_cupti() -> ctypes.CDLL:
    """Load CUPTI, or raise `Unavailable` if there is none that this driver can run."""
    newest = driver.version() // 1000
    majors = [major for major in _WHEEL_FOLDERS if major <= newest]
    if not majors:
        raise Unavailable("CUPTI needs a driver for CUDA 12 or newer")
    for path in (*_already_loaded(), *_installed(majors)):
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"CUPTI would not load: {error}") from None
    package = "nvidia-cuda-cupti" if majors[0] == 13 else "nvidia-cuda-cupti-cu12"
    raise Unavailable(f"CUPTI is not installed; pip install {package} adds it")

"""Stores a mesh once on each device, however many solvers or worlds have it."""

import hashlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import warp as wp

_in_use: weakref.WeakValueDictionary[tuple[str, str, bytes], Any] = weakref.WeakValueDictionary()


def digest_of(contents: Iterable[np.ndarray]) -> bytes:
    digest = hashlib.blake2b()
    for array in contents:
        digest.update(f"{array.shape}".encode() + array.tobytes())
    return digest.digest()


def stored_once(kind: str, contents: Sequence[np.ndarray], device: wp.Device, make: Callable[[], Any]) -> Any:
    """Return what `make` makes of these contents, which nothing may then change. It lasts while anything holds it."""
    if (stored := _in_use.get(key := (kind, device.alias, digest_of(contents)))) is None:
        stored = _in_use[key] = make()
    return stored


def tree_of(lows: np.ndarray, highs: np.ndarray, device: wp.Device) -> wp.Bvh:
    """Return a tree of the boxes that have these corners."""

    def make() -> wp.Bvh:
        return wp.Bvh(*(wp.array(ends, dtype=wp.vec3, device=device) for ends in (lows, highs)))

    return stored_once("tree", [lows, highs], device, make)

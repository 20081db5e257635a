"""A state in parts, one from each rank.

A part has a row for each of its particles, and `serial` gives their order in the whole. Its arrays whose names start
with `contact_` have a row for each contact instead, and name particles by their serials.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from warp_examples.files.archives import HostArrays


def is_by_contact(name: str) -> bool:
    return name.startswith("contact_")


def merged(parts: Sequence[Mapping[str, np.ndarray]]) -> HostArrays:
    """Merge several parts into one."""
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(arrays["serial"], kind="stable")  # the fastest kind, on runs that are in order
    return {name: values if is_by_contact(name) else values[order] for name, values in arrays.items()}


def rows_of(part: Mapping[str, np.ndarray], rows: slice | np.ndarray) -> HostArrays:
    """Return a part with only these rows of particles, and their contacts."""
    kept = {name: values[rows] for name, values in part.items() if not is_by_contact(name)}
    if "contact_particle" in part:
        is_kept = np.isin(part["contact_particle"], kept["serial"])
        kept |= {name: values[is_kept] for name, values in part.items() if is_by_contact(name)}
    return kept


def _rows_with(serials: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rows = np.searchsorted(serials, wanted)
    if (rows == len(serials)).any() or (serials[rows] != wanted).any():
        raise ValueError("a contact names a particle that is in none of its parts")
    return rows


def as_whole(part: Mapping[str, np.ndarray]) -> HostArrays:
    """Turn a part that has every particle into the arrays that one process would have saved."""
    arrays = dict(part)
    serials = arrays.pop("serial")
    if "contact_particle" not in arrays:
        return arrays
    particle, key = _rows_with(serials, arrays["contact_particle"]), arrays["contact_key"].copy()
    key[key >= 0] = _rows_with(serials, key[key >= 0])
    arrays |= {"contact_particle": particle.astype(np.int32), "contact_key": key.astype(np.int32)}
    order = np.lexsort((key, particle))
    return {name: values[order] if is_by_contact(name) else values for name, values in arrays.items()}

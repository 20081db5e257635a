"""A state in parts, one from each rank.

A part has a row for each of its particles, and `serial` gives their order in the whole. Its arrays whose names start
with `contact_` have a row for each contact instead, and name particles by their serials. Those with `body_` have a row
for each clump, and `body_serial` is the serial of its first sphere. A clump is always whole in one part.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from warp_examples.files.archives import HostArrays


def is_by_contact(name: str) -> bool:
    return name.startswith("contact_")


def is_by_body(name: str) -> bool:
    return name.startswith("body_")


def rows_in(part: Mapping[str, np.ndarray], name: str) -> int:
    """Return how many rows a part's array of this name must have."""
    return len(part["contact_particle" if is_by_contact(name) else "body_serial" if is_by_body(name) else "serial"])


def merged(parts: Sequence[Mapping[str, np.ndarray]]) -> HostArrays:
    """Merge several parts into one."""
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(arrays["serial"], kind="stable")  # the fastest kind, on runs that are in order
    body_order = np.argsort(arrays.get("body_serial", ()), kind="stable")
    return {
        name: values if is_by_contact(name) else values[body_order if is_by_body(name) else order]
        for name, values in arrays.items()
    }


def rows_of(part: Mapping[str, np.ndarray], rows: slice | np.ndarray) -> HostArrays:
    """Return a part with only these rows of particles, and their contacts and clumps."""
    kept, serials = {}, part["serial"][rows]
    contacts, bodies = (np.isin(part.get(owners, ()), serials) for owners in ("contact_particle", "body_serial"))
    for name, values in part.items():
        kept[name] = values[contacts if is_by_contact(name) else bodies if is_by_body(name) else rows]
    return kept


def first_clump_from(part: Mapping[str, np.ndarray], row: int) -> int:
    """Return the first row from this one on at which a part can be cut without cutting a clump."""
    if "body_serial" not in part or row >= len(part["serial"]):
        return row
    starts = np.append(np.searchsorted(part["serial"], part["body_serial"]), len(part["serial"]))
    return int(starts[np.searchsorted(starts, row)])


def _rows_with(serials: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rows = np.searchsorted(serials, wanted)
    if (rows == len(serials)).any() or (serials[rows] != wanted).any():
        raise ValueError("a contact names a particle that is in none of its parts")
    return rows


def as_whole(part: Mapping[str, np.ndarray]) -> HostArrays:
    """Turn a part that has every particle into the arrays that one process would have saved."""
    arrays = dict(part)
    serials = arrays.pop("serial")
    arrays.pop("body_serial", None)
    if "contact_particle" not in arrays:
        return arrays
    particle, key = _rows_with(serials, arrays["contact_particle"]), arrays["contact_key"].copy()
    key[key >= 0] = _rows_with(serials, key[key >= 0])
    arrays |= {"contact_particle": particle.astype(np.int32), "contact_key": key.astype(np.int32)}
    order = np.lexsort((key, particle))
    return {name: values[order] if is_by_contact(name) else values for name, values in arrays.items()}

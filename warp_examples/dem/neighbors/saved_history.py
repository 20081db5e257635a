"""Converts contact history between the history table and the arrays of a saved state.

A state has a row for each contact of each moving particle, so a pair has two. They are in order of `contact_particle`,
an id, and then of `contact_key`, as `data/history.py` defines it. Each of the law's springs has an array.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from warp_examples.core.simulation import Reader
from warp_examples.dem.data.history import DIRECTION_BITS, END, HistoryTable
from warp_examples.dem.laws.law import Spring
from warp_examples.files.archives import HostArrays

ContactRows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each row of contacts: its particle, its key, and its springs."""


def with_both_sides(contacts: ContactRows, springs: Sequence[Spring]) -> ContactRows:
    """The contacts, followed by each pair as its other particle sees it."""
    particle, key, values = contacts
    pairs = key >= 0
    signs = np.array([spring.sign_if_swapped for spring in springs], np.float32)[:, None]
    return np.r_[particle, key[pairs]], np.r_[key, particle[pairs]], np.concatenate([values, values[pairs] * signs])


def download_contacts(
    history: HistoryTable, springs: Sequence[Spring], rows: np.ndarray, frozen: np.ndarray, read: Reader
) -> HostArrays:
    """The history table, as the arrays of a saved state. `rows` and `frozen` are by id."""
    keys, links = np.array(read(history.nodes)).reshape(-1, 2).T
    owners, entries = [np.empty(0, np.int64)], [np.empty(0, np.uint32)]
    owner, link = np.arange(len(rows)), read(history.heads)[rows]
    while (goes_on := link != END).any():
        owner, entry = owner[goes_on], link[goes_on].view(np.uint32)
        owners.append(owner)
        entries.append(entry)
        link = links[entry]
    entry = np.concatenate(entries)
    key = keys[entry]
    values = read(history.springs).reshape(-1, len(springs), 4)[entry, :, :3]

    particle, key, values = with_both_sides((np.concatenate(owners), key, values), springs)
    order = np.lexsort((key, particle))
    order = order[~frozen[particle[order]]]
    arrays = {"contact_particle": particle[order].astype(np.int32), "contact_key": key[order].astype(np.int32)}
    return arrays | {spring.name: values[order, index] for index, spring in enumerate(springs)}


def check_contacts(saved: Mapping[str, np.ndarray], springs: Sequence[Spring], count: int, walls: int) -> None:
    """Raise `ValueError` if a state's contacts are damaged. It must have the first spring, and may lack the others."""
    particle, key = saved["contact_particle"], saved["contact_key"]
    names = [springs[0].name, *(spring.name for spring in springs[1:] if spring.name in saved)]
    fits = particle.shape == key.shape and particle.ndim == 1 and particle.dtype.kind == key.dtype.kind == "i"
    fits &= all(saved[name].shape == (*key.shape, 3) for name in names)
    lowest_key = -(walls << DIRECTION_BITS)
    if not fits or ((particle < 0) | (particle >= count) | (key < lowest_key) | (key >= count)).any():
        raise ValueError("its contacts do not match its particles. Start edited particles with --input")
    if (key == particle).any():
        raise ValueError("it lists a particle as touching itself")
    for name in names:
        if not np.isfinite(saved[name]).all():
            raise ValueError(f"{name} holds a NaN or an infinity")


def saved_rows(saved: Mapping[str, np.ndarray], springs: Sequence[Spring]) -> ContactRows:
    """The contacts of a saved state. A spring that the state lacks starts at zero."""
    particle, key = saved["contact_particle"].astype(np.int64), saved["contact_key"].astype(np.int64)
    values = np.stack([saved.get(spring.name, np.zeros((len(key), 3), np.float32)) for spring in springs], axis=1)
    return particle, key, values.astype(np.float32, copy=False)


def one_row_each(saved: Mapping[str, np.ndarray], springs: Sequence[Spring], radius: np.ndarray) -> ContactRows:
    """A state's contacts, each pair once, as its first particle has it. In the first release, the two sides differ."""
    particle, key, values = with_both_sides(saved_rows(saved, springs), springs)
    radius = radius.astype(np.float32)
    other = np.maximum(key, 0)
    is_first = (radius[particle] < radius[other]) | ((radius[particle] == radius[other]) & (particle < other))
    chosen = np.flatnonzero((key < 0) | is_first)
    contact_number = particle[chosen] * 2**32 + key[chosen]
    _, first_of_each = np.unique(contact_number, return_index=True)  # This also sorts them by particle.
    chosen = chosen[first_of_each]
    return particle[chosen], key[chosen], values[chosen]


def upload_contacts(
    history: HistoryTable, springs: Sequence[Spring], saved: Mapping[str, np.ndarray], radius: np.ndarray
) -> None:
    """Fill the history table from a saved state. Call this before the first sort, while rows equal ids."""
    particle, key, values = one_row_each(saved, springs, radius)
    if not len(key):
        return
    entry = np.arange(len(key))
    heads = np.full(len(history.heads), END, np.int32)
    owners, firsts = np.unique(particle, return_index=True)
    heads[owners] = firsts
    history.heads.assign(heads)
    rows = -(-len(key) // 32)
    nodes = np.zeros((rows * 32, 2), np.int32)
    chain_goes_on = np.r_[np.diff(particle) == 0, False]
    nodes[entry] = np.column_stack([key, np.where(chain_goes_on, entry + 1, END)])
    history.nodes[:rows].assign(nodes.reshape(rows, 32, 2))
    padded = np.zeros((rows * 32, len(springs), 4), np.float32)
    padded[entry, :, :3] = values
    history.springs[:rows].assign(padded.reshape(rows, -1, 4))

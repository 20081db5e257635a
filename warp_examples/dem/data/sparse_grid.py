"""A hash table of the cells of an endless grid, which holds only the cells in use.

A cell's *slot* depends on the order in which threads arrive. Whole numbers that are summed in the slot do not.
"""

import warp as wp

NO_KEY = -1
NO_SLOT = -1
CELL_BITS = 54
"""A key has 18 bits for each axis, so only cells that are 262,144 apart share one. The higher bits are the caller's."""


@wp.func
def key_of(cell: wp.vec3i) -> wp.int64:
    key = wp.int64(0)
    for axis in range(3):
        key = (key << wp.int64(18)) | wp.int64(cell[axis] & 262143)
    return key


@wp.func
def _first_slot(key: wp.int64, slots: int) -> int:
    mixed = wp.uint64(key) * wp.uint64(6364136223846793005)
    mixed = (mixed ^ (mixed >> wp.uint64(29))) * wp.uint64(6364136223846793005)
    return int(((mixed >> wp.uint64(32)) * wp.uint64(slots)) >> wp.uint64(32))


@wp.func
def claim_slot(keys: wp.array[wp.int64], key: wp.int64, most_tries: int) -> int:
    """Return the key's slot, which is claimed if the key is new. The result is `NO_SLOT` if the table is too full."""
    slot = _first_slot(key, keys.shape[0])
    for _try in range(most_tries):
        found = keys[slot]
        if found == wp.int64(NO_KEY):
            found = wp.atomic_cas(keys, slot, wp.int64(NO_KEY), key)
        if found == key or found == wp.int64(NO_KEY):
            return slot
        slot = wp.where(slot + 1 == keys.shape[0], 0, slot + 1)
    return NO_SLOT


@wp.func
def find_slot(keys: wp.array[wp.int64], key: wp.int64) -> int:
    """Return the key's slot, or `NO_SLOT`. The table must have a free slot."""
    slot = _first_slot(key, keys.shape[0])
    while keys[slot] != key:
        if keys[slot] == wp.int64(NO_KEY):
            return NO_SLOT
        slot = wp.where(slot + 1 == keys.shape[0], 0, slot + 1)
    return slot


@wp.func
def cell_of(key: wp.int64) -> wp.vec3i:
    """The cell with this key that is nearest to the cell (0, 0, 0)."""
    cell = wp.vec3i()
    for axis in range(3):
        cell[axis] = ((int((key >> wp.int64(36 - 18 * axis)) & wp.int64(262143)) + 131072) & 262143) - 131072
    return cell

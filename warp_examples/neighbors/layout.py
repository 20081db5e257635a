"""How much memory the search takes, and the leaner layout for when that is too much."""

import math
from dataclasses import dataclass, replace

_RECORD = 16


@dataclass(frozen=True)
class Layout:
    """Sizes that change speed and memory. None of them changes which pairs are found."""

    slots: int
    """Neighbours listed for each particle: a multiple of 4, from 8 to 1,016."""
    spin: bool = False
    thickest_skin: float = 0.6
    """In smallest radii."""
    sort_cost: float = 6.0
    """In smallest radii. The dearer a sort is beside a step, the thicker the best skin."""
    lean: bool = False

    def leaner(self) -> "Layout":
        """Half the list or less, and a quarter of the cell table. Packed particles step more slowly."""
        slots = max(8, self.slots // 10 * 4)
        return replace(self, slots=slots, thickest_skin=min(self.thickest_skin, 0.45), lean=True)

    def table_entries(self, count: int) -> int:
        wanted = count // 2 + 1 if self.lean else 2 * count
        return 2 ** min(30, max(10, math.ceil(math.log2(wanted))))

    def footprint(self, count: int) -> int:
        """Device memory [bytes]."""
        copies, anchor = 2 * (3 if self.spin else 2) * _RECORD, _RECORD
        return padded(count) * (copies + anchor + 4 * self.slots + 1) + 4 * self.table_entries(count)


def padded(count: int) -> int:
    return -(-count // 32) * 32

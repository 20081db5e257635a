"""The ring that stamps are written into, and the reading of it."""

import ctypes
from typing import NamedTuple

import numpy as np

SLOTS = 1 << 19
"""A slot is two 64-bit words. One has its lap in the high half and its number in the low. The other is a time."""
NUMBER_BITS = 32
FIRST_ALIGNING = 1 << 31
"""A stamp with this number or a higher one is in no graph, and only ties the device's clock to the host's."""
_NUMBER_MASK = (1 << NUMBER_BITS) - 1


class Stamp(NamedTuple):
    number: int
    time: int
    """The time on the clock of the device that wrote the stamp [ns]."""


class Ring:
    """Stamps in the order in which they took their slots. The first lap is 1, so a slot of zeros is empty."""

    def __init__(self, address: int | None = None) -> None:
        """`address` points to `16 * SLOTS` bytes that are never freed. By default the ring allocates its own."""
        if address is None:
            self.slots = np.zeros((SLOTS, 2), np.int64)
        else:
            self.slots = np.ctypeslib.as_array((ctypes.c_int64 * 2 * SLOTS).from_address(address))
            self.slots[:] = 0
        self.words = self.slots.data.cast("B").cast("q")
        """The same memory, which reads faster this way one word at a time."""

    def lap_at(self, position: int) -> int:
        return int(self.slots[position % SLOTS, 0]) >> NUMBER_BITS

    def end(self) -> int:
        """The position of the next stamp. The slots before it are one lap ahead of the rest."""
        newest_lap, low, high = self.lap_at(0), 0, SLOTS
        if not newest_lap:
            return 0
        while low < high:
            middle = (low + high) // 2
            if self.lap_at(middle) >= newest_lap:
                low = middle + 1
            else:
                high = middle
        return (newest_lap - 1) * SLOTS + low


class RingReader:
    """Gives each stamp once, from `position` on, or else from now on."""

    def __init__(self, ring: Ring, position: int | None = None) -> None:
        self._ring = ring
        self._position = ring.end() if position is None else position

    def take(self) -> tuple[list[Stamp], bool]:
        """The new stamps, and whether some before them were overwritten unread."""
        ring, words = self._ring, self._ring.words
        stamps: list[Stamp] = []
        overwritten = False
        while True:
            laps_done, slot = divmod(self._position, SLOTS)
            first_word, time = words[2 * slot], words[2 * slot + 1]
            lap = first_word >> NUMBER_BITS
            if lap <= laps_done:
                return stamps, overwritten
            if lap > laps_done + 1:  # The writers have lapped the reader. The newer half of the ring is safe from them.
                self._position, stamps, overwritten = ring.end() - SLOTS // 2, [], True
            else:
                stamps.append(Stamp(first_word & _NUMBER_MASK, time))
                self._position += 1

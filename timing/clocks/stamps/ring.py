"""The ring that stamps are written into, and the reading of it."""

import ctypes

import numpy as np

SLOTS = 1 << 19
"""A slot is two 64-bit words. One has its lap in the high half and its number in the low. The other is a time."""
NUMBER_BITS = 32
FIRST_ALIGNING = 1 << 31
"""A stamp with this number or a higher one is in no graph, and only ties the device's clock to the host's."""
_MASKS = np.array([(1 << NUMBER_BITS) - 1, -1])
_FEW, _MANY = 16, 4096  # The reader looks at a few slots one by one, and then at many at a time.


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

    def take(self) -> tuple[np.ndarray, bool]:
        """The new stamps, as rows of a number and a time [ns], and whether some before them were overwritten unread."""
        ring, words, overwritten = self._ring, self._ring.words, False
        parts: list[np.ndarray] = []
        while True:
            laps_done, first = divmod(self._position, SLOTS)
            end, lap = first, laps_done + 1
            while end < SLOTS and words[2 * end] >> NUMBER_BITS == lap:
                end += 1
                if first + _FEW < end < SLOTS:
                    is_new = ring.slots[end : end + _MANY, 0] >> NUMBER_BITS == lap
                    end += len(is_new) if is_new.all() else int(is_new.argmin())
            if end < SLOTS and words[2 * end] >> NUMBER_BITS > lap:
                # The writers have lapped the reader. The newer half of the ring is safe from them.
                self._position, parts, overwritten = ring.end() - SLOTS // 2, [], True
                continue
            parts.append(ring.slots[first:end] & _MASKS)  # A time is read only after its lap has been seen.
            self._position += end - first
            if end < SLOTS:
                return parts[0] if len(parts) == 1 else np.concatenate(parts), overwritten

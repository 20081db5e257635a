"""How long to make an array for a count that changes."""

_SMALLEST = 1024


def capacity_for(count: int, capacity: int) -> int:
    """Return the present `capacity` while it suits `count`, and otherwise one with a quarter to spare.

    Whole arrays are copied to the host, so one that is less than half full shrinks.
    """
    wanted = max(_SMALLEST, count + count // 4)
    too_small = capacity < max(count, _SMALLEST)
    too_large = capacity > 2 * count
    return wanted if too_small or too_large else capacity

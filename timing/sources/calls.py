"""What every source reports. All times are integer nanoseconds on the host's monotonic clock."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from itertools import repeat, starmap
from operator import itemgetter
from typing import NamedTuple


class Kind(IntEnum):
    """What a call does. The values up to `LOST` are also in native/listener.h."""

    LAUNCH = 0
    """Queues a kernel, a fill, or a copy within the device."""
    GRAPH = 1
    """Queues a graph."""
    UPLOAD = 2
    """Copies to the device, and blocks the host until the host's memory has been read."""
    READBACK = 3
    """Waits for its stream, and then copies to the host."""
    QUEUED_UPLOAD = 4
    QUEUED_READBACK = 5
    """The two QUEUED kinds queue a copy from or to pinned memory, and return at once."""
    WAIT = 6
    """Waits for the device. Where the call stands for a library's whole read, `nbytes` is the size of that read."""
    POLL = 7
    """A tight loop asks whether the device has finished."""
    ALLOCATE = 8
    FREE = 9
    MAY_WAIT = 10
    """Does work on the host, for which the driver may first wait for the device."""
    COMPILE = 11
    """Compiles or loads code, or builds a graph."""
    STOPWATCH = 12
    """Reads the time between two of the program's own events."""
    ORDERING = 13
    """Takes a slot in the queue without being work, as an event does. Or launches a graph that is timed between
    events, and then `work_start` is when the graph's first kernel began."""
    LOST = 14
    """Launched work whose time is not known."""
    UNSEEN_WORK = 15
    """Not a real call. Its interval on the device holds whatever was launched where no source could see it."""
    CPU_WORK = 16
    """Work of the CPU device, which has finished when the call returns. Only a graph's work has a site."""
    CPU_READ = 17
    """Reads an array of the CPU device, which neither waits nor copies."""
    BOOKKEEPING = 18
    """The timer itself held the GIL."""


class Call(NamedTuple):
    """One call of the program's, with the device work that it launched."""

    kind: int
    thread: int
    start: int
    end: int
    site: int = 0
    """The key of its Python stack in `sites`, or 0 if that is not known."""
    nbytes: int = 0
    stream: int = 0
    """The card's ordinal is in the bits from 32 up, and the stream's number is below them."""
    work_start: int = 0
    work_end: int = 0
    """`work_start` and `work_end` are 0 if the call launched nothing."""
    blocked: int = 0
    """How long the call was blocked by a full launch queue."""
    compiling: int = 0
    """How long the driver loaded or compiled code inside the call."""
    unsure: int = 0
    """The part of its work in which the device may have been waiting for the host."""


RETURN_TIME = itemgetter(Call._fields.index("end"))
_PACKED_CALL = struct.Struct(f"{len(Call._fields)}q")


def packed(calls: Iterable[Call]) -> bytes:
    """Pack calls in the native listener's layout."""
    return b"".join(starmap(_PACKED_CALL.pack, calls))


def unpacked(calls: bytes | bytearray) -> list[Call]:
    return list(map(tuple.__new__, repeat(Call), _PACKED_CALL.iter_unpack(calls)))


class Activity(NamedTuple):
    """One run of a kernel or a copy, for the table of kernels."""

    name: str
    stream: int
    start: int
    end: int
    nbytes: int | None = None
    """Only a copy has bytes."""


def card_of(stream: int) -> int:
    return stream >> 32


def stream_key(card: int, number: int) -> int:
    return card << 32 | number

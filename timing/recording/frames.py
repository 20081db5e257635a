"""A frame and its scopes, as the host marks them. What the device did in them is joined to them afterwards."""

from dataclasses import dataclass
from typing import Any

from timing.log.records import Record


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """One named stretch of host time."""

    name: str
    phase: str
    parent: "Scope | None"
    depth: int
    start: int
    end: int = 0
    owner: "Scope | None" = None
    """The innermost submit scope that it is or that it is in. That scope gets the work which is launched in it."""
    overhead: int = 0
    """What the timer took to open and to close it, outside its own time."""
    nbytes: int | None = None
    waiting: bool = False
    """It is a communicate scope that waits for a slower rank."""
    site: int = 0
    """Where the program asked for it, if it is a wait or a readback."""
    stream: Any = None
    """For a submit scope, the stream to time even where no launch on it can be heard."""


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    kind: str
    """The type of its record."""
    index: int
    warmup: bool
    thread: int
    start: int
    scopes: list[Scope]
    """They are in the order of their starts."""
    end: int = 0
    innermost: Scope | None = None
    overhead: int = 0
    """What the timer took to open it."""
    idle: int = 0
    logging: int = 0
    """These two are the program's and the timer's parts of the time since the frame before."""
    counts_untimed: bool = True
    """Whether launches since the frame before are missing from the run, and are not just its setting up."""
    is_between_frames: bool = False
    """It is an aside in a run that has had frames."""
    values: Record | None = None
    opener: Any = None
    """The Python frame of its `with` block, and that block's line."""

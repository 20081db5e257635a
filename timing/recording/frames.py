"""A frame and its scopes, as the host marks them. What the device did in them is joined to them afterwards."""

from dataclasses import dataclass
from typing import Any

from timing.log.records import Record


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """One named interval of host time."""

    name: str
    phase: str
    parent: "Scope | None"
    depth: int
    start: int
    end: int = 0
    owner: "Scope | None" = None
    """The innermost submit scope around this one, or itself. The owner gets the work that is launched here."""
    overhead: int = 0
    """The timer's time to open and close the scope, which lies outside the scope's own time."""
    nbytes: int | None = None
    waiting: bool = False
    """Whether this is a communicate scope that waits for a slower rank."""
    site: int = 0
    """For a wait or a readback, where the program asked for it."""
    stream: Any = None
    """For a submit scope, the stream to time even where no launch on it can be seen."""


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    kind: str
    """The type of the frame's record: `frame`, `aside` or `stretch`."""
    index: int
    warmup: bool
    thread: int
    start: int
    scopes: list[Scope]
    """The scopes in order of their starts."""
    end: int = 0
    innermost: Scope | None = None
    overhead: int = 0
    """The timer's time to open the frame."""
    idle: int = 0
    logging: int = 0
    """`idle` is the program's part of the time since the frame before, and `logging` is the timer's part."""
    counts_untimed: bool = True
    """Whether launches since the frame before are missing from the run, and are not just its setting up."""
    is_between_frames: bool = False
    """Whether this is an aside in a run that has had frames."""
    values: Record | None = None
    opener: Any = None
    """The Python frame of its `with` block, and that block's line."""

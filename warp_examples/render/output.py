"""What the frame loop hands each frame to."""

import timing
from warp_examples.core.simulation import Simulation
from warp_examples.files.resuming import Mark


class Output:
    """Made before the simulation, so that it can claim its files in time. All of its methods are optional."""

    every = 1
    """It is given one frame in this many."""
    finished = False
    """Set once the user has closed it, which ends the run."""

    def wants(self, frame: int) -> bool:
        return frame % self.every == 0

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        """The solver exists now, and every output has been claimed, so earlier files may be changed."""

    def write(self, frame: int) -> None:
        """Called inside the frame's render scope, with the device idle."""

    def mark(self) -> Mark | None:
        """Of the last thing that it wrote, if a resumed run is to go on in the same file."""
        return None

    def is_pausing(self) -> bool:
        """Called between frames, again and again for as long as it returns True."""
        return False

    def close(self) -> None:
        """Called however the run ends."""

"""The base class of everything to which the frame loop hands frames."""

import timing
from warp_examples.core.simulation import Simulation
from warp_examples.files.resuming import Mark


class Output:
    """An output is made before the solver, so that it can claim its files in time. All methods are optional."""

    every = 1
    """The output is given one frame in this many."""
    finished = False
    """Whether the user has closed the output, which ends the run."""

    def wants(self, frame: int) -> bool:
        return frame % self.every == 0

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        """Prepare to write. The solver exists and every output is claimed by now, so earlier files may be changed."""

    def write(self, frame: int) -> None:
        """Write one frame. This runs inside the frame's render scope, with the device idle."""

    def mark(self) -> Mark | None:
        """Return the mark of the last thing written, if a resumed run is to continue in the same file."""
        return None

    def is_pausing(self) -> bool:
        """Whether the output pauses the run. The loop keeps asking between frames until the answer is False."""
        return False

    def close(self) -> None:
        """Finish the output. This runs however the run ends."""

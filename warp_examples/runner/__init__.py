"""The one command line and the one frame loop that every example shares."""

from warp_examples.core.simulation import Simulation
from warp_examples.runner.example import Example
from warp_examples.runner.main import run

__all__ = ["Example", "Simulation", "run"]

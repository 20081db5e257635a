"""The frame loop."""

from argparse import Namespace

import timing
from warp_examples.core.simulation import Simulation
from warp_examples.runner.signals import StopRequest


def run_frames(
    recorder: timing.Recorder, solver: Simulation, frames: range, options: Namespace, stop: StopRequest
) -> None:
    for _ in frames:
        if stop.made:
            return
        with recorder.frame():
            with recorder.submit("step"):
                solver.step()
            if options.readback == "summary":
                with recorder.submit("measure"):
                    solver.measure()
                totals = recorder.readback(solver.totals, name="summary", reuse=True)
                solver.check()
                recorder.note(**solver.interpret(totals))
            elif options.readback == "positions":
                with recorder.submit("gather"):
                    positions = solver.positions
                recorder.readback(positions, name="positions", reuse=True)

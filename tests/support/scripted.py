"""A solver with no physics, whose count, walls and wear follow a script."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import warp as wp

from warp_examples.core.scenery import Scenery, Surface, SurfaceState
from warp_examples.runner import Example, Simulation, run

RADIUS = 0.04
FACES = np.array([[0, 1, 2], [0, 2, 3]])
PLATE = np.array([[1.2, 0, 0.1], [1.8, 0, 0.1], [1.8, 0, 0.7], [1.2, 0, 0.7]])
"""It stands beside the particles, which fill the unit cube."""


@dataclass(frozen=True)
class Script:
    counts: tuple = (0, 0, 3, 1500, 0, 40)
    """After each number of frames. The last one lasts."""
    names: tuple = ("sand", "grès")
    gone_at: int = 4
    """From this frame on, the plate is absent."""
    wear: float = 0.0
    """What the plate's second face loses in a frame [m]."""
    frame: int = 0
    count_changes: bool = True

    @property
    def count(self):
        return self.counts[min(self.frame, len(self.counts) - 1)]


def rows_at(frame, count):
    ids = np.arange(count) + 10 * frame
    position = np.outer(ids, [0.8191725, 0.6710436, 0.5497005]) % 1
    return {
        "position": position,
        "velocity": position[:, ::-1] * 2,
        "id": ids,
        "material": ids % 2,
        "radius": RADIUS * (1 + ids % 3 / 4),
        "frozen": ids % 5 == 0,
    }


class Scripted(Simulation):
    dt, steps_per_frame, count_changes = 0.01, 10, True
    fields: ClassVar = {"speed": "m/s", "material": ""}

    def __init__(self, scene, device, reserve=0):
        self.scene, self.device, self.frame = scene, wp.get_device(device), scene.frame
        self.totals = wp.zeros(1, wp.float64, device=device)

    @property
    def count(self):
        return replace(self.scene, frame=self.frame).count

    @staticmethod
    def footprint(scene, count):
        return count

    @staticmethod
    def compile(scene, device):
        pass

    def launch_frame(self):
        self.totals.zero_()

    def launch_totals(self):
        self.totals.zero_()

    def interpret(self, totals):
        return {"particles": self.count}

    def snapshot(self, read=wp.array.numpy):
        read(self.totals)
        return rows_at(self.frame, self.count)

    def _fill(self, target, values):
        assert len(target) >= self.count > 0
        wp.copy(target, wp.array(values, target.dtype, device="cpu"), count=self.count)

    def launch_positions(self, positions):
        self._fill(positions, self.snapshot()["position"])

    def launch_points(self, points, values, field, in_order):
        rows = self.snapshot()
        self._fill(points, np.column_stack([rows["position"], rows["radius"]]))
        self._fill(values, rows["material"] if field == "material" else np.linalg.norm(rows["velocity"], axis=1))

    def _states(self):
        transform = np.eye(4)
        transform[1, 3] = self.time
        wear = np.array([0.0, self.scene.wear * self.frame])
        return [SurfaceState(transform, self.frame < self.scene.gone_at, wear)]

    def scenery(self):
        return Scenery(
            floor=0.0,
            surfaces=[Surface("plate", PLATE, FACES, wall=1)],
            read_states=self._states,
            categories={"material": list(self.scene.names)},
            bounds=np.array([[0.0, 0, 0], [1, 1, 1]]),
            floor_wall=0,
        )


def scripted(script=None, **fields):
    script = script or Script()
    usual = {"restore": lambda state: replace(script, frame=int(state["frame"])), "frames": 5}
    return Example("scripted", "Follows a script.", Scripted, {"script": lambda count, seed: script}, **usual | fields)


def play(*flags, example=None):
    """The exit status of a run on the CPU, or on the device that the flags name."""
    try:
        return run(example or scripted(), ["--device", "cpu", *map(str, flags)])
    except SystemExit as stop:
        return stop.code

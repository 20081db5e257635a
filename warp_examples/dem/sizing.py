"""How much room a scene's lists and springs need."""

import math
from dataclasses import dataclass, replace

import warp as wp

from warp_examples.core.memory import require_memory, usable_memory
from warp_examples.dem import history
from warp_examples.dem.materials import Cohesive
from warp_examples.dem.scene import Scene
from warp_examples.neighbors.layout import Layout

ONE_WAVE = 80_000
"""So few particles all run at once on a large GPU. Latency then rules, and a sort is dear beside a step."""


@dataclass(frozen=True)
class Sizing:
    layout: Layout
    spring_rows: int

    def leaner(self) -> "Sizing":
        return replace(self, layout=self.layout.leaner())

    def footprint(self, count: int) -> int:
        return self.layout.footprint(count) + history.footprint(count, self.spring_rows)


def roomy_sizing(scene: Scene) -> Sizing:
    """Room for the largest sphere to be packed in among the smallest."""
    ratio = float(scene.particles.radius.max() / scene.particles.radius.min())
    listed = 0.8 * ((ratio + 1.6) ** 3 - ratio**3) + 10
    slots = 4 * math.ceil(listed / 4)
    if isinstance(scene.contact, Cohesive):
        return Sizing(Layout(slots, thickest_skin=0.8, sort_cost=12.0), 0)
    return Sizing(Layout(slots, spin=True, sort_cost=30.0), math.ceil(3.2 * (1 + ratio) ** 2) + 2)


def choose_sizing(scene: Scene, device: wp.Device, reserve: int, lean: bool | None) -> Sizing:
    """The roomy layout if it fits with `reserve` a particle to spare, or else the lean one."""
    sizing = roomy_sizing(scene)
    if device.is_cuda and scene.count <= ONE_WAVE and not sizing.spring_rows:
        sizing = Sizing(Layout(sizing.layout.slots + 4, thickest_skin=1.0, sort_cost=40.0), 0)
    if lean is None:
        lean = sizing.footprint(scene.count) + reserve * scene.count > usable_memory(device)
    if lean:
        sizing = sizing.leaner()
    require_memory(scene.count, lambda count: sizing.footprint(count) + reserve * count, device)
    return sizing

"""Owns what a run with heat or a user's values keeps on the device, beside the particles."""

import numpy as np
import warp as wp

from warp_examples.dem.data import accumulators
from warp_examples.dem.data.accumulators import power_of_two
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.flows import HEAT, FlowData
from warp_examples.dem.data.force_sums import MOST_UNITS
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.domain.ranks import Ranks

_WIDEST_DIFFERENCE = 2.0**14  # [K]; a contact as wide as the largest sphere may conduct across this
_LEAST_CONDUCTIVITY = 1.0  # [W/(m K)]; a user's exchange has this range, however poorly the particles conduct
_SCALES_IN_A_STEP = 2.0**8  # A contact may move this many times a value's scale in one step.


def _heat_units(scene: ResolvedScene) -> float:
    """Return the units of a particle's sum in one watt."""
    if scene.heat_table is None:
        return 1.0
    conductivity = max(own.conductivity or 0.0 for own in scene.heat_table.by_material)
    conductivity = max(conductivity, _LEAST_CONDUCTIVITY if scene.exchanges else 0.0)
    return power_of_two(MOST_UNITS / (4 * conductivity * scene.largest_radius * _WIDEST_DIFFERENCE))


class FlowTotals:
    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint, device: wp.Device, ranks: Ranks) -> None:
        self._scene, self._device, self._ranks = scene, device, ranks
        # The saved totals are in the saved units, even if a program has since changed a conductivity.
        self._per_watt = checkpoint.array("heat_units", np.array(_heat_units(scene)), is_optional=True)
        scales = [*scene.values.values(), 1.0, 1.0, 1.0][:3]
        per_value = (power_of_two(MOST_UNITS * scene.dt / (_SCALES_IN_A_STEP * scale)) for scale in scales)
        data = self.on_device = FlowData()
        data.units = wp.vec4(float(self._per_watt), *per_value)
        own = scene.heat_table.by_material if scene.heat_table else []
        data.inverse_specific_heats = wp.array(
            [1 / (heat.specific_heat or np.inf) for heat in own], float, device=device
        )
        data.wall_heat = accumulators.make_accumulator(len(scene.walls), 2**12, device, fewest=32)
        totals = checkpoint.array("wall_heat", np.zeros((len(scene.walls), 2), np.int64), is_optional=True)
        accumulators.upload_totals(data.wall_heat, accumulators.own_part(totals, ranks))

    @staticmethod
    def footprint(scene: ResolvedScene, capacity: int) -> int:
        return 2 * 16 * capacity if scene.meshes and scene.device_law.exchange else 0

    def for_capacity(self, capacity: int) -> FlowData:
        self.on_device.halves = wp.empty((capacity if self._scene.meshes else 0, 2), wp.vec4, device=self._device)
        return self.on_device

    def launch_merge(self) -> None:
        accumulators.launch_merge(self.on_device.wall_heat)

    def launch_summary(self, summary: wp.array) -> None:
        """Write the heat that each wall has given to the particles since the start [J]."""
        self.launch_merge()
        pooled = accumulators.pooled_copy(self.on_device.wall_heat, self._ranks)
        accumulators.launch_read(pooled, float(self.on_device.units[HEAT]) / self._scene.dt, summary)

    def saved(self) -> dict[str, np.ndarray]:
        if self._scene.heat_table is None:
            return {}
        totals = accumulators.download_totals(self.on_device.wall_heat, self._ranks)
        return {"heat_units": self._per_watt, "wall_heat": totals}

"""The bond settings that kernels read, and the counts of intact and broken bonds."""

import warnings
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.dem.data import accumulators
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.laws.bond_mechanics import BondMaterial
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.step.bonded_pairs import BROKEN, COUNTS, INTACT, BondSettings
from warp_examples.domain.ranks import Ranks


class BondCounts:
    summary_length = COUNTS

    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint, device: wp.Device, ranks: Ranks) -> None:
        assert scene.bonds is not None
        self._ranks, bonds, material = ranks, scene.bonds, BondMaterial()
        material.youngs_modulus, material.shear_modulus = bonds.youngs_modulus, bonds.shear_modulus
        material.tensile_weakness, material.shear_weakness = 1 / bonds.tensile_strength, 1 / bonds.shear_strength
        material.radius_ratio, material.damping = bonds.radius_ratio, bonds.damping
        material.is_parallel = bonds.model == "parallel"
        settings = self.on_device = BondSettings()
        settings.material, settings.gap = material, bonds.gap
        settings.counts = accumulators.make_accumulator(COUNTS, 256 * COUNTS, device)
        # A program may have added bonds to a saved scene, so the state may lack the bond arrays.
        due = max(step_at(bonds.start, scene.dt), checkpoint.steps)
        made_at = int(checkpoint.array("bond_step", np.array(due, np.int64), is_optional=True))
        settings.step = self._step = made_at if made_at < checkpoint.steps else due  # Bonds are made only once.
        totals = np.zeros((COUNTS, 2), np.int64)
        is_optional = "bond_step" not in checkpoint.arrays
        totals[BROKEN, 0] = checkpoint.array("bond_break_count", totals[BROKEN, 0], is_optional)
        accumulators.upload_totals(settings.counts, accumulators.own_part(totals, ranks))
        self._made_at, self._may_warn = self._step * scene.dt, True

    def launch_clear_present(self) -> None:
        self.on_device.counts[INTACT : INTACT + 1].zero_()

    def launch_summary(self, summary: wp.array) -> None:
        """Write `summary_length` numbers to `summary`. A measuring pass must come first."""
        accumulators.launch_merge(self.on_device.counts)
        accumulators.launch_read(accumulators.pooled_copy(self.on_device.counts, self._ranks), 1.0, summary)

    def named(self, summary: Sequence[float], time: float) -> dict[str, int]:
        if self._may_warn and time >= self._made_at:
            self._may_warn = False
            if not any(summary):
                warnings.warn("there are no bonds: no two spheres were within their gap at their start", stacklevel=5)
        return {"bonds": int(summary[INTACT]), "broken_bonds": int(summary[BROKEN])}

    def saved(self) -> dict[str, np.ndarray]:
        broken = accumulators.download_totals(self.on_device.counts, self._ranks)[BROKEN, 0]
        return {"bond_step": np.array(self._step, np.int64), "bond_break_count": np.array(broken)}

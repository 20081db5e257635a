"""Every kind of particle that a run can hold. Ranges, resolutions and the default step follow from these."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class Kinds:
    """Each array has a row for each kind."""

    radius: np.ndarray
    mass: np.ndarray
    """The mass [kg]. A clump's sphere has the mass that it would have if it were loose."""
    material: np.ndarray
    weight: np.ndarray
    """Roughly how many particles of the kind there will be. This affects only the speed of a run."""

    @staticmethod
    def joined(parts: Sequence["Kinds"]) -> "Kinds":
        if len(parts) == 1:
            return parts[0]
        return Kinds(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Kinds)))

    def chosen(self, rows: np.ndarray | Sequence[int]) -> "Kinds":
        return Kinds(self.radius[rows], self.mass[rows], self.material[rows], self.weight[rows])

    @property
    def materials(self) -> list[int]:
        """The numbers of the materials in use."""
        return [int(number) for number in np.flatnonzero(np.bincount(self.material))]

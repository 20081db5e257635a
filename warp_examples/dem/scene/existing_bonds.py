"""Bonds that particles bring with them from an earlier run."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ExistingBonds:
    """A scene that starts from these makes no others, so a crack stays open."""

    contacts: Mapping[str, np.ndarray]
    """The arrays `contact_particle`, `contact_key` and `contact_bond*`, as `contacts/saved.py` describes them."""
    broken_each: np.ndarray
    """For each sphere, how many of its bonds have broken."""
    broken: int
    """How many have broken in all."""

    def as_saved(self) -> dict[str, np.ndarray]:
        """The arrays of a state in which these bonds were made before the first step."""
        counts = {"bond_step": np.array(-1, np.int64), "bond_break_count": np.array(self.broken, np.int64)}
        return {**self.contacts, **counts, "broken_bonds": self.broken_each.astype(np.uint8)}

    @staticmethod
    def in_state(state: Mapping[str, np.ndarray], steps: int) -> "ExistingBonds | None":
        """Those of a state that has taken this many steps. The result is None if it has not made any by then."""
        if "bond_step" not in state or state["bond_step"] >= steps:
            return None
        is_bond = (state["contact_key"] >= 0) & state["contact_bond"].any(axis=1)
        names = ("contact_particle", "contact_key", "contact_bond", "contact_bond_shear", "contact_bond_turn")
        contacts = {name: state[name][is_bond] for name in names}
        return ExistingBonds(contacts, state["broken_bonds"], int(state["bond_break_count"]))

"""Every contact of the present instant."""

from collections.abc import Mapping

import numpy as np
import warp as wp

from warp_examples.dem.data.observations import NO_BOND, ContactRecord
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.laws.law import DeviceLaw

_FIRST_GUESS = 4  # contacts for each particle; with more, the measuring pass is repeated


def read_records(engine: Engine) -> np.ndarray:
    """Return a `ContactRecord` for each contact, in no order."""
    records, found = record_contacts(engine)
    return np.array(records.numpy()[:found])


def record_contacts(engine: Engine) -> tuple[wp.array, int]:
    """Make a measuring pass. Return a device array that begins with the contacts' records, and their number."""
    model, observations = engine.model, engine.model.observations
    observations.contact_count = wp.zeros(1, wp.int32)
    capacity = _FIRST_GUESS * engine.particles.count + 1
    try:
        while True:
            observations.contacts = wp.empty(capacity, ContactRecord)
            observations.contact_count.zero_()
            model.observations = observations  # A Warp struct holds a copy of each struct inside it.
            engine.launch_observe()
            found = int(observations.contact_count.numpy()[0])
            if found <= capacity:
                return observations.contacts, found
            capacity = found
    finally:
        observations.contacts = observations.contact_count = None
        model.observations = observations


def describe_contacts(records: np.ndarray, snapshot: Mapping[str, np.ndarray], law: DeviceLaw) -> dict[str, np.ndarray]:
    """Return the result of `Solver.contacts`, sorted by the first particle, the second, the wall and the normal."""
    records = records[np.lexsort((*records["normal"].T, records["wall"], records["second"], records["first"]))]
    first, second, is_pair = records["first"], records["second"], records["wall"] < 0
    normal, overlap = records["normal"].astype(float), records["overlap"].astype(float)
    radius = snapshot["radius"][first]
    if not law.spins:  # such a law measures a wall's overlap from the centre
        overlap[~is_pair] += radius[~is_pair]
    arm = radius - np.where(is_pair, overlap / 2, overlap)
    contacts = {
        "ids": np.column_stack([snapshot["id"][first], np.where(is_pair, snapshot["id"][second], -1)]),
        "rows": np.column_stack([first, second]),
        "wall": records["wall"].copy(),
        "point": snapshot["position"][first] - arm[:, None] * normal,
        "normal": normal,
        "overlap": overlap,
        "force": records["force"].astype(float),
    }
    if law.bonded:
        contacts["bonded"] = records["bond_load"] != NO_BOND
        contacts["bond_load"] = records["bond_load"].clip(min=0).astype(float)
    return contacts

"""The least memory traffic that a step needs, beside the bandwidth that a card has.

Each figure counts what any step with our records must read or write once. It leaves out rebuilds, pairs that are listed
but apart, pairs that are listed twice, and walls.
"""

import functools

import warp as wp

from benchmarks.harness import seconds
from warp_examples import dem, sph
from warp_examples.dem.data.rigid_bodies import Body
from warp_examples.dem.laws.bonds import BOND_SPRINGS
from warp_examples.particles.records import RECORD_BYTES

_INDEX_BYTES, _SPRING_BYTES = 4, 12


@functools.cache
def _copy_bandwidth(alias: str) -> float:
    """Bytes read plus bytes written, a second, in a copy that is far larger than any cache."""
    source, target = (wp.zeros(2**28, wp.int32, device=alias) for _ in range(2))
    best = min(seconds(lambda: wp.copy(target, source), 20, source.device) for _ in range(3))
    return float(20 * 2 * source.capacity / best)


def least_bytes(solver: dem.Solver | sph.Solver) -> float:
    """For each particle-step. A particle's records are read and written, and its anchor is read."""
    if isinstance(solver, sph.Solver):
        # Each of two passes reads both records, the anchor and the list, and writes one record.
        return float(2 * (4 * RECORD_BYTES + _INDEX_BYTES * solver.summary()["neighbors_per_particle"]))
    scene = solver.scene.resolved()
    records = 3 if scene.contact.spins else 2
    springs = len(BOND_SPRINGS if scene.bonds else scene.device_law.springs)
    pairs = solver.summary()["contacts_per_particle"] / 2
    bodies = len(solver.clumps()["velocity"]) / solver.count if scene.has_clumps else 0
    of_particle = (2 * records + 1) * RECORD_BYTES + 2 * wp.types.type_size_in_bytes(Body) * bodies
    return float(of_particle + pairs * (_INDEX_BYTES + 2 * _SPRING_BYTES * springs))


def in_words(solver: dem.Solver | sph.Solver, particle_steps: float) -> str:
    """Describe the traffic of a solver that takes this many particle-steps a second."""
    each, bandwidth = least_bytes(solver), _copy_bandwidth(solver.device.alias)
    share = each * particle_steps / bandwidth
    return f"a step must move {each * solver.count / 1e6:.3g} MB, {share:.0%} of {bandwidth / 1e12:.2f} TB/s"

"""The DEM solver on several ranks, as programs use it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import warp as wp

from timing.clocks.devices import select_device
from timing.support.claims import Claims
from warp_examples.core.capacity import capacity_for
from warp_examples.core.simulation import Reader
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.engine import plans
from warp_examples.dem.engine.memory import MemoryBudget, footprint, roomy_layout, rows_on_a_rank
from warp_examples.dem.io.saving import index_arrays, particle_arrays
from warp_examples.dem.measurable import collective
from warp_examples.dem.mpi import clump_bounds, history_routing, own_particles, particle_routing, start, work_samples
from warp_examples.dem.mpi.engine import RankEngine
from warp_examples.dem.mpi.view import WholeView
from warp_examples.dem.results import colours, speeds
from warp_examples.dem.results import summary as summary_kernels
from warp_examples.dem.results.contacts import describe_contacts, read_records
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.solver import Solver
from warp_examples.domain import border, halo, host_loop, links, nccl_loop, rank_loop
from warp_examples.domain.interrupts import HeldInterrupt
from warp_examples.domain.launcher import ranks_of
from warp_examples.errors import InputError
from warp_examples.files.archives import HostArrays
from warp_examples.files.parts import as_whole, merged, rows_of
from warp_examples.files.states import write_parts, write_state

if TYPE_CHECKING:
    import timing

IN_PARTS_FROM = 1_000_000
"""A state of this many particles is saved in parts. A smaller one is the very file that one process would write."""


def _refuse_one_rank_scenes(scene: ResolvedScene) -> None:
    if scene.cell_motion:
        raise InputError("a scene with a deforming cell runs on one rank only; start it without mpiexec, or with -n 1")


class MpiSolver(Solver):
    """A `Solver` that splits its scene between the ranks of an mpi4py communicator.

        solver = dem.MpiSolver(dem.bed(10_000_000), MPI.COMM_WORLD)
        solver.run(seconds=0.5)
        print(solver.summary()["kinetic_energy"])

    Every rank makes the same calls, and gets the results of the whole scene, with the bits that one process gets.
    Only `positions` is the rank's own. With one rank, or with None, this makes a plain `Solver`.

    Args:
        device: By default, the ranks of a machine take its GPUs in turn.
        threads: The most CPU threads for each rank. With several ranks the default is one.
        recorder: Records the time that ranks take to `communicate`. It must be open whenever the solver is used.
    """

    _engine: RankEngine

    def __new__(cls, scene: Scene, comm: Any, device: Any = None, *, recorder: Any = None, **options: Any) -> Any:
        return Solver(scene, device, **options) if comm is None or comm.size == 1 else super().__new__(cls)

    def __init__(
        self,
        scene: Scene,
        comm: Any,
        device: Any = None,
        *,
        recorder: "timing.Recorder | None" = None,
        threads: int | None = None,
        lean: bool | None = None,
        reserve: int = 0,
    ) -> None:
        self.ranks = self._ranks = ranks_of(comm)
        self._interrupt = HeldInterrupt()
        with self.ranks.together():
            super().__init__(scene, self.ranks.choose_device(device), threads=threads, lean=lean, reserve=reserve)
            self._own_positions = wp.empty(0, wp.vec3, device=self.device)
        self.ranks.recorder = recorder

    def _make_engine(self, budget: MemoryBudget, checkpoint: Checkpoint) -> RankEngine:
        start.require_one_scene(self._resolved, self.scene.gravity, self.ranks)
        _refuse_one_rank_scenes(self._resolved)
        return RankEngine(budget, checkpoint)

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        """Return the least device memory of a rank that owns `count` particles [bytes]."""
        resolved, rows = scene.resolved(), rows_on_a_rank(count)
        _refuse_one_rank_scenes(resolved)
        return footprint(resolved, rows, roomy_layout(resolved, rows, select_device(None), on_ranks=True).leaner())

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        modules = [halo, links, work_samples, particle_routing, history_routing, start, own_particles]
        modules += [host_loop, rank_loop]
        modules += [border, nccl_loop] if device.is_cuda else []
        modules += [speeds] if scene.until else []
        modules += [clump_bounds] if scene.resolved().has_clumps else []
        plans.compile_kernels(scene.resolved(), device, [summary_kernels, *modules], on_ranks=True)

    # Advancing the run

    @collective
    def step(self) -> None:
        with self._interrupt.holding():
            super().step()

    @collective
    def run(self, seconds: float | None = None) -> None:
        with self._interrupt.holding():
            super().run(seconds)

    def _submit_until(self, steps: int) -> None:
        if self._engine.ranks.any(self._interrupt.has_come, "frame", purpose=f"to step {steps}"):
            raise KeyboardInterrupt
        super()._submit_until(steps)

    def _launch_until(self, steps: int) -> None:
        self._engine.loop.graphed = self.graphed
        self._engine.advance(steps)

    def capture(self) -> None:
        """Do nothing, since the engine captures each graph when it first needs it."""

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"exchange": self._engine.loop.exchange}

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of live particles on all ranks."""
        return self._engine.whole_count

    @property
    def arrays(self) -> NoReturn:
        raise InputError("arrays needs all particles on one device; on several ranks, read a snapshot() or positions")

    # This rank's own particles

    @property
    def positions(self) -> wp.array:
        """The positions of this rank's own particles [m], in the order of a snapshot. No other rank takes part."""
        return own_particles.own_positions(self._engine, self.position_buffer)

    @property
    def position_buffer(self) -> wp.array:
        """The array that `positions` fills. It has rows to spare, and is replaced now and then."""
        length = capacity_for(self._engine.own_count, len(self._own_positions))
        if length != len(self._own_positions):
            self._own_positions = wp.zeros(length, wp.vec3, device=self.device)
        return self._own_positions

    def rank_values(self) -> dict[str, int]:
        """Return this rank's counts of particles and ghosts, for the log."""
        engine = self._engine
        return {"rank_particles": engine.own_count, "ghosts": engine.particles.count - engine.own_count}

    def _serials_and_ghosts(self, read: Reader) -> tuple[np.ndarray, np.ndarray]:
        particles, attributes = self._engine.particles, self._engine.attributes
        return particles.read_live(attributes.serials, read), attributes.download_ghost_marks(read)

    def _own_part(self, read: Reader, to_resume: bool) -> HostArrays:
        """Return this rank's rows of a snapshot, or with `to_resume`, of a state."""
        part = super().snapshot(read)
        serials, is_ghost = self._serials_and_ghosts(read)
        if to_resume:
            part |= particle_arrays(self._engine, read)
        if "body_kind" in part:
            part["body_serial"] = serials[self._engine.bodies.download(read).first_rows]
        if "contact_key" in part:
            key = part["contact_key"].astype(np.int64)
            key[key >= 0] = serials[key[key >= 0]]
            part |= {"contact_particle": serials[part["contact_particle"]], "contact_key": key}
        return rows_of(part | {"serial": serials}, ~is_ghost)

    # The whole scene. With `everywhere=False` only rank 0 gets it.

    def _gathered(self, part: HostArrays, everywhere: bool) -> HostArrays:
        parts = self.ranks.allgather(part) if everywhere else self.ranks.gather(part)
        return merged(parts) if parts else {}

    @collective
    def measure(self) -> wp.array:
        self.launch_totals()
        return self.totals

    summary = collective(Solver.summary)
    findings = collective(Solver.findings)

    @collective
    def snapshot(self, read: Reader = wp.array.numpy, everywhere: bool = True) -> HostArrays:
        rows = self._gathered(self._own_part(read, to_resume=False), everywhere)
        return rows and as_whole(rows)

    @collective
    def contacts(self, everywhere: bool = True) -> HostArrays:
        part = self._own_part(wp.array.numpy, to_resume=False)
        serials, is_ghost = self._serials_and_ghosts(wp.array.numpy)
        # The owner of a pair's first particle reports it. If that particle is frozen, only the other's owner lists it.
        records, is_frozen = read_records(self._engine), self._engine.attributes.download(wp.array.numpy)["frozen"]
        records = records[~is_ghost[records["first"]] | is_frozen[records["first"]]]
        ends = serials[np.column_stack([records["first"], records["second"]])]
        whole = self._gathered(part | {"contact_record": records, "contact_ends": ends}, everywhere)
        if not whole:
            return {}
        records, rows = whole["contact_record"], np.searchsorted(whole["serial"], whole["contact_ends"])
        records["first"], records["second"] = rows[:, 0], np.where(records["wall"] < 0, rows[:, 1], -1)
        return describe_contacts(records, whole, self._engine.law)

    @collective
    def _grouping(self) -> Grouping:
        own = super()._grouping()
        serials, is_ghost = self._serials_and_ghosts(wp.array.numpy)
        part = own.saved() | {"serial": serials, "body_serial": serials[own.first_rows]}
        whole = self._gathered(rows_of(part, ~is_ghost), everywhere=True)
        return Grouping.of(own.shapes, {name.removeprefix("body_"): values for name, values in whole.items()})

    def whole_view(self, read: Reader) -> WholeView:
        return WholeView(self, read)

    @collective
    def gather_points(self, field: str, read: Reader) -> HostArrays:
        """Gather on rank 0 the `points` and `values` that `launch_points` would write."""
        particles = self._engine.particles
        points, values = wp.empty(particles.count + 1, wp.vec4), wp.empty(particles.count + 1, float)
        colours.launch_points(self._engine, points, values, field, in_order=True)
        part = {"points": particles.read_live(points, read), "values": particles.read_live(values, read)}
        serials, is_ghost = self._serials_and_ghosts(read)
        return self._gathered(rows_of(part | {"serial": serials}, ~is_ghost), everywhere=False)

    @collective
    def state(self, read: Reader = wp.array.numpy) -> HostArrays:
        rows = as_whole(self._gathered(self._own_part(read, to_resume=True), everywhere=True))
        return rows | {"frame": np.array(self.frame)} | self._run_arrays()

    def _present_bounds(self, part: HostArrays) -> np.ndarray:
        """Return what `ResolvedScene.bounds` would be for one process that resumed from here."""
        boxes = [source.region.bounds for source in self._resolved.sources]
        if len(part["serial"]):
            boxes.append(np.array([part["position"].min(axis=0), part["position"].max(axis=0)]))
        corners = np.concatenate([box for theirs in self.ranks.allgather(boxes, "save") for box in theirs])
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @collective
    def _claim_state(self, path: Path, claims: Claims) -> None:
        if self.ranks.rank == 0:
            super()._claim_state(path, claims)

    @collective
    def write_state(self, path: Path, labels: Mapping[str, Any], read: Reader = wp.array.numpy) -> None:
        part = self._own_part(read, to_resume=True)
        common = {**labels, "frame": np.array(self.frame), **self._run_arrays()}
        if self.count >= IN_PARTS_FROM:
            whole = index_arrays(self._resolved, self._present_bounds(part))
            write_parts(path, common | whole, part, self.ranks)
        elif whole := self._gathered(part, everywhere=False):
            write_state(path, common | as_whole(whole))

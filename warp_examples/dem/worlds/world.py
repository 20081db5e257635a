"""One of several worlds: a solver that says where its frames must stop for the host."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import warp as wp

from timing.support.units import size
from warp_examples.core.memory import TooLargeError, usable_memory
from warp_examples.core.threads.cores import thread_limit
from warp_examples.dem.data.checkpoint import Checkpoint, checkpoint_of
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.engine.memory import MemoryBudget, footprint, roomy_layout
from warp_examples.dem.insertion.progress import Progress
from warp_examples.dem.meshes.mesh_bodies import triangle_bytes, triangles_digest
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.solver import Solver
from warp_examples.errors import InputError, SimulationError
from warp_examples.stepping.clock import NEVER

HOST_WORK = (
    "while the host has work between frames, as it has for until, an outlet, sources without an end, and changes or "
    "readings of reports that are still to come"
)
_MOST_RESERVED = 1_000_000  # rows for particles that are still to come; a world that fills a GPU may as well grow
_OVERHEAD = 300_000  # of a world's small arrays and its rows of the tables [bytes]
_WITH_A_MARK = 1.6  # times a solver's memory


class WorldError(InputError):
    """Some worlds could not start. `causes` says why, by their numbers."""

    def __init__(self, causes: dict[int, str], count: int) -> None:
        first = min(causes)
        super().__init__(f"world {first}: {causes[first]}" if count > 1 else causes[first])
        self.causes = causes


def shared_parts(scene: ResolvedScene) -> dict[str, object]:
    """Return what the scenes of `Worlds` must have in common."""
    return {"law": scene.contact.name, "walls": list(scene.wall_names)}


def _rows_for(scene: Scene, resolved: ResolvedScene) -> int:
    """Return the rows that a world will need. Growing costs each world a rebuild, and all of them a new graph."""
    if not resolved.sources:
        return resolved.count
    dense = sum(
        bin_.count for bin_ in resolved.size_bins if resolved.sources[bin_.source].is_dense and not resolved.earlier
    )
    progress, start = Progress(resolved, checkpoint := checkpoint_of(scene)), checkpoint.steps
    added = progress.most_added(start, NEVER)
    if added > _MOST_RESERVED and resolved.frames and not resolved.sinks:
        added = progress.most_added(start, resolved.frames * resolved.steps_per_frame)
    return resolved.count + dense + (added if added <= _MOST_RESERVED else 0)


def _own_bytes(scene: ResolvedScene, rows: int, total_rows: int, device: wp.Device) -> int:
    """Return a world's memory without its triangles, which others may share."""
    solver = footprint(scene, rows, roomy_layout(scene, total_rows, device)) - triangle_bytes(scene)
    return math.ceil(_WITH_A_MARK * solver) + _OVERHEAD


@dataclass(frozen=True)
class Plan:
    """How some worlds will use a device."""

    device: wp.Device
    threads: int
    """The most CPU threads for them all."""
    rows: list[int]
    bytes_needed: list[int]
    """By world. Triangles that are stored once count for the first world that has them."""

    @staticmethod
    def of(scenes: Sequence[Scene], device: wp.Device, threads: int | None) -> "Plan":
        distinct = {id(scene): scene for scene in scenes}  # A scene that is given many times is sized once.
        resolved = {key: scene.resolved() for key, scene in distinct.items()}
        with warnings.catch_warnings(action="ignore"):  # Each world gives its own warnings.
            rows_of = {key: max(1, _rows_for(distinct[key], own)) for key, own in resolved.items()}
        rows = [rows_of[id(scene)] for scene in scenes]
        total = sum(rows)
        bytes_of = {key: _own_bytes(own, rows_of[key], total, device) for key, own in resolved.items()}
        digest_of = {key: triangles_digest(own) for key, own in resolved.items()}
        bytes_needed, counted = [], set[bytes]()
        for key in map(id, scenes):
            bytes_needed.append(bytes_of[key] + (0 if digest_of[key] in counted else triangle_bytes(resolved[key])))
            counted.add(digest_of[key])
        return Plan(device, thread_limit(threads, device, 1), rows, bytes_needed)

    @property
    def merges(self) -> bool:
        """Whether the worlds share their launches. If they are fewer than a CPU's threads, each uses all in turn."""
        return len(self.rows) >= max(2, self.threads)


class World(Solver):
    def __init__(self, scene: Scene, plan: Plan, number: int) -> None:
        self._plan, self._number = plan, number
        self._episode = object()
        """A token for this world's history. While a mark has the same token, the host's past work holds for it too."""
        self._owed_after_reset: wp.array | None = None
        """This world's row of `Board.seconds_owed`."""
        super().__init__(scene, plan.device, threads=1 if plan.merges else plan.threads)
        self.graphed = not plan.merges  # A summary would otherwise capture, and so compile, a frame of its own.

    def _make_engine(self, budget: MemoryBudget, checkpoint: Checkpoint) -> Engine:
        plan = self._plan
        if plan.merges:
            budget = replace(budget, worlds=len(plan.rows), total_rows=sum(plan.rows))
        return super()._make_engine(replace(budget, least_capacity=plan.rows[self._number]), checkpoint)

    def run(self, seconds: float | None = None) -> None:
        self._take_owed_time()
        super().run(seconds)

    def _run_arrays(self) -> dict[str, np.ndarray]:
        self._take_owed_time()
        return super()._run_arrays()

    def _take_owed_time(self) -> None:
        owed = self._owed_after_reset
        if owed is not None and not self.device.is_capturing and not math.isnan(seconds := float(owed.numpy()[0])):
            self._time_remainder = seconds
            owed.fill_(math.nan)

    @property
    def _has_stops(self) -> bool:
        """Whether the host has work to do between some of the frames that are to come."""
        engine = self._engine
        if self._events.steps_due_before(NEVER) or self._reports.needs_more_stops or self._settling:
            return True
        if engine.insertion is None or not self._resolved.sources:
            return False
        return engine.recount() + engine.insertion.most_added(NEVER) > engine.particles.capacity

    def _next_stop(self, steps: int, end: int) -> int:
        """Return the step up to which the device can go on after `_arrive`, and make room for what sources add."""
        stops = [end, *self._events.steps_due_before(end), *self._reports.steps_due_before(end)]
        intervals = [self.steps_per_frame] * self._reports.follows_peaks
        intervals += [self._settling.interval] if self._settling else []
        stop = min(stops + [(steps // interval + 1) * interval for interval in intervals])
        self._engine.reserve_rows_until(stop)
        return stop

    def _arrive(self, steps: int) -> None:
        """Do what is due at the step that the world has stopped at."""
        self._take_due_events()
        self._reports.take_due(self, steps)
        if self._settling:
            self._settling.catch_up()


def make_worlds(scenes: Sequence[Scene], plan: Plan) -> list[World]:
    if (needed := sum(plan.bytes_needed)) > (free := usable_memory(plan.device)) and len(scenes) > 1:
        raise TooLargeError(
            f"{len(scenes):,} worlds need {size(needed)} on {plan.device}, and {size(free)} is free. "
            f"About {len(scenes) * free // needed:,} fit at once."
        )
    if plan.device.is_cuda:  # This is quicker than compiling each module at its first launch.
        Solver.compile(scenes[0], plan.device)
    worlds, causes = [], {}
    for number, scene in enumerate(scenes):
        try:
            worlds.append(World(scene, plan, number))
        except TooLargeError:
            raise
        except (InputError, SimulationError) as error:
            causes[number] = str(error)
    if causes:
        raise WorldError(causes, len(scenes))
    return worlds

"""A rank's rebuilds of its contact list. Start at `RankRebuilds.rebuild`.

All ranks have the same capacity and layout, and plan each sort from the same speeds. So all have the same skin, and a
ghost's owner can tell for everyone whether that particle has made the lists stale.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from warp_examples.dem.data.contact_list import ENTRIES
from warp_examples.dem.data.poses import SERVO_STEPS
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.mpi.clump_bounds import ClumpBounds
from warp_examples.dem.mpi.migration import Migration, MigrationCounts
from warp_examples.dem.mpi.work_samples import WorkSampler
from warp_examples.dem.neighbors.layout import Layout
from warp_examples.domain.balance import Balance, samples_each
from warp_examples.domain.bisection import Sample
from warp_examples.domain.border import Border
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.rank_loop import RankLoop
from warp_examples.neighbors.plan import ANCHOR, LOWEST, MINUS_ANCHOR

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks

_ROUNDING = 1.001  # The search for pairs compares distances in float32.
# The slack, in thickest skins. With more there are more ghosts, and fewer of the migrations in which a GPU idles.
_GPU_SLACK, _CPU_SLACK = 1.5, 0.5


class RankRebuilds(Engine):
    """The base of `RankEngine`. Most rebuilds are two graphs, and only some need a migration between those."""

    ranks: "MpiRanks"
    loop: RankLoop
    own_count: int
    """The number of this rank's particles, without its ghosts."""
    whole_count: int
    migrations = 0
    """How many rebuilds have needed a migration."""
    _most_rows: int  # the most rows in use on any rank
    _sorted_at: int  # the step of the last sort
    _border: Border | None  # None if a step is not split

    def _prepare_rebuilds(self, sample: Sample) -> None:
        """Choose the first boxes from this sample of the whole scene."""
        ranks, particles, schedule = self.ranks, self.particles, self.loop.schedule
        self._clumps = ClumpBounds(self.scene, particles, schedule)
        self._largest_radius = float(ranks.greatest(np.array([self._clumps.largest_radius]))[0])
        self._balance = Balance(ranks, particles.space, self._largest_radius, sample, self.device)
        self._sampler = WorkSampler(particles, schedule, samples_each(ranks.size))
        self._migration = Migration(ranks, particles, self.attributes, self.bodies, self.law.springs)
        self._counters = HostCopy(self.contacts.contact_list.counters)
        self._extremes = HostCopy(self.contacts.sorter.extremes)
        self._follow_layout()

    def _follow_layout(self) -> None:
        contacts, skin = self.contacts, self.contacts.sorter.tuning.thickest_skin
        slack = skin * (_GPU_SLACK if self.device.is_cuda else _CPU_SLACK)
        self._balance.set_margin(_ROUNDING * (self._largest_radius + self.scene.reach + skin), slack)
        self._clumps.follow_capacity()
        self._balance.on_device.clump_bounds = self._clumps.by_id
        # Blocks can go in any order only if each lists all its own pairs. Clumps move only once all blocks are done.
        splits = self.layout.both_sides and not self.scene.has_clumps
        self._border = Border(contacts.blocks, contacts.contact_list.block_shift) if splits else None

    def _reallocate(self, capacity: int, layout: Layout) -> None:
        super()._reallocate(capacity, layout)
        self._follow_layout()

    def _reserve_rows(self, rows: int) -> bool:
        """Grow the capacity to at least `rows`, and return whether it had to grow."""
        if rows <= self.particles.capacity:
            return False
        self._reallocate(*self._budget.grown(rows, self.particles.capacity, self.layout))
        return True

    def _wait(self) -> None:
        self.loop.wait_for_device("sort")

    def _choose_servo_speeds(self) -> None:
        if self.steps % SERVO_STEPS == 0:
            self.walls.launch_servos_on_ranks(self.ranks.add_up)

    def rebuild(self, size: tuple[int, Layout] | None = None, must_migrate: bool = True) -> None:
        """Save the contact history, remove and insert, migrate if that is needed, and sort and list."""
        if size:
            self.loop.settle()
            self._launch_save_history()
            self._reallocate(*size)
        self._choose_servo_speeds()
        saves_history, checks_links = not size, not must_migrate
        begin = partial(self._launch_begin, saves_history, checks_links)
        self.loop.replay(("survey", saves_history, checks_links), begin)
        must_migrate = self._remove_and_insert() or must_migrate
        if migrates := self._agree_on_plan(must_migrate):
            self._migrate()
        self.loop.replay(("list", migrates), partial(self._launch_new_list, migrates))
        self._wait()
        if self.contacts.memory.wants_more.raised:
            self.catch_up()
            self.loop.launch_report()
            self._wait()
        if migrates:
            self._link_up()
        if self._border and self._border.follow_count():
            self.loop.outdate_steps()
        self._sorted_at = self.steps
        self._agree_on_skin_and_counts()
        self.check(wait=self.loop.has_reported_fault)
        self._choose_servo_speeds()  # A servo's stage may have begun.

    # Before the sort

    def _launch_save_history(self) -> None:
        self.launch_save_history()
        self._counters.launch_read(self.contacts.contact_list.counters)

    def _launch_begin(self, saves_history: bool, checks_links: bool) -> None:
        self.walls.launch_poses(with_stages=True)
        if saves_history:
            self._launch_save_history()
        self._launch_survey()
        if checks_links:
            self.loop.halo.links.launch_check(self._balance.on_device)

    def _launch_survey(self) -> None:
        self.contacts.launch_find_extremes()
        self._extremes.launch_read(self.contacts.sorter.extremes)
        self._sampler.launch(self.contacts.contact_list)
        self._clumps.launch(self.bodies.on_device)
        self.loop.launch_report()

    def _remove_and_insert(self) -> bool:
        """Return whether particles can have entered or left. If so, they are surveyed again."""
        insertion = self.insertion
        if insertion is None:
            return False
        is_filling, needed = bool(insertion.dense.waiting), self._most_rows + insertion.most_added_to_a_rank(self.steps)
        if has_grown := needed > self.particles.capacity:
            self.loop.settle()
            self._reserve_rows(needed)
        insertion.launch()
        if not (has_grown or is_filling or insertion.has_changed_particles):
            return False
        insertion.recount(self.steps)
        self.particles.count = int(self.particles.on_device.live.numpy()[0])
        self.loop.replay("survey again", self._launch_survey)
        return True

    def _agree_on_plan(self, must_migrate: bool) -> bool:
        """Agree on the boxes and on the extremes that the sort is planned from. Return whether to migrate."""
        self._wait()
        self.check(wait=self.loop.has_reported_fault)  # Raise now, before a migration renumbers the fault's particle.
        is_outdated = must_migrate or self.loop.halo.links.are_outdated
        own = np.array(
            [self._sampler.whole_load(), self.loop.take_stepping_time(), is_outdated, *self._extremes.values]
        )
        surveys = self.ranks.stacked(own, "plan")
        has_new_boxes = self._balance.review(surveys[:, 0], surveys[:, 1], self._sampler.read)

        # The grid is planned for this rank's own box.
        extremes, partition, rank = surveys[:, 3:].max(axis=0), self._balance.partition, self.ranks.rank
        highest, minus_lowest = extremes[ANCHOR : ANCHOR + 3], extremes[MINUS_ANCHOR : MINUS_ANCHOR + 3]
        np.minimum(highest, partition.high[rank] + self._balance.ghost_depth, out=highest)
        np.minimum(minus_lowest, self._balance.ghost_depth - partition.low[rank], out=minus_lowest)
        self._extremes.values[:] = np.maximum(extremes, LOWEST)
        return has_new_boxes or bool(surveys[:, 2].any())

    def _count_migrants(self) -> MigrationCounts:
        """Count the migrants. Start again if the capacity has to grow for them."""
        while True:
            counted = self._migration.count(self._balance.on_device, self.contacts.history, self._wait)
            if not self._reserve_rows(int(counted.new_counts.max())):
                return counted
            self._clumps.launch(self.bodies.on_device)

    def _migrate(self) -> None:
        self.loop.settle()
        counted = self._count_migrants()
        is_resuming = self._migration.saved is not None  # If so, all contact history arrives in messages, this once.
        self._migration.send(counted, self.contacts.history, self._wait)
        history_used = int(self._counters.values[ENTRIES])
        arriving = int(counted.histories[:, self.ranks.rank].sum())
        if self.law.springs and history_used + arriving > self.contacts.memory.entries:
            self.reserve_list(history_used + arriving + (0 if is_resuming else arriving // 2))
        self._migration.receive(counted, self.contacts.history, history_used)
        self.particles.count = int(counted.new_counts[self.ranks.rank])
        self.migrations += 1

    # The sort, and after it

    def _launch_new_list(self, has_migrated: bool) -> None:
        self._extremes.launch_write(self.contacts.sorter.extremes)
        self.contacts.sorter.launch_plan()
        self.loop.launch_sort(self._launch_sort_and_list)
        links = self.loop.halo.links
        if has_migrated:
            self._clumps.launch(self.bodies.on_device)
            links.launch_count(self._balance.on_device)
        else:
            links.launch_follow_sort()
            self._launch_find_border()
        self.loop.launch_report()

    def _launch_find_border(self) -> None:
        if self._border:
            self._border.launch_find(self.loop.halo.links)

    def _link_up(self) -> None:
        if self.loop.halo.links.link_up(self._balance.on_device):
            self.unattended.outdate_graphs()
        self.loop.lay_out_messages()
        self.own_count = self.particles.count - self.loop.halo.links.ghosts
        if self._border:
            self.loop.replay("border", self._launch_find_border)
        self._wait()

    def _agree_on_skin_and_counts(self) -> None:
        """Take the thinnest of the ranks' skins, since a list that overflows thins its own."""
        clock = self.loop.reported_clock
        counts = self.own_count, self.particles.count, self.loop.halo.links.outgoing.sum()
        own = np.array([clock["skin"], clock["skin_limit"], *counts], float)
        skins, skin_limits, own_counts, rows, sent = self.ranks.stacked(own, "plan").T
        if sent.sum() != (rows - own_counts).sum():  # Their messages would hang, or fill the wrong ghosts.
            raise RuntimeError("the ranks disagree on which particles are ghosts")
        if skins.min() < clock["skin"] or skin_limits.min() < clock["skin_limit"]:
            self.loop.set_clock(skin=skins.min(), skin_limit=skin_limits.min())
        self.whole_count, self._most_rows = int(own_counts.sum()), int(rows.max())

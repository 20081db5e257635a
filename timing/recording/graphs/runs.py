"""The runs of captured scopes in a frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from timing.recording.graphs.sites import SiteTable
from timing.sources.calls import Call


class Replay(NamedTuple):
    """A launch, and its runs as arrays. Adding `offset` puts their times on the host's clock."""

    launch: Call
    offset: int
    starts: Any
    ends: Any
    sites: Any


class FrameRuns:
    """The runs of several replays as NumPy columns, on the host's clock."""

    def __init__(self, replays: Sequence[Replay], table: SiteTable) -> None:
        self.launches, offsets, *columns = zip(*replays, strict=True)
        starts, ends, sites = (np.frombuffer(b"".join(column), np.int64) for column in columns)
        self.replay = np.repeat(np.arange(len(replays)), list(map(len, columns[0])))
        self.starts = starts + np.array(offsets)[self.replay]
        self.lengths = ends - starts
        self.labels, self.nbytes = table.look_up(sites)
        self.present = table.labels_among(self.labels)

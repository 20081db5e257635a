"""The choice between NCCL and the host, and the sizes that all ranks must work out alike. None of this needs MPI."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from timing.support.errors import DeviceError
from warp_examples.domain import nccl
from warp_examples.domain.nccl_loop import batches_to_launch, message_lengths
from warp_examples.errors import InputError

CARD = SimpleNamespace(is_cpu=False, uuid="card")


def connect(sharing=1):
    ranks = SimpleNamespace(rank=0, size=2, ranks_on=lambda device: sharing, allgather=lambda item, name: [item])
    ranks.first_problem = ranks.bcast = lambda item: item
    return nccl.connect(ranks, CARD)


@pytest.mark.skipif(sys.platform != "linux", reason="NCCL is only for Linux")
def test_each_obstacle_is_named_and_only_asking_for_nccl_makes_it_an_error(monkeypatch):
    def fail(*arguments):
        raise DeviceError("NCCL failed: no link")

    monkeypatch.setitem(sys.modules, "nccl.bindings", None)
    assert "not installed" in connect() and connect(sharing=2) == "ranks share a card"
    monkeypatch.setattr(nccl, "_bindings", lambda: SimpleNamespace(get_version=lambda: 22809))
    monkeypatch.setattr(nccl, "unique_id", lambda: b"address")
    monkeypatch.setattr(nccl, "Nccl", fail)
    assert connect() == "NCCL failed: no link"
    for asked, words in (("nccl", "is nccl, but NCCL failed"), ("mpi", "must be host or nccl")):
        monkeypatch.setenv(nccl.EXCHANGE, asked)
        with pytest.raises(InputError, match=words):
            connect(sharing=2)
    monkeypatch.setenv(nccl.EXCHANGE, "host")
    assert connect() == "WARP_PARTICLES_EXCHANGE is host"


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=8))
def test_a_message_holds_its_links_wastes_little_and_outlasts_small_changes(counts):
    length = np.zeros(1, np.int64)
    for count in counts:
        length = message_lengths(np.array([count]), length)
        assert count <= length[0] <= 1.35 * count + 210
    fresh = message_lengths(np.array([count]), np.zeros(1, np.int64))
    assert all(message_lengths(np.array([int(factor * count)]), fresh) == fresh for factor in (0.9, 1.09))


@given(st.integers(1, 1000), st.integers(0, 600), st.integers(0, 600))
def test_the_host_launches_a_batch_or_more_and_none_past_the_end(steps_left, age, last_life):
    assert 1 <= batches_to_launch(steps_left, age, last_life) < steps_left / 8 + 1

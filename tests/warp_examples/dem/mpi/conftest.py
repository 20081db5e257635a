import importlib.util

import pytest
import warp as wp
from exchanges import IN_BATCHES
from launching import require_mpi


@pytest.fixture
def mpi(need):
    require_mpi(need)


@pytest.fixture
def in_batches(mpi, device, need, monkeypatch):
    """Ranks take their steps in batches: through NCCL on a GPU, and through a stand-in for it on the CPU."""
    need(wp.get_device(device).is_cpu or importlib.util.find_spec("nccl"), 'needs NCCL: pip install ".[nccl]"')
    monkeypatch.setenv(IN_BATCHES, str(device))

import pytest
from launching import HAS_MPI


@pytest.fixture
def mpi(need):
    need(HAS_MPI, 'needs mpiexec and mpi4py: pip install ".[mpi]"')

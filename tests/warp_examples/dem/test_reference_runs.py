"""A change that is not meant to alter results leaves every bit of the reference runs as it was recorded."""

import json

import pytest
from launching import on_ranks, require_mpi
from reference_runs import RECORDED, SCENES, hash_of, platform_of


@pytest.fixture
def recorded(device):
    by_platform, platform = json.loads(RECORDED.read_text()), platform_of(device)
    if platform not in by_platform:
        pytest.skip(f"no hashes are recorded for {platform}; see tests/support/reference_runs.py")
    return by_platform[platform]


@pytest.mark.parametrize("name", SCENES)
def test_one_process_gives_the_recorded_bits(name, device, recorded):
    if name not in recorded:
        pytest.skip(f"{name} has not been recorded for {platform_of(device)}")
    assert hash_of(name, device) == recorded[name]


@pytest.mark.slow
def test_two_ranks_give_the_recorded_bits(device, recorded, need, tmp_path):
    require_mpi(need)
    names = [name for name in SCENES if name in recorded]
    done = on_ranks(2, "mpi4py", "-m", "reference_runs", device, *names, folder=tmp_path)
    assert json.loads(done.stdout.splitlines()[-1]) == {name: recorded[name] for name in names}

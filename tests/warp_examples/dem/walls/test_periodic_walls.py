import numpy as np
import pytest
from grains import DOWN, GRAIN, RADIUS, WEIGHTLESS, after, grains, stepped
from pytest import approx
from surfaces import as_mesh, fold

from benchmarks.validation.contacts import simulate
from warp_examples import dem
from warp_examples.errors import InputError

ALONG_X = [(-0.05, 0.05), None, None]


def baffle(x, **motion):
    return as_mesh(fold(0, 1)[..., ::-1] + [x, 0, 0], **motion)


@pytest.mark.parametrize("x", [-0.049, 0.051, -0.05, 0.551])
@pytest.mark.parametrize("shape", ["mesh", "cylinder"])
def test_a_wall_beyond_a_periodic_face_is_felt(device, shape, x):
    wall = baffle(x) if shape == "mesh" else dem.Cylinder((x + 0.01, 0, 0), (0, 1, 0), 0.01, inside=False)
    run = simulate(device, grains([0.04, 0, 0], velocity=[0.5, 0, 0]), GRAIN, 6, walls=[wall], periodic=ALONG_X)
    assert run["velocity"][-1, 0] == approx([-0.25, 0, 0], abs=0.003)


def test_a_moving_wall_pushes_a_sphere_around_the_period_many_times(device):
    scene = dem.Scene(
        grains([0.02, 0, 0]), GRAIN, walls=[baffle(0, velocity=(2, 0, 0))], gravity=(-300, 0, 0), periodic=ALONG_X
    )
    solver = after(0.43, scene, device)
    assert solver.time * 2 > 8 * 0.1
    ahead = (solver.snapshot()["position"][0, 0] - 2 * solver.time) % 0.1
    assert ahead == approx(RADIUS, rel=0.02)


def test_a_turning_wall_sweeps_across_a_periodic_face(device):
    def run(offset, periodic):
        paddle = as_mesh(fold(0, 1) + [offset, 0, 0], angular_velocity=(0, -20, 0), center=(offset, 0, 0))
        return simulate(device, grains([offset + 0.02, 0, 0.008]), GRAIN, 4, walls=[paddle], periodic=periodic)

    across, inside = run(0.04, ALONG_X), run(0.0, [None] * 3)
    assert inside["velocity"][-1, 0, 2] > 0.3
    assert across["velocity"] == approx(inside["velocity"], abs=1e-4)


@pytest.mark.parametrize("size", [0.05, 0.0731, 30.0])
def test_a_floor_as_long_as_the_period_or_longer_has_no_seam(device, size):
    sphere, both = grains([0.03, 0.04, RADIUS], velocity=[0.5, 0.4, 0]), [(-0.05, 0.05)] * 2 + [None]
    plane, mesh = (
        simulate(device, sphere, GRAIN, 30, walls=[floor], gravity=DOWN, periodic=both)
        for floor in (dem.Plane((0, 0, 0), (0, 0, 1)), as_mesh(fold(0, 2, size)))
    )
    assert (plane["position"][-1, 0, :2] < 0).all()
    assert mesh["position"] == approx(plane["position"], abs=1e-7)


def test_only_one_period_of_a_longer_mesh_counts(device):
    """The parts of this groove that are outside the box would hang over its bottom."""
    scene = dem.Scene(grains([0, 0, 0.2]), GRAIN, walls=[as_mesh(fold(90, 1, size=0.2))], periodic=ALONG_X)
    assert stepped(scene, device, 200).snapshot()["position"][0] == approx([0, 0, np.sqrt(2) * RADIUS], abs=1e-4)


@pytest.mark.parametrize(
    ("wall", "reason"),
    [
        (dem.Plane((0.04, 0, 0), (-1, 0, 0)), "a plane must lie along it"),
        (dem.Plane((0, 0, -1), (0.01, 0, 1)), "a plane must lie along it"),
        (dem.Plane((0, 0, -1), (0, 0, 1), angular_velocity=(0, 1, 0)), "would turn across it"),
        (dem.Cylinder((0, 0, 0), (1, 1, 0), 0.02), "must lie along it, or square across it"),
        (dem.Cylinder((0, 0, 0), (0, 1, 0), 0.06), "the period must be at least 0.12"),
        (dem.Cylinder((0, 0, 0), (0, 1, 0), 0.02, angular_velocity=(0, 0, 1)), "would turn to a slant"),
        (as_mesh(fold(0, 1, size=1.0), angular_velocity=(0, 0, 1)), "can turn only about that axis"),
    ],
)
def test_a_wall_that_cannot_repeat_is_refused(wall, reason):
    with pytest.raises(InputError, match=f"cannot repeat along the periodic axis x: .*{reason}"):
        dem.Scene(grains([0, 0, 0]), GRAIN, walls=[wall], gravity=WEIGHTLESS, periodic=ALONG_X)


@pytest.mark.filterwarnings("error")
def test_walls_whose_numbers_went_through_float32_still_repeat():
    floor = dem.Plane((0, 0, -1), (float(np.cos(np.float32(np.pi / 2))), 0, 1))
    paddle = as_mesh(fold(0, 1, size=0.05).astype(np.float32), angular_velocity=(0, 1, 0), velocity=(1, 0, 0))
    assert np.ptp(paddle.vertices[:, 0]) > 0.1
    assert len(dem.Scene(grains([0, 0, 1]), GRAIN, walls=[floor, paddle], periodic=ALONG_X).walls) == 2


def test_a_long_mesh_that_slides_along_the_axis_says_that_it_is_cut():
    with pytest.warns(UserWarning, match="'belt' is longer than the period in x"):
        belt = as_mesh(fold(0, 1, size=1.0), name="belt", velocity=(1, 0, 0))
        dem.Scene(grains([0, 0, 1]), GRAIN, walls=[belt], periodic=ALONG_X)

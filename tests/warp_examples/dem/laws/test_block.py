import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.reference import warp_example
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError
from warp_examples.runner import run


def test_one_frame_agrees_with_warps_example_before_and_after_landing(device, tmp_path):
    start, end = tmp_path / "start.npz", tmp_path / "end.npz"
    reference = warp_example((6, 10, 5), device)
    for frame in range(61):
        position, velocity = reference.x.numpy().copy(), reference.v.numpy().copy()
        reference.step()
        if frame in (0, 10, 20, 25, 30, 45, 60):
            np.savez(start, position=position, velocity=velocity)
            assert run(EXAMPLE, f"--input {start} --save {end} --frames 1 --device {device} --quiet".split()) == 0
            error = np.linalg.norm(np.load(end)["position"] - reference.x.numpy(), axis=1)
            assert np.quantile(error, 0.9) < 1e-4, frame
            assert error.max() < 1e-3, frame  # a contact that starts a step apart throws a few further off
    assert position[:, 1].min() < 0.02


@pytest.mark.parametrize("count", [1, 2, 3, 31, 33, 1000, 4097])
@pytest.mark.parametrize("scene", [dem.block, dem.bed])
def test_any_count_gives_exactly_that_many_separate_particles(device, scene, count):
    solver = dem.Solver(scene(count), device)
    position = solver.positions.numpy()
    assert position.shape == (count, 3)
    nearest = KDTree(position).query(position, 2)[0][:, 1]
    # The block's jitter lets neighbours overlap by up to a tenth of a radius.
    assert nearest.min() >= (1.9 if scene is dem.block else 2.19) * solver.scene.particles.radius[0]


def test_the_standard_block_is_32_by_64_by_32():
    low, high = dem.block(65_536).particles.bounds
    assert (low.tolist(), high.tolist()) == ([0, 0.5, 0], pytest.approx([6.41, 13.31, 6.41]))


def final(device, seed=0, graphed=True, **options):
    solver = dem.Solver(dem.block(2000, seed), device, **options)
    solver.graphed = graphed
    for _ in range(30):
        solver.step()
    return solver.state()["position"]


def test_the_same_seed_gives_the_same_bits(device):
    first = final(device)
    assert np.array_equal(first, final(device))
    assert np.array_equal(first, final(device, graphed=False))
    assert not np.array_equal(first, final(device, seed=1))


@pytest.mark.slow
def test_the_lean_layout_computes_the_same_frame(device):
    landed = dem.Solver(dem.block(2000), device)
    for _ in range(40):
        landed.step()
    state, scene = landed.state(), dem.block(2000)
    scene.particles = dem.Spheres(state["position"], 0.1, mass=1 / 64, velocity=state["velocity"])
    roomy, lean = (dem.Solver(scene, device, lean=lean) for lean in (False, True))
    roomy.step()
    lean.step()
    assert np.array_equal(roomy.state()["position"], lean.state()["position"])


def test_a_count_that_cannot_fit_is_refused(device):
    with pytest.raises(InputError, match=r"need .* is free\. The largest count that fits is [\d,]+"):
        dem.Solver(dem.block(2_000_000_000), device)


@pytest.mark.parametrize("friction", [0.01, 1e5])
def test_the_cohesive_law_against_numpy(device, friction):
    random = np.random.default_rng(0)
    position = np.indices((5, 5, 5)).reshape(3, -1).T * 0.2 + random.uniform(-0.01, 0.01, (125, 3))
    velocity = random.normal(size=(125, 3))
    spheres = dem.Spheres(position, 0.1, mass=1 / 64, velocity=velocity)
    solver = dem.Solver(
        dem.Scene(spheres, dem.Cohesive(friction=friction), gravity=(0, 0, 0), dt=1e-4, steps_per_frame=1), device
    )
    solver.step()
    apart, relative = position[:, None] - position, velocity[:, None] - velocity
    distance = np.linalg.norm(apart, axis=2, keepdims=True) + np.eye(125)[..., None]
    n = apart / distance
    approach = (relative * n).sum(axis=2, keepdims=True)
    normal, sliding = 8000 * (0.2 - distance) - 2 * np.minimum(approach, 0), relative - approach * n
    drag = np.minimum(1, friction * np.abs(normal) / np.maximum(np.linalg.norm(sliding, axis=2, keepdims=True), 1e-30))
    force = ((normal * n - drag * sliding) * (distance <= 0.2075)).sum(axis=1)
    assert solver.snapshot()["velocity"] == pytest.approx(velocity + 64e-4 * force, abs=1e-5)

"""The short DEM against theory, and against every pair summed in NumPy."""

import math

import numpy as np
import pytest
from pytest import approx

from warp_examples import basic
from warp_examples.basic import DAMPING, DT, FRICTION, MASS, RADIUS, STIFFNESS
from warp_examples.errors import SimulationError
from warp_examples.runner import run


def after(frames, position, velocity, device):
    solver = basic.Solver(basic.Scene(np.array(position, float), np.array(velocity, float)), device)
    for _ in range(frames):
        solver.step()
    return solver.snapshot(), solver


def test_a_collision_keeps_momentum_and_rebounds_as_theory_says(device):
    rows, _ = after(3, [[0, 0, 9], [2.2 * RADIUS, 0, 9]], [[2, 0, 0], [0, 0, 0]], device)
    left, right = rows["velocity"][:, 0]
    # The contact ends when its force does, not its overlap: Schwager and Pöschel's restitution for light damping.
    decay = DAMPING / MASS
    frequency = math.sqrt(2 * STIFFNESS / MASS - decay**2)
    restitution = math.exp(-decay / frequency * (math.pi - 2 * math.atan(decay / frequency)))
    assert (left + right, (right - left) / 2) == (approx(2, rel=1e-5), approx(restitution, rel=0.05))


def test_a_sphere_slides_as_far_as_coulomb_says(device):
    resting = RADIUS - MASS * 9.81 / STIFFNESS
    rows, solver = after(45, [[0, 0, resting]], [[3, 0, 0]], device)
    assert rows["position"][0] == approx([9 / (2 * FRICTION * 9.81), 0, resting], rel=3e-3)
    assert solver.summary()["kinetic_energy"] < 1e-8


def every_pair(position, velocity):
    def contact(normal, overlap, relative):
        separating = (relative * normal).sum(-1, keepdims=True)
        push = np.where(overlap > 0, np.maximum(STIFFNESS * overlap - DAMPING * separating, 0), 0)
        sliding = relative - separating * normal
        speed = np.linalg.norm(sliding, axis=-1, keepdims=True)
        return push * normal - np.minimum(DAMPING, FRICTION * push / np.maximum(speed, 1e-30)) * sliding

    apart = position[:, None] - position
    distance = np.linalg.norm(apart, axis=-1, keepdims=True) + np.eye(len(position))[..., None]
    pairs = contact(apart / distance, 2 * RADIUS - distance, velocity[:, None] - velocity).sum(axis=1)
    return pairs + contact(np.array([0, 0, 1.0]), RADIUS - position[:, 2:], velocity) + (0, 0, -9.81 * MASS)


@pytest.mark.parametrize("offset", [0.0, -0.2, 50.0])
def test_the_grid_finds_every_contact(device, offset):
    random = np.random.default_rng(3)
    position = 0.88 * basic.block(120).position - (-offset, -offset, 3 * RADIUS)
    position, velocity = position.astype(np.float32).astype(float), random.normal(0, 0.5, (120, 3))
    rows, solver = after(1, position, velocity, device)
    for _ in range(32):
        velocity = velocity + every_pair(position, velocity) * DT / MASS
        position = position + velocity * DT
    assert np.abs(rows["position"] - position).max() < 2e-4
    assert solver.summary()["kinetic_energy"] == approx(0.5 * MASS * (velocity**2).sum(), rel=2e-3)


def test_a_blow_up_is_an_error(device):
    _, solver = after(0, [[0, 0, 1]], [[0, 0, 2 * RADIUS / DT]], device)
    with pytest.raises(SimulationError, match="DT is too long"):
        solver.summary()


def test_the_shared_flags(device, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for flags in (
        "--particles 77 --frames 24 --save whole.npz --dump run.dump --output run.pvd",
        "--particles 77 --frames 15 --save half.npz",
        "--resume half.npz --frames 24 --save resumed.npz",
        "--input half.npz --frames 9 --save read.npz",
    ):
        assert run(basic.EXAMPLE, [*flags.split(), "--device", device, "--quiet"]) == 0
    for name in ("resumed", "read"):
        assert np.array_equal(np.load(f"{name}.npz")["position"], np.load("whole.npz")["position"])
    (tmp_path / "fine.csv").write_text("x,y,z,radius\n0,0,1,0.001\n")
    assert run(basic.EXAMPLE, ["--input", "fine.csv"]) == 2
    assert "radius of 0.05" in capsys.readouterr().err


def test_an_assignment_that_the_graph_would_not_follow_is_refused():
    solver = basic.Solver(basic.block(8), "cpu")
    for name in ("dt", "steps_per_frame", "velocity"):
        with pytest.raises(AttributeError, match=f"solver.{name} cannot be set"):
            setattr(solver, name, getattr(solver, name))

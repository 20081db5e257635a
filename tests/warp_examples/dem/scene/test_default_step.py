"""Under the default step, free flight is exact and an impact gives its restitution or stops the run."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, after, grains
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

from warp_examples import dem
from warp_examples.core.rounding import dithered_add, rounding_offset
from warp_examples.errors import SimulationError

UP = np.array([0.0, 0.0, 1.0])
FLOOR = dem.Plane((0, 0, 0), UP)


def spread(low, high):
    """Evenly over the powers of ten."""
    return st.floats(np.log(low), np.log(high)).map(np.exp)


MODULI, RADII, SPEEDS = spread(1e5, 2e11), spread(1e-5, 1.0), spread(0.01, 50.0)


@wp.kernel
def add_often(values: wp.array[wp.vec3], change: wp.vec3, times: int):
    value = values[wp.tid()]
    for step in range(times):
        value = dithered_add(value, change, rounding_offset(wp.int64(step)))
    values[wp.tid()] = value


def test_changes_under_the_last_bit_add_up_even_across_a_power_of_two(device):
    starts = np.repeat(np.float32([1, -1, 0.99999, 1.00001, -1.00001, 1.7])[:, None], 3, axis=1)
    values = wp.array(starts, dtype=wp.vec3, device=device)
    wp.launch(add_often, len(starts), [values, wp.vec3(1e-9, -1e-9, 0.0), 1_000_000], device=device)
    assert values.numpy() - starts.astype(float) == approx(np.tile([1e-3, -1e-3, 0], (6, 1)), rel=1e-3, abs=0)


@settings(max_examples=10)
@given(modulus=MODULI, radius=RADII, speed=SPEEDS)
@example(modulus=6e10, radius=5e-4, speed=10.0)
@example(modulus=6e10, radius=1e-4, speed=2.5)
@example(modulus=2e11, radius=1e-5, speed=50.0)
@example(modulus=1e5, radius=1e-5, speed=50.0)
def test_free_flight_is_exact(device, modulus, radius, speed):
    """The velocity's change is right to 0.1%, or to the few last bits of a float32."""
    start = np.float32([[0.6 * speed, 0, -0.8 * speed], [0, -speed, 0]])
    spheres = dem.Spheres([[0, 0, 0], [0, -4 * radius, 0]], radius, density=2500, velocity=start)
    solver = dem.Solver(dem.Scene(spheres, dem.Hertz(modulus, 0.25, 0.9, 0.3), steps_per_frame=10_000), device)
    solver.run(seconds=min(20_000 * solver.dt, 1.0))
    rows, time = solver.snapshot(), solver.time
    fallen = -9.81 * time * np.array([UP, UP])
    assert rows["velocity"] - start.astype(float) == approx(
        fallen, rel=1e-3, abs=3 * float(np.spacing(np.float32(speed)))
    )
    assert rows["position"] - spheres.position == approx((start + fallen / 2) * time, rel=1e-3, abs=1e-6 * radius)


@pytest.mark.parametrize("kind", ["hooke", "cohesive", "clump", "bonded"])
def test_gravity_acts_in_full_under_every_law(device, kind):
    """A step changes the velocity by a hundredth of its last bit."""
    particles, law, keys = grains([0, 0, 0], velocity=-10 * UP), GRAIN, {}
    if kind == "hooke":
        law = dem.Hooke(2e3, 6e2, 300.0, 100.0, 0.4)
    elif kind == "cohesive":
        law = dem.Cohesive()
    elif kind == "clump":
        shape = dem.Clump("pair", [[0, 0, 0, RADIUS], [RADIUS, 0, 0, RADIUS]])
        particles = [dem.Clumps(shape, [[0, 0, 0]], density=2500, velocity=-10 * UP)]
    else:
        keys["bonds"] = dem.Bonds(youngs_modulus=1e8, shear_modulus=4e7, tensile_strength=1e6, shear_strength=1e6)
    solver = after(3e-5, dem.Scene(particles, law, dt=1e-9, steps_per_frame=10_000, **keys), device)
    assert (-10 - solver.snapshot()["velocity"][0, 2]) / solver.time == approx(9.81, rel=0.01)


@wp.struct
class Spring:
    stiffness: float = 0.0  # [N/m]
    drag: float = 0.0  # [N s/m]
    turning: float = 0.0  # [N s/m]; as a magnetic field does
    torque: float = 0.0  # [N m]
    spin_drag: float = 0.0  # [N m s]
    push: float = 0.0  # on whatever is under z = 0 [N]


@wp.func
def spring(law: Spring, particle: dem.Particle) -> tuple[wp.vec3, wp.vec3]:
    up = wp.vec3(0.0, 0.0, 1.0)
    force = -law.stiffness * particle.position - law.drag * particle.velocity
    force += law.turning * wp.cross(particle.velocity, up) + wp.where(particle.position.z < 0.0, law.push, 0.0) * up
    return force, law.torque * up - law.spin_drag * particle.spin


def driven(device, steps, dt=1e-5, gravity=WEIGHTLESS, motion=None, **values):
    ball = grains([0, 0, 0], **motion or {"velocity": (1, 0, 0), "spin": (0, 0, 100)})
    scene = dem.Scene(ball, GRAIN, forces=[dem.body_force(spring, **values)], gravity=gravity, dt=dt)
    return after(steps * dt, scene, device).snapshot()


def test_a_small_torque_acts_in_full_on_a_fast_spin(device):
    inertia = 0.4 * MASS * RADIUS**2
    assert driven(device, 20_000, torque=0.05 * inertia)["spin"][0, 2] == approx(100.01, abs=3e-5)


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ({"drag": 2.02 * MASS / 1e-5}, "motion"),
        ({"drag": 0.3 * MASS / 1e-5}, "motion"),
        ({"turning": 0.02 * MASS / 1e-5}, "motion"),
        ({"spin_drag": 2.02 * 0.4 * MASS * RADIUS**2 / 1e-5}, "motion"),
        ({"stiffness": 4.1 * MASS / 1e-10}, "position"),
    ],
    ids=str,
)
def test_a_force_too_stiff_for_the_step_stops_the_run_and_its_advice_works(device, values, word):
    with pytest.raises(SimulationError, match=f"spring .* too quickly with its {word}") as raised:
        driven(device, 3, **values)
    driven(device, 300, dt=float(str(raised.value).rstrip(".").split()[-1]), **values)


def test_forces_that_the_step_can_follow_are_right(device):
    relaxation = 1e-5 / 0.09
    assert driven(device, 11, drag=MASS / relaxation)["velocity"][0, 0] == approx(np.exp(-0.99), abs=0.02)
    sinking = driven(device, 500, gravity=-9.81 * UP, drag=MASS / relaxation)
    assert sinking["velocity"][0, 2] == approx(-9.81 * relaxation, rel=1e-4)
    assert driven(device, 22, stiffness=0.28**2 * MASS / 1e-10)["velocity"][0, 0] == approx(np.cos(6.16), abs=0.01)


def test_a_magnetic_field_adds_no_energy_in_a_hundred_turns(device):
    velocity = driven(device, 70_000, turning=0.009 * MASS / 1e-5)["velocity"][0]
    assert np.linalg.norm(velocity) == approx(1, rel=1e-3)
    assert velocity[:2] == approx([np.cos(630), -np.sin(630)], abs=0.02)


def test_a_force_that_jumps_is_not_stiff(device):
    rows = driven(device, 400, motion={"velocity": -UP}, push=1000 * MASS)
    assert rows["velocity"][0, 2] == approx(1, rel=0.02)


def rebounds(device, law, radius, speed, against):
    """Each of several like impacts begins at another moment of a step. Return their rebounds, over their speed."""
    places = np.arange(12)[:, None] * [4 * radius, 0, 0] + radius * UP
    keys = {"gravity": WEIGHTLESS, "steps_per_frame": 50}

    def scene_with(gaps):
        position, velocity = places + gaps[:, None] * UP, np.tile(-speed * UP, (12, 1))
        if against == "sphere":
            position, velocity = np.r_[position, places - 2 * radius * UP], np.r_[velocity, -velocity] / 2
        walls = [] if against == "sphere" else [replace(FLOOR, rigid=against == "rigid wall")]
        return dem.Scene(dem.Spheres(position, radius, density=2500, velocity=velocity), law, walls=walls, **keys)

    solver = dem.Solver(scene_with(speed * scene_with(np.zeros(12)).dt * (np.arange(12) + 0.5) / 12), device)
    solver.step()
    while len(solver.contacts()["overlap"]):
        solver.step()
    return solver.snapshot()["velocity"][:12, 2] / speed * (2 if against == "sphere" else 1)


@settings(max_examples=40)
@given(
    modulus=MODULI,
    radius=RADII,
    speed=SPEEDS,
    restitution=spread(0.05, 1.0),
    against=st.sampled_from(["sphere", "wall", "rigid wall"]),
)
@example(modulus=1e7, radius=0.005, speed=1.0, restitution=0.1, against="wall")
@example(modulus=1e7, radius=0.005, speed=12.0, restitution=0.5, against="sphere")
@example(modulus=1e7, radius=0.005, speed=22.0, restitution=0.05, against="rigid wall")
@example(modulus=2e11, radius=1e-5, speed=50.0, restitution=0.05, against="sphere")
@example(modulus=1e5, radius=1.0, speed=50.0, restitution=1.0, against="sphere")
def test_an_impact_gives_its_restitution_or_stops_the_run(device, modulus, radius, speed, restitution, against):
    try:
        measured = rebounds(device, dem.Hertz(modulus, 0.3, restitution, 0.3), radius, speed, against)
    except SimulationError as error:
        assert "max_overlap" in str(error)
        assert (7.2 * 2500 * speed**2 / modulus) ** 0.4 > 0.5  # Hertz's overlap with a wall, the deepest of the three
    else:
        assert measured == approx(np.full(12, restitution), rel=0.03)


@pytest.mark.parametrize("against", ["sphere", "wall"])
@pytest.mark.parametrize("restitution", [0.05, 0.3, 0.5, 0.9])
def test_a_linear_law_gives_the_restitution_of_its_damping(device, restitution, against):
    ratio = -np.log(restitution) / np.hypot(np.pi, np.log(restitution))
    gamma = 2 * ratio * np.sqrt(2e4 / (MASS if against == "wall" else MASS / 2))
    measured = rebounds(device, dem.Hooke(2e4, 5e3, gamma, 0.0, 0.3), RADIUS, 1.0, against)
    assert measured == approx(np.full(12, restitution), rel=0.03)


@pytest.mark.slow
def test_adhesion_sticks_below_its_speed_and_rebounds_above_it(device):
    """By JKR's theory, two such spheres stick below 6.061 mm/s at 0.05 J/m², and that goes as its 5/6 power."""
    places = np.arange(12)[:, None] * [0.01, 0, 0]
    law = dem.Hertz(1e7, 0.3, 1.0, 0.0, surface_energy=5.0)
    sticking_speed = 6.061e-3 * 100 ** (5 / 6)
    for share, contacts in ((0.97, 12), (1.03, 0)):
        gaps = np.linspace(1e-7, 2.5e-6, 12)[:, None] * UP
        velocity = np.repeat([-share * sticking_speed * UP, 0 * UP], 12, axis=0)
        pairs = dem.Spheres(np.r_[places + 0.002 * UP + gaps, places], 0.001, density=2500, velocity=velocity)
        assert len(after(0.003, dem.Scene(pairs, law, gravity=WEIGHTLESS), device).contacts()["wall"]) == contacts


@wp.struct
class Plastic:
    deepest: float


@wp.func
def plastic(contact: dem.Contact, history: Plastic) -> tuple[dem.Response, Plastic]:
    """It unloads along a line that is a hundred times as steep, which gives a restitution of 0.1."""
    deepest = wp.max(history.deepest, contact.overlap)
    response = dem.Response()
    response.normal = wp.max(1.0e4 * deepest - 1.0e6 * (deepest - contact.overlap), 0.0)
    return response, Plastic(deepest)


@pytest.mark.slow
def test_the_default_step_allows_for_a_law_that_unloads_steeply(device):
    assert rebounds(device, dem.contact_law(plastic), RADIUS, 1.0, "wall") == approx(np.full(12, 0.1), rel=0.03)


@pytest.mark.parametrize(("restitution", "share"), [(0.5, 0.3), (0.3, 0.22), (0.1, 0.16)])
def test_a_step_at_which_a_damped_pack_chatters_is_warned_of(restitution, share):
    """The shares are of the Rayleigh time, and are stable without damping."""
    dt = 10 * share * dem.Scene(grains([0, 0, 0]), replace(GRAIN, restitution=1.0)).dt
    with pytest.warns(UserWarning, match="unstable"):
        dem.Scene(grains([0, 0, 0]), replace(GRAIN, restitution=restitution), dt=dt)
    with warnings.catch_warnings(action="error"):
        dem.Scene(grains([0, 0, 0]), replace(GRAIN, restitution=1.0), dt=dt)
        dem.Scene(grains([0, 0, 0]), replace(GRAIN, restitution=restitution), dt=0.1 * dt / share)

"""A sink takes whatever crosses it."""

import numpy as np
import pytest
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, after, differing, grains, layout_with
from hypothesis import given, settings
from hypothesis import strategies as st

from warp_examples import dem
from warp_examples.dem.io.reading import restore_scene
from warp_examples.errors import InputError

ALL = [-1, 1]
ALONG_X = [(0, 0.1), None, None]


def flown(device, particles, *sinks, steps=200, dt=1e-5, **keys):
    scene = dem.Scene(particles, GRAIN, sinks=sinks, dt=dt, **{"gravity": WEIGHTLESS} | keys)
    return after(steps * dt, scene, device)


def taken(solver):
    return [round(mass / MASS) for mass in solver.summary()["sink_mass"].values()]


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), thickness=st.sampled_from([1e-12, 1e-5, 0.02]), far=st.sampled_from([0, 3000]))
def test_a_sink_takes_just_those_whose_paths_meet_it(device, seed, thickness, far):
    random = np.random.default_rng(seed)
    start = np.indices((7, 7, 1)).reshape(3, -1).T * 0.012 + random.uniform(0, 0.001, (49, 3)) + (far, 0, 0.03)
    velocity = np.append(random.uniform(-5, 5, 2), -random.uniform(30, 50))
    box = np.array([[far + 0.02, far + 0.06], [0.01, 0.05], [0, thickness]])
    times = np.sort((box - start[..., None]) / velocity[:, None], axis=2)
    misses = times[..., 0].max(axis=1) > times[..., 1].min(axis=1)
    spheres = grains([*start, (-far, 9, 9)], velocity=velocity)
    solver = flown(device, spheres, dem.Sink(box=box.tolist()))
    assert (solver.snapshot()["id"] - 1).tolist() == [*np.flatnonzero(misses), 49]
    assert taken(solver) == [(~misses).sum()] != [0]


def test_nothing_falls_through_a_thin_sink(device):
    fill = dem.Source(box=[[0, 0.3], [0, 0.3], [0.5, 0.62]], count=100, diameters=[0.02], density=2500)
    solver = dem.Solver(dem.Scene(None, GRAIN, sources=[fill], sinks=[dem.Sink(box=[ALL, ALL, [0, 0.02]])]), device)
    solver.run(seconds=0.5)
    assert solver.count == 0


def test_the_sink_that_is_met_first_takes_a_particle_and_the_first_listed_wins_a_tie(device):
    below, level, above = dem.Sink(below=0), *(dem.Sink(box=[ALL, ALL, [top - 1e-7, top]]) for top in (0, 1e-6))
    ball = grains([0, 0, 0.01234], velocity=(0, 0, -20))
    assert taken(flown(device, ball, below, level, above)) == [0, 0, 1]
    assert taken(flown(device, ball, below, level)) == taken(flown(device, ball, level, below)) == [1, 0]


@pytest.mark.parametrize(("depth", "left"), [(1e-5, 0), (1e-3, 1)])
@pytest.mark.parametrize("key", ["below", "box", "outside"])
def test_a_particle_that_dips_into_a_sink_and_bounces_out_is_taken(device, key, depth, left):
    top = RADIUS - depth
    sink = dem.Sink(**{key: {"below": top, "box": [ALL, ALL, [-1, top]], "outside": [ALL, ALL, [top, 1]]}[key]})
    ball = grains([0, 0, RADIUS], velocity=(0, 0, -1))
    solver = flown(device, ball, sink, steps=99, dt=2e-5, walls=[dem.Plane((0, 0, 0), (0, 0, 1))])
    assert solver.snapshot()["position"][0, 2] > RADIUS
    solver = dem.Solver(restore_scene(solver.state()), device)
    solver.run(seconds=2e-5)
    assert solver.count == left


@pytest.mark.parametrize(
    ("key", "ends", "left"),
    [
        ("box", [0.08, 0.12], [2]),
        ("box", [-0.52, -0.48], [2]),
        ("box", [0.07, 1], [1, 2]),
        ("box", [0.06, 0.16], []),
        ("outside", [0.08, 0.12], [1, 3]),
        ("outside", ALL, [1, 2, 3]),
    ],
)
def test_a_box_repeats_along_a_periodic_axis(device, key, ends, left):
    row = grains([[x, 0, 0] for x in (0.01, 0.05, 0.09)])
    assert flown(device, row, dem.Sink(**{key: [ends, ALL, ALL]}), periodic=ALONG_X).snapshot()["id"].tolist() == left


@pytest.mark.parametrize("speed", [-37, 37])
@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({"box": [[0, 1e-9], ALL, ALL]}, 0),
        ({"outside": [[1e-9, 0.0999999], ALL, ALL]}, 0),
        ({"below": 1e-7}, 0),
        ({"outside": [[0, 0.1], ALL, ALL]}, 1),
        ({"below": -1e-7}, 1),
    ],
)
def test_a_thin_sink_on_a_periodic_face_is_met_from_both_sides(device, speed, keys, left):
    ball = grains([0.05, 0, 0], velocity=(speed, 0, 0))
    assert flown(device, ball, dem.Sink(**keys), periodic=ALONG_X, gravity=(-1, 0, 0)).count == left


def test_a_spinning_clump_goes_by_the_path_of_its_centre(device):
    rod = dem.Clump("rod", [[x, 0, 0, 0.004] for x in (-0.005, 0, 0.005)])
    rods = dem.Clumps(rod, [[0, 0, 0.01], [0.001, 0.03, 0.01]], density=2500, velocity=(0, 0, -13), spin=(0, 900, 0))
    solver = flown(device, [rods], dem.Sink(box=[[-1e-6, 1e-6], ALL, [0, 1e-9]]))
    assert solver.snapshot()["id"].tolist() == [4, 5, 6]


def shower(**keys):
    """A starved feed falls through a thin sink that covers half of the floor, and the rest bounces on a mesh."""
    sizes = {"diameters": [0.005, 0.01], "mass_fractions": [0.5, 0.5], "density": 2500}
    feed = dem.Source(box=[[0, 0.05], [0, 0.05], [0.01, 0.04]], mass_rate=12.0, velocity=(0, 0, -2), **sizes)
    sinks = [dem.Sink(box=[[0.04, 0.06], ALL, [0.008, 0.00801]]), dem.Sink(outside=[ALL, [0, 0.05], ALL])]
    floor = dem.Mesh([[0, -1, 0], [0.05, -1, 0], [0.05, 1, 0], [0, 1, 0]], [[0, 1, 2], [0, 2, 3]])
    periodic = [(0, 0.05), None, None]
    return dem.Scene(None, GRAIN, sources=[feed], sinks=sinks, walls=[floor], periodic=periodic, dt=1e-5, **keys)


@pytest.mark.filterwarnings("ignore:the source .* cannot keep up")
def test_neither_the_frame_nor_the_skin_nor_a_resume_changes_a_bit(device):
    def outcome(steps_per_frame, *stretches):
        solver = dem.Solver(shower(steps_per_frame=steps_per_frame), device)
        for steps in stretches:
            solver.run(seconds=steps * 1e-5)
            solver = dem.Solver(restore_scene(solver.state()), device)
        flows = [solver.summary()[key] for key in ("source_mass", "source_shortfall", "sink_mass")]
        state = solver.state() | {"flows": np.array(repr(flows))}
        return {name: state[name] for name in state if "frame" not in name and name != "scene" and "wall" not in name}

    usual = outcome(100, 2090)
    assert len(usual["sink_claims"]) and usual["sink_totals"][:2].any(axis=1).all()
    assert differing(outcome(700, 2090), usual) == []
    with layout_with(thickest_skin=0.1):
        assert differing(outcome(33, 1199, 1, 890), usual) == []


def test_a_claim_of_a_sink_that_is_not_there_is_refused(device):
    state = flown(device, grains([0, 0, 0]), dem.Sink(below=1), steps=1).state()
    assert state["sink_claims"].tolist() == [[1, 1]]
    with pytest.raises(InputError, match="damaged: sink_claims"):
        dem.Solver(restore_scene(state | {"sink_claims": np.array([[1, 2]])}), device)

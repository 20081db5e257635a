"""A jointed arm in Newton digs into DEM grains, lifts a load, and weighs it with its own motors.

python scenes/digger.py                  # prints the load, as the joints and as the grains give it
python scenes/digger.py --viewer gl      # in Newton's window
"""

import argparse

import newton
import numpy as np
import warp as wp
from newton.solvers import SolverFeatherstone
from newton.solvers.experimental.coupled import SolverCoupledProxy as Coupled

from warp_examples import dem
from warp_examples.dem.newton import SolverDEM

DT, SUBSTEPS = 1e-3, 20  # Newton's step [s], and the steps in a frame
SHOULDER, LINK = (-0.3, 0.0, 0.32), 0.27  # [m]
PIT = (0.2, 0.1, 0.1)  # half its length, half its width, and its depth [m]
# The bucket's path: time [s], its hinge's x and z [m], and how far its floor points below the level [rad].
PATH = np.array([(0, -0.14, 0.31, 0.9), (0.5, -0.13, 0.18, 0.8), (1.2, -0.02, 0.125, 0.1), (1.6, 0.01, 0.135, -0.6)])
PATH = np.vstack([PATH, (2.1, 0, 0.28, -0.6), (3.0, 0, 0.28, -0.6)])


def joint_angles(time: float) -> np.ndarray:
    """Return the angles about y that put the bucket on its path, with the elbow up."""
    x, z, pitch = (np.interp(time, PATH[:, 0], PATH[:, column]) for column in (1, 2, 3))
    ahead, below = x - SHOULDER[0], SHOULDER[2] - z
    bend = np.arccos(np.hypot(ahead, below) / (2 * LINK))
    return np.diff([0, np.arctan2(below, ahead) - bend, np.arctan2(below, ahead) + bend, pitch])


def add_plate(builder: newton.ModelBuilder, body: int, middle: tuple, half: tuple, **keys: object) -> None:
    place, material = wp.transform(middle, wp.quat_identity()), builder.ShapeConfig(density=2700.0, mu=0.4)
    builder.add_shape_box(body, xform=place, hx=half[0], hy=half[1], hz=half[2], cfg=material, **keys)


def build(radius: float) -> newton.Model:
    builder, (length, width, depth) = newton.ModelBuilder(), PIT
    links = [builder.add_link(label=name) for name in ("boom", "stick", "bucket")]
    for link in links[:2]:
        add_plate(builder, link, (LINK / 2, 0, 0), (LINK / 2, 0.012, 0.012), color=(0.95, 0.7, 0.1))
    plates = [((0.05, 0, -0.07), (0.05, 0.05, 0.003)), ((0, 0, -0.035), (0.003, 0.05, 0.035))]
    for middle, half in plates + [((0.045, y, -0.04), (0.045, 0.003, 0.03)) for y in (-0.05, 0.05)]:
        add_plate(builder, links[2], middle, half, color=(0.25, 0.28, 0.32))
    builder.default_joint_cfg.armature = 0.01  # the inertia of each motor [kg m²]
    hinges = [wp.transform(point, wp.quat_identity()) for point in (SHOULDER, (LINK, 0, 0), (LINK, 0, 0))]
    pairs = zip([-1, *links[:2]], links, hinges, strict=True)
    joints = [builder.add_joint_revolute(*pair, parent_xform=hinge, axis=newton.Axis.Y) for *pair, hinge in pairs]
    builder.add_articulation(joints)
    builder.joint_q[:] = joint_angles(0.0).tolist()

    builder.add_ground_plane()
    add_plate(builder, -1, (SHOULDER[0], 0, SHOULDER[2] / 2), (0.02, 0.02, SHOULDER[2] / 2), color=(0.25, 0.28, 0.32))
    for side in (-1, 1):
        add_plate(
            builder, -1, (side * (length + 0.01), 0, depth / 2), (0.01, width + 0.02, depth / 2), color=(0.6, 0.6, 0.6)
        )
        add_plate(builder, -1, (0, side * (width + 0.01), depth / 2), (length, 0.01, depth / 2), color=(0.6, 0.6, 0.6))
    counts = (np.array([2 * length, 2 * width, 1.6 * depth]) // (2.1 * radius)).astype(int)
    sites = (np.indices(counts).reshape(3, -1).T + 0.5) * 2.1 * radius - (length, width, 0)
    random = np.random.default_rng(0)
    radii = radius * random.uniform(0.8, 1.0, len(sites))
    sites += random.uniform(-1, 1, sites.shape) * (1.05 * radius - radii[:, None])
    masses = 2600 * 4 / 3 * np.pi * radii**3
    builder.add_particles(sites.tolist(), (0 * sites).tolist(), masses.tolist(), radius=radii.tolist())
    return builder.finalize()


@wp.kernel
def drive(angle: wp.array[float], rate: wp.array[float], target: wp.array[float], torque: wp.array[float]) -> None:
    joint = wp.tid()
    torque[joint] = 300.0 * (target[joint] - angle[joint]) - 6.0 * rate[joint]


def main(radius: float, viewer: newton.viewer.ViewerBase) -> tuple[float, float]:
    """Dig, and return the load that the joints feel and the weight of the grains that were lifted [N]."""
    model = build(radius)
    law = dem.Hertz(1e7, 0.3, 0.5, 0.4, rolling_friction=0.1)
    arm = Coupled.Entry("arm", SolverFeatherstone, bodies=[0, 1, 2], joints=[0, 1, 2])
    grains = Coupled.Entry("grains", lambda view: SolverDEM(view, law), particles=list(range(model.particle_count)))
    bucket = Coupled.Proxy("arm", "grains", bodies=[2], collision_pipeline=lambda _: None)
    solver = Coupled(model, [arm, grains], Coupled.Config([bucket]))
    states, control, target = [model.state(), model.state()], model.control(), wp.zeros(3, float)
    newton.eval_fk(model, model.joint_q, model.joint_qd, states[0])
    viewer.set_model(model)
    viewer.show_particles = True
    viewer.set_camera(wp.vec3(0.36, -0.72, 0.55), -21.0, 122.0)

    with wp.ScopedCapture() as frame:
        for _ in range(SUBSTEPS):
            wp.launch(drive, 3, [states[0].joint_q, states[0].joint_qd, target, control.joint_f])
            solver.step(*states, control, None, DT)
            states.reverse()
    for time in np.arange(0, PATH[-1, 0], DT * SUBSTEPS):
        target.assign(joint_angles(time))
        wp.capture_launch(frame.graph)
        viewer.begin_frame(time)
        viewer.log_state(states[0])
        viewer.end_frame()
    solver.solver("grains").check()

    # The elbow's torque, less the wrist's, holds up the stick and all that hangs from the wrist.
    poses, masses, torques = states[0].body_q.numpy(), model.body_mass.numpy(), control.joint_f.numpy()
    held = (torques[2] - torques[1]) / (poses[2, 0] - poses[1, 0]) - 9.81 * (masses[1] / 2 + masses[2])
    lifted = states[0].particle_q.numpy()[:, 2] > 1.7 * PIT[2]
    return float(held), float(9.81 * model.particle_mass.numpy()[lifted].sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A jointed arm in Newton digs into DEM grains.")
    parser.add_argument("--radius", type=float, help="of the largest grains [m]; 0.004 on a GPU, and 0.009 on a CPU")
    parser.add_argument("--viewer", choices=["gl", "none"], default="none")
    options = parser.parse_args()
    window = newton.viewer.ViewerGL() if options.viewer == "gl" else newton.viewer.ViewerNull()
    loads = main(options.radius or (0.004 if wp.get_device().is_cuda else 0.009), window)
    print("The joints hold {:.3f} N, and the grains in the bucket weigh {:.3f} N.".format(*loads))

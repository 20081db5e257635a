"""The message for each fault that can stop a DEM run, and for each call that the device can refuse."""

from collections.abc import Callable, Sequence

import numpy as np

from warp_examples.dem.cell.motion import MOST_STRETCH
from warp_examples.dem.data import refusals
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.stepping import faults

# Bodies that close by under this many smallest radii in the longest stable step count as pressed together, not thrown.
_SLOW_CLOSING = 0.02
_FASTEST_PRESS = 1.0  # [m/s]; caps the rule above, which ignores walls far softer than the particles
_LONG_MOVE = 0.5  # smallest radii in a step
_LONG_STEP_ADVICE = "The likely cause is that dt = {:g} s is too long for this material: leave dt out"


_REFUSALS = {
    refusals.LIST_FULL: "the contact list filled up, and has now been enlarged. Capture any graph of your own again",
    refusals.OLD_GRAPH: "a graph was replayed that was captured before the solver changed its kernels or its memory. "
    "Capture it again",
    refusals.NOT_FINITE: "the wall {wall} was given a NaN, an infinity or a quaternion of zeros",
    refusals.TURNS_TOO_FAST: "the wall {wall} was told to turn so fast that it could sweep through particles "
    "unnoticed. Give it more time, and check that angular_velocity is in rad/s",
    refusals.JUMPS: "the wall {wall} was told to move by over a particle's radius in a step, so it could jump through "
    "one. Give it more time, or remove it while it moves",
    refusals.NOT_DRIVEN: "the body {wall} was given a pose, and is free to move that way. Push it, or set its velocity",
    refusals.CANNOT_REPEAT: "the wall {wall} was told to turn in a way that cannot repeat along the periodic axes",
}


def describe_refusal(reason: int, wall: int, names: Sequence[str]) -> str:
    return _REFUSALS[reason].format(wall=repr(names[wall]) if names else "")


def _cause_of_overlap(scene: ResolvedScene, closing_speed: float) -> str:
    key, smallest, longest_step = scene.contact.stiffness_key, scene.smallest_radius, scene.time_steps.longest
    if scene.dt > longest_step:
        return _LONG_STEP_ADVICE.format(scene.dt)
    advice = f"raise the {key} of the softer body"
    if any(getattr(law, "surface_energy", 0) for laws in scene.laws_met().values() for law in laws):
        advice += ", or lower the surface_energy that pulls them together"
    if closing_speed < min(_SLOW_CLOSING * smallest / longest_step, _FASTEST_PRESS):
        return f"The likely cause is a load too high for the {key}: lower the load, or {advice}"
    if closing_speed * scene.dt > _LONG_MOVE * smallest:
        advice += ", and shorten dt"
    return f"They close at {closing_speed:.3g} m/s, so the likely cause is a {key} too low for that speed: {advice}"


def _stiff_force(scene: ResolvedScene, fault: np.void) -> str:
    follows_position = fault["kind"] == faults.FORCE_STIFF_IN_POSITION
    safe_step = 0.5 * scene.dt * float(fault["limit"]) / float(fault["measured"])
    names = " or ".join(f"{force.written.name} ({force.written.place})" for force in scene.forces)
    return (
        f"feels a force from {names} that changes too quickly with its {'position' if follows_position else 'motion'} "
        f"for a step of {scene.dt:g} s. Use dt = {safe_step:.2g}"
    )


def _narrow_cell(scene: ResolvedScene, fault: np.void) -> str:
    axis, width = int(fault["other"]), float(fault["measured"])
    low, high = scene.periodic[axis] or (0.0, 0.0)
    what = f"the cell has gone from {high - low:.3g} m to {width:.3g} m across in {'xyz'[axis]}"
    if 1 / MOST_STRETCH < width / (high - low) < MOST_STRETCH:
        return f"{what}, which is under three of the largest diameters. Use more particles, or less strain"
    return f"{what}, and may change by a factor of {MOST_STRETCH:g}. Check its strain rates and their signs"


def describe_fault(scene: ResolvedScene, name_of: Callable[[int], str], fault: np.void) -> str:
    """Describe a fault in a sentence that begins with its subject. `name_of` turns an id into a name."""
    kind, names = int(fault["kind"]), scene.wall_names
    if kind == faults.CALL_REFUSED:
        return describe_refusal(int(fault["other"]), int(fault["wall"]), names)
    if kind == faults.CELL_TOO_NARROW:
        return _narrow_cell(scene, fault)
    if kind == faults.CELL_FILLED_LATE:
        return (
            "a source is still filling the cell, which has begun to deform. Give it a solid_fraction, or fewer spheres"
        )
    if kind == faults.NO_AREA:
        return f"the wall {names[fault['wall']]!r} cannot hold a stress: {faults.NO_AREA_ADVICE}"
    if kind == faults.BODY_UNSTABLE:
        return (
            f"the body {names[fault['wall']]!r} moves or turns too far in one step, or has a load that is NaN. Check "
            "its mass, inertia and loads, that it has a plane to land on, and that nothing drives it into a plane or "
            "moves it by hand; or shorten dt"
        )
    if kind == faults.BODY_IN_PLANE:
        return (
            f"the body {names[fault['wall']]!r} is inside the plane {names[fault['other']]!r} as one of them comes "
            "back, and would be shot away. Bring it back clear of the other"
        )
    if kind in (faults.OVERLAP_WITH_PARTICLE, faults.OVERLAP_WITH_WALL):
        is_pair = kind == faults.OVERLAP_WITH_PARTICLE
        other = name_of(int(fault["other"])) if is_pair else f"the wall {names[fault['wall']]!r}"
        what = (
            f"overlaps {other} by more than max_overlap = {scene.overlap_limit:g} radii at "
            f"{int(fault['step']) * scene.dt:.6g} s, where the law no longer holds. "
            + _cause_of_overlap(scene, float(fault["measured"]))
        )
    elif kind == faults.FLOW_OUT_OF_RANGE:
        causes = [f"{exchange.written.name} ({exchange.written.place})" for exchange in scene.exchanges]
        what = (
            f"gets a flow from {' or '.join(causes) or 'conduction'} that is NaN, that is far over its value's size "
            "in one step, that is far more heat than a contact could conduct, that cools it to 0 K, or that is of "
            "heat or of a value that the scene does not have"
        )
    elif kind in (faults.FORCE_STIFF_IN_POSITION, faults.FORCE_STIFF_IN_MOTION):
        what = _stiff_force(scene, fault)
    else:
        wall, other_wall = (repr(names[fault[key]]) if names else "" for key in ("wall", "other"))
        what = faults.MESSAGES[kind].format(wall=wall, other_wall=other_wall)
        if kind == faults.TOO_FAST and scene.dt > scene.time_steps.longest:
            what += f". {_LONG_STEP_ADVICE.format(scene.dt)}"
        if scene.user_code and kind in (faults.UNSTABLE, faults.FORCE_OUT_OF_RANGE, faults.TOO_FAST):
            what += f". Or else the force came from {' or '.join(scene.user_code)}"
    return f"{name_of(int(fault['particle']))} {what}"

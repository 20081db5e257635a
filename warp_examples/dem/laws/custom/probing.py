"""Measures a user's law on a few made-up contacts, for the time step and the range of forces that it needs."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from warp_examples.core.turns import using
from warp_examples.dem.laws.custom.functions import UserFunction, probing_device
from warp_examples.dem.laws.law import (
    DEEPEST_IMPACT,
    Contact,
    DeviceLaw,
    Response,
    TimeSteps,
    contact_time,
    springs_type,
    step_for_damper,
)
from warp_examples.particles.columns import TEMPERATURE

_USUAL_OVERLAP = 0.01  # radii; the Hertz law's own default step is that of this overlap
_DEEPEST_CHECKED = 0.1  # radii; a law need not be finite beyond this
_NUDGE = 1e-5  # radii; springs are stretched by this much, which is too little to make them slip
_SLOW = 1e-3  # [radii/s]; dampers are tried at this speed
_CLOSING = 1.0  # [radii/s]; the normal damper is tried faster, so that it shows beside the elastic force
_SLOPE_INTERVAL = 0.003  # the interval over which a slope is measured, as a share of the overlap
_STEPS_ON_STEEPEST_SLOPE = 15  # in half a period
_NORMAL, _ALONG, _ACROSS = np.eye(3)[[2, 0, 1]]


class Measures(NamedTuple):
    time_steps: TimeSteps  # by the rules of `Hooke`, from the measured stiffness and damping
    full_force: float  # as `Law.full_force` [N]


def new_probe_kernel(law: DeviceLaw) -> wp.Kernel:
    respond = law.respond
    Constants: Any = law.constants_type
    Springs: Any = springs_type(len(law.springs))

    @wp.kernel(name="probe_law", module="unique", enable_backward=False)
    def probe(constants: Constants, trials: wp.array2d[Contact], responses: wp.array[Response]) -> None:
        """Each trial is a few steps of one contact, and gives the last one's response."""
        springs = Springs()
        for step in range(trials.shape[1]):
            response, after = respond(constants, trials[wp.tid(), step], springs)
            springs = wp.where(response.apart, Springs(), after)
            responses[wp.tid()] = response

    return probe


_probe_kernel = functools.cache(new_probe_kernel)


class _TestPair:
    """Two like spheres, which first meet at the usual overlap and then take one more step."""

    def __init__(self, law: DeviceLaw, constants: Any, radius: float, mass: float) -> None:
        self._law, self._constants = law, constants
        at_rest: np.ndarray = np.zeros((), Contact.numpy_dtype())  # type: ignore[attr-defined]
        at_rest["normal"], at_rest["overlap"] = _NORMAL, _USUAL_OVERLAP * radius
        at_rest["radius"], at_rest["mass"] = radius / 2, mass / 2
        at_rest["first_radius"] = at_rest["second_radius"] = radius
        at_rest["dt"], at_rest["wall"] = 1e-6, -1
        for number, body in enumerate((at_rest["first"], at_rest["second"]), 1):
            body["id"], body["mass"], body["temperature"] = number, mass, TEMPERATURE.default
        self._at_rest = at_rest

    def responses(self, first_step: dict[str, Any], second_step: dict[str, Any], count: int = 1) -> np.ndarray:
        """Return the second step's responses. Each step is at rest, apart from the fields that are given for it."""
        trials = np.tile(self._at_rest, (count, 2))
        trials["is_new"][:, 0] = True
        for step, changes in enumerate((first_step, second_step)):
            for name, values in changes.items():
                trials[name][:, step] = values
        with using(probing_device()):
            on_device, results = wp.array(trials, dtype=Contact), wp.empty(count, Response)
            wp.launch(_probe_kernel(self._law), count, [self._constants, on_device, results])
            responses = results.numpy().copy()
        responses[responses["apart"].astype(bool)] = 0
        return responses

    def change(self, name: str, first_step: dict[str, Any], second_step: dict[str, Any]) -> float:
        """Return by how much a field of the response differs from that of a contact that stays at rest."""
        difference = self.responses(first_step, second_step)[name] - self.responses({}, {})[name]
        return float(np.linalg.norm(difference.astype(float)))


def _greatest_force(function: UserFunction, pair: _TestPair, radius: float, reach: float) -> float:
    overlaps = np.r_[np.linspace(-0.999 * reach, 0, 8), np.geomspace(1e-4, 1, 9) * radius]
    responses = pair.responses({}, {"overlap": overlaps}, len(overlaps))
    forces = np.abs(responses["normal"]) + np.abs(responses["tangential"]).sum(axis=1)
    is_finite = np.isfinite(forces + responses["couple"].sum(axis=1) + responses["inset"] + responses["energy"])
    if len(wrong := overlaps[~is_finite & (overlaps <= _DEEPEST_CHECKED * radius)]):
        raise function.mistake(
            f"gives a NaN or an infinity for two spheres of radius {radius:.3g} m at rest, with an overlap of "
            f"{wrong[-1]:.3g} m. Look for a division by zero, or the root of a negative number."
        )
    return float(forces[is_finite].max())


def _steepest_slope(pair: _TestPair, radius: float, reach: float) -> float:
    """Return the greatest normal stiffness [N/m], at any overlap or gap, as the contact is loaded or unloaded.

    A force that merely jumps is not stiff, so a slope counts only if it goes on over a second interval.
    """
    depths = np.geomspace(1e-3, 1, 25)
    overlaps = np.r_[DEEPEST_IMPACT * radius * depths, -0.9 * reach * depths[: len(depths) if reach else 0]]
    slopes = []
    for change in (-_SLOPE_INTERVAL * overlaps, _SLOPE_INTERVAL * overlaps):
        first_step = {"overlap": np.where(overlaps > 0, overlaps, _USUAL_OVERLAP * radius)}
        forces = [
            pair.responses(first_step, {"overlap": overlaps + times * change}, len(overlaps))["normal"]
            for times in range(3)
        ]
        slopes.append(np.abs(np.diff(forces, axis=0) / change).min(axis=0))
    return float(np.nan_to_num(slopes, posinf=0.0).max())


def measure(function: UserFunction, law: DeviceLaw, constants: Any, radius: float, mass: float) -> Measures:
    pair = _TestPair(law, constants, radius, mass)
    greatest = _greatest_force(function, pair, radius, float(constants.reach))
    nudge, speed, inertia = _NUDGE * radius, _SLOW * radius, 0.4 * mass * radius**2
    deeper = {"overlap": 1.1 * _USUAL_OVERLAP * radius}
    # Each spring and damper is scaled to a normal one of the same time scale. Sliding moves 1/3.5 of the mass.
    stiffnesses = [pair.change("normal", {}, deeper) / (0.1 * _USUAL_OVERLAP * radius)]
    dampers = [pair.change("normal", {}, {"velocity": -_CLOSING * radius * _NORMAL}) / (_CLOSING * radius)]
    stiffnesses.append(3.5 * pair.change("tangential", {"velocity": nudge * _ALONG, "dt": 1.0}, {}) / nudge)
    dampers.append(3.5 * pair.change("tangential", {}, {"velocity": speed * _ALONG}) / speed)
    for axis in (_ACROSS, _NORMAL):
        stiffnesses.append(pair.change("couple", {"spin": _NUDGE * axis, "dt": 1.0}, {}) / _NUDGE * mass / inertia)
        dampers.append(pair.change("couple", {}, {"spin": _SLOW * axis}) / _SLOW * mass / inertia)
    if not np.isfinite([*stiffnesses, *dampers]).all():
        raise function.mistake(f"gives a NaN or an infinity for two spheres of radius {radius:.3g} m that move")
    springy = contact_time(mass, max(stiffnesses)) if max(stiffnesses) else math.inf
    # The next two lines follow `Hooke`: the time that a damper allows, and the force that it adds on the way in.
    damped = 2.5 * (mass / 2) / max(dampers) if max(dampers) else math.inf
    from_damper = dampers[0] ** 2 / mass * radius
    shortest, steepest = min(springy, damped), _steepest_slope(pair, radius, float(constants.reach))
    usual = min(shortest / 30, step_for_damper(mass / 2, stiffnesses[0], dampers[0]))
    if steepest:
        usual = min(usual, contact_time(mass, steepest) / _STEPS_ON_STEEPEST_SLOPE)
    return Measures(TimeSteps(usual, shortest / 5), greatest + from_damper)

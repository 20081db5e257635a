"""Decides when the particles have settled, for a scene with `until = "settled"`.

The particles are *checked* at the ends of certain frames, so the verdict is the same after a resume and on any ranks.
They have settled once every check has found them at rest for a while, the *hold*, after all that is scheduled.
"""

import math
import warnings
from dataclasses import astuple
from functools import cached_property
from itertools import product

import numpy as np
import warp as wp

from warp_examples.core.simulation import Ending, Finding, Reader
from warp_examples.core.turns import using
from warp_examples.dem.access.walls import LiveWalls
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results.scenery import wall_scenery
from warp_examples.dem.results.speeds import SpeedMeter, Speeds
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.schedule import last_scheduled
from warp_examples.dem.walls.uploads import arm_of

SETTLED_AT = "settled at"  # the name of the finding
_FEWEST_STEPS = 250  # between two checks; a check costs about as much as two steps
_FEWEST_INTERVALS = 3  # in the hold
_MEAN_AT_REST, _TOP_AT_REST = 1e-3, 1e-2  # of the reference speed
_SERVO_AT_REST = 0.01  # of its `max_speed`
_NEVER = -1


class Settling(Ending):
    def __init__(self, engine: Engine) -> None:
        scene = engine.scene
        self._engine, self._walls, self._meter = engine, LiveWalls(engine), SpeedMeter(engine)
        self.interval = scene.steps_per_frame * math.ceil(_FEWEST_STEPS / scene.steps_per_frame)
        last_time, self._last_event = last_scheduled(scene)
        self._last_step = step_at(last_time, scene.dt)
        if last_time >= (scene.duration or math.inf):
            warnings.warn(f"the run cannot end as settled, since it has to wait for {self._last_event}", stacklevel=5)
        saved = engine.checkpoint.array("settling", np.array([_NEVER, _NEVER, 0, 0, 0, 0, 0.0]), is_optional=True)
        checked_at, at_rest_since, peak, count, *speeds = saved.tolist()
        self._checked_at, self._at_rest_since = int(checked_at), int(at_rest_since)
        self._peak: float = peak
        """The greatest mean speed of any check [m/s]."""
        self._speeds = Speeds(int(count), *speeds)

    def saved(self) -> dict[str, np.ndarray]:
        self.catch_up()
        return {
            "settling": np.array([self._checked_at, self._at_rest_since, self._peak, *astuple(self._speeds)], float)
        }

    # Checking

    def is_due_after(self, frames: int) -> bool:
        return frames * self._engine.scene.steps_per_frame % self.interval == 0

    def launch(self) -> None:
        with using(self._engine.device):
            self._engine.finish()
            self._meter.launch()

    def judge(self, read: Reader) -> None:
        before, steps = self._speeds, self._engine.steps
        with using(self._engine.device):
            self._speeds, box = self._meter.read(read)
        self._checked_at, self._peak = steps, max(self._peak, self._speeds.mean)
        if steps < self._last_step or not self._is_slow or self._moving_wall(box):
            self.start_again()
        elif self._at_rest_since < self._last_step or self._speeds.count != before.count:
            self._at_rest_since = steps

    def catch_up(self) -> None:
        """Make the check that is due, if any."""
        if self._engine.steps % self.interval == 0 and self._engine.steps != self._checked_at:
            self.launch()
            self.judge(wp.array.numpy)

    def begin(self) -> None:
        """Drop an earlier verdict unless all is as it was then, since a program may have changed anything."""
        self.catch_up()
        if self.is_reached:
            speeds, box = self._measure()
            if speeds != self._speeds or self._checked_at != self._engine.steps or self._moving_wall(box):
                self.start_again()

    def start_again(self) -> None:
        self._at_rest_since = _NEVER

    def _measure(self) -> tuple[Speeds, np.ndarray]:
        self.launch()
        with using(self._engine.device):
            return self._meter.read(wp.array.numpy)

    # What counts as rest

    @property
    def _gravity(self) -> float:
        return math.hypot(*self._engine.gravity)

    @property
    def _is_slow(self) -> bool:
        """Whether the speeds are small beside those that the run has had, or that its contacts could give.

        A particle that is gathering speed, or sinking steadily through a fluid, is at its peak, and so is never slow.
        The peak counts only up to about the speed of a fall through one radius, or an impact would loosen the limits.
        """
        reference = self._reference_speed
        return self._speeds.mean <= _MEAN_AT_REST * reference and self._speeds.top <= _TOP_AT_REST * reference

    @property
    def _reference_speed(self) -> float:
        falling = math.sqrt(self._gravity * self._engine.scene.smallest_radius) or math.inf
        return max(min(self._peak, falling), self._speeds.elastic)

    @property
    def _hold(self) -> int:
        """The hold [steps]. It is far longer than the time for which a particle is slow at the top of a bounce."""
        scene = self._engine.scene
        falling = math.sqrt(scene.smallest_radius / self._gravity) if self._gravity else 0.0
        return max(_FEWEST_INTERVALS, math.ceil(step_at(falling, scene.dt) / self.interval)) * self.interval

    def _moving_wall(self, box: np.ndarray) -> str | None:
        """Return the name of a wall that moves and may yet disturb the spheres, which lie in this box, or None."""
        scene, steered = self._engine.scene, self._engine.walls.steered
        for number, (name, wall) in enumerate(self._walls.items()):
            if np.isinf(box).any() or not (scene.walls[number].moves or number in steered):
                continue
            stage = wall.motion
            if stage.removed:
                continue
            if scene.walls[number].body:
                speed = math.hypot(*wall.velocity) + math.hypot(*wall.angular_velocity) * arm_of(scene, number)
                if speed > _TOP_AT_REST * self._reference_speed:
                    return name
                continue
            if stage.spins or stage.oscillation or (any(stage.velocity) and not self._stays_clear(number, box)):
                return name
            if stage.servo and math.dist(wall.velocity, stage.velocity) > _SERVO_AT_REST * stage.servo.max_speed:
                return name
        return None

    @cached_property
    def _vertices(self) -> dict[int | None, np.ndarray]:
        return {part.wall: part.vertices for part in wall_scenery(self._engine.scene, self._walls, False).surfaces}

    def _stays_clear(self, number: int, box: np.ndarray) -> bool:
        """Whether a wall is out of reach of the box, and its steady velocity takes it no nearer, as a lifted tube's."""
        scene = self._engine.scene
        wall, reach = self._walls[scene.wall_names[number]], scene.wall_reaches[number]
        transform, velocity = wall.transform, np.array(wall.motion.velocity)
        turn, shift = transform[:3, :3], transform[:3, 3]
        if plane := scene.planes.get(number):
            corners = (np.array(list(product(*box.T))) - shift) @ turn
            return bool(plane.distances(corners, reach).min() > reach and velocity @ turn @ plane.normal <= 0)
        if number not in self._vertices:
            return False
        placed = self._vertices[number] @ turn.T + shift
        is_above = (placed.min(axis=0) > box[1] + reach) & (velocity >= 0)
        is_below = (placed.max(axis=0) < box[0] - reach) & (velocity <= 0)
        return bool(((is_above | is_below) & [period is None for period in scene.periodic]).any())

    # The verdict

    @property
    def is_reached(self) -> bool:
        return self._last_step <= self._at_rest_since <= self._checked_at - self._hold

    def finding(self) -> Finding:
        self.catch_up()
        name, dt = SETTLED_AT, self._engine.scene.dt
        if self.is_reached:
            return Finding(name, (self._at_rest_since + self._hold) * dt, "s")
        speeds, box = self._measure()
        if self._engine.steps < self._last_step:
            cause = f"the run was waiting for {self._last_event}"
        elif wall := self._moving_wall(box):
            cause = f"the wall {wall!r} was still moving"
        elif self._at_rest_since >= self._last_step:
            cause = "they had only just come to rest"
        else:
            cause = f"their mean speed was {speeds.mean:.2g} m/s, and the fastest about {speeds.top:.2g} m/s"
        return Finding(
            name, math.nan, "s", f"the particles had not settled by {self._engine.steps * dt:.4g} s: {cause}"
        )

"""What a scene asks the host to do at set steps: its changes of constants, its dense fills, and checks of a cell."""

from collections.abc import Callable

from warp_examples.core.checks import Vector
from warp_examples.core.turns import using
from warp_examples.dem.cell.stress_watch import StressWatch
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.scene.motion import step_at


class Events:
    """A solver stops at the step of each event, and waits for the device there. A scene without any pays nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine, scene, checkpoint = engine, engine.scene, engine.checkpoint
        self._fills = engine.insertion.dense.due if engine.insertion else {}
        self.stresses = StressWatch(scene, checkpoint.steps)
        self._changes: dict[int, Vector | None] = {}
        """By the step of each change that is still to come, the gravity that it sets, if any."""
        for change, after in scene.changed:
            step = step_at(change.start, scene.dt)
            if step > checkpoint.steps or not checkpoint.is_saved:  # A saved state includes its last step's events.
                self._changes[step] = after.gravity if change.sets_gravity else self._changes.get(step)

    def steps_due_before(self, steps: int) -> list[int]:
        return [step for step in (*self._changes, *self._fills, *self.stresses.due) if step < steps]

    def take_due(self, set_gravity: Callable[[Vector], None]) -> None:
        """Do what is due at the step that the run has stopped at."""
        engine = self._engine
        if engine.cell and engine.steps in self.stresses.due:
            engine.finish()
            self.stresses.take(engine.steps, engine.cell.stress_readings())
        if engine.steps not in self._changes and engine.steps not in self._fills:
            return
        engine.finish()
        with using(engine.device):
            engine.walls.launch_poses()  # A servo that is due chooses its speed first, as it would in a sort just now.
            if engine.steps in self._changes:
                engine.take_constants_of(engine.steps)
                if gravity := self._changes.pop(engine.steps):
                    set_gravity(gravity)
            if engine.steps in self._fills:
                self._fill()

    def _fill(self) -> None:
        engine = self._engine
        assert engine.insertion is not None
        engine.insertion.dense.pack(engine.steps, engine.particles)
        if engine.ranks.size == 1:  # A rank reserves its rows in its own `rebuild`.
            engine.reserve_rows_until(engine.steps)
        engine.rebuild()
        engine.finish()
